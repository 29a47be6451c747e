package e2e

import (
	"fmt"
	"testing"
	"time"
)

// These are about a world that has moved on between a kill and its recovery.

const noRetries = `retry { timeout = "0s" }`

func hostedSite(t *testing.T) *site {
	s := newSite(t)
	s.unhosted = false
	s.device.NameIDs(true)
	return s
}

// loseHostAt ends a -once run and its host, while the device makes an object.
func (s *site) loseHostAt(name string) {
	reached, open := s.gate("create", name)
	p := s.startOnce()
	reached()
	eventually(s.t, func() error {
		kept, _, err := s.consul.KV().Keys("consul-terraform-sync/terraform-env:web/.answers/", "", nil)
		return holds(err == nil && len(kept) > 0, "the create is not noted")
	})
	dead := s.tree(p)
	sigkill(dead)
	s.replaceHost("web", dead)
	open()
	eventually(s.t, func() error { return holds(s.device.ID(name) != "", "%s is not made yet", name) })
	s.device.Inject(nil)
}

func TestAnObjectThatShowsLateAfterAKillIsNotLeftBehind(t *testing.T) {
	s := hostedSite(t)
	s.configure(pool("web", noRetries))
	s.consul.Add("web", "a")
	s.once(0)
	s.consul.Add("web", "b")
	s.loseHostAt("b")
	s.device.Hide("b", 5*time.Second)
	s.consul.Remove("b")
	s.once(0)
	equal(t, "members, and deletes", fmt.Sprint(s.members(), s.device.Done("delete")), "[a] 1")
}

func TestAnAnswerThatNoLongerFitsTheModuleIsAdopted(t *testing.T) {
	s := hostedSite(t)
	module := func(value string) {
		s.write("pool/main.tf", deviceProvider+fmt.Sprintf("resource \"device_object\" \"m\" {\nname = \"m\"\nvalue = %q\n}", value))
	}
	module("1")
	s.configure(pool("web", noRetries))
	reached, open := s.gate("create", "m")
	p := s.startOnce()
	reached()
	sigkill(s.processesOf(p, theEngine))
	open()
	p.Wait()
	module("2")
	s.once(0)
	equal(t, "the device, and its creates", fmt.Sprint(s.device.Objects(), len(s.device.Calls("create"))), "map[m:2] 1")
}

func TestAnUpdateWithoutAnAnswerIsReadBack(t *testing.T) {
	s := hostedSite(t)
	s.write("pool/main.tf", deviceProvider+"resource \"device_object\" \"m\" {\nname = \"m\"\nvalue = join(\",\", [for s in var.services : s.id])\n}")
	s.configure(pool("web", `retry { min = "2s" }`))
	s.consul.Add("web", "a")
	d := s.start()
	d.awaitRuns("web", 1)
	reached, open := s.gate("update", "m")
	s.consul.Add("web", "b")
	reached()
	sigkill(s.processesOf(d.Process, theProvider))
	open()
	s.consul.Remove("b") // so the data is again what the state has
	eventually(t, func() error {
		return holds(s.device.Done("update") == 2 && s.device.Objects()["m"] == "a", "the device has %v", s.device.Objects())
	})
}
