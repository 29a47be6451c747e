package e2e

import (
	"fmt"
	"testing"

	"github.com/lockstep-sync/lockstep/e2e/device"
)

// stampModule has a change in every plan.
const stampModule = poolModule + `
resource "device_object" "stamp" {
  name  = "stamp"
  value = uuid()
}
`

func TestWhatADestroyHarmsIsMendedEvenIfItsAttemptFails(t *testing.T) {
	s := newSite(t)
	s.write("pool/main.tf", stampModule)
	s.configure(pool("web"))
	s.consul.Add("web", "leaves", "lost", "changed")
	s.once(0)

	s.consul.Remove("leaves")
	s.consul.Add("web", "new")
	refused, held := false, make(chan struct{})
	s.device.Inject(func(r device.Request) (fault device.Fault) {
		if r.Op == "delete" {
			fault.Until = held
		} else if r.Op == "create" && !refused {
			refused, fault.Error = true, "503 Service Unavailable"
		}
		return fault
	})
	p := s.startOnce()
	eventually(t, func() error { return differ(s.device.Done("delete"), 1) })
	s.device.Remove("lost")
	s.device.Put("changed", "by the destroy")
	close(held)
	s.reports(p, 0)
	objects := s.device.Objects()
	delete(objects, "stamp")
	equal(t, "the device", objects, map[string]string{"lost": "10.0.0.1:80", "changed": "10.0.0.1:80", "new": "10.0.0.1:80"})
}

// twin is a task that wants the same objects as the task web.
func twin(name, provider string, settings ...string) string {
	return task(name, "./pool", append(settings, adoptByName, fmt.Sprintf("providers = [%q]", provider), `condition "services" { names = ["web"] }`)...)
}

func TestTasksThatDieTogetherFindTheirObjectsWithNoPerson(t *testing.T) {
	s := newSite(t)
	s.unhosted = false
	s.device.NameIDs(true)
	s.configure(pool("web"), pool("api"))
	s.consul.Add("web", "a")
	s.consul.Add("api", "b")
	held := make(chan struct{})
	s.device.Inject(func(r device.Request) (fault device.Fault) {
		if r.Op == "create" {
			fault.Until = held
		}
		return fault
	})
	killed := s.startOnce()
	s.awaitMembers("a", "b")
	s.killTree(killed)
	close(held)

	s.reports(s.startOnce(), 0)
	equal(t, "the objects in the states, and the creates", []int{len(s.state("web")), len(s.state("api")), len(s.device.Calls("create"))}, []int{1, 1, 2})
}
