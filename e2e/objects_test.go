package e2e

import (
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
