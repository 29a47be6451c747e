//go:build full

package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/internal/failure"
)

func TestAFrozenDaemonsTerraformMakesNoMoreChanges(t *testing.T) {
	s := newSite(t)
	s.unhosted = false
	s.useObjects(3, true)
	s.configure(pool("web", `lock { session_ttl = "10s" }`, noRetries))
	reached, open := s.gate("wait", "r0")
	p := s.startOnce()
	reached()
	engine := s.processesOf(p, theEngine)
	p.Signal(syscall.SIGSTOP)
	open()
	s.awaitGone(engine)
	equal(t, "members", s.members(), []string{"r0"})

	p.Signal(syscall.SIGCONT)
	p.Wait()
	s.configure(pool("web"))
	s.once(0)
	equal(t, "creates", len(s.device.Calls("create")), 3)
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

// loseCreateOfRule gives the pool objects with no ID. It makes a, and loses the host before the create of b has reached the device.
func (s *site) loseCreateOfRule() {
	s.write("pool/main.tf", strings.ReplaceAll(poolModule, "device_object", "device_rule"))
	s.configure(pool("web", noRetries))
	s.consul.Add("web", "a")
	s.once(0)
	s.consul.Add("web", "b")
	s.loseHostAt("b")
	s.device.Remove("b")
}

func TestACreateWithNoIDThatNeverArrivedNeedsNoPerson(t *testing.T) {
	onEngines(t, func(s *site) {
		s.unhosted = false
		s.loseCreateOfRule()
		s.once(0)
		equal(s.t, "members, and objects in the state", fmt.Sprint(s.members(), len(s.state("web"))), "[a b] 2")
		equal(s.t, "updates and deletes", len(s.device.Calls("update", "delete")), 0)
	})
}

func TestASearchByNameThatMissesAKnownObjectProvesNothing(t *testing.T) {
	s := hostedSite(t)
	s.loseCreateOfRule()
	s.device.Remove("a")
	equal(t, "code", s.once(11).Error.Code, failure.CreateInDoubt)
	equal(t, "members", fmt.Sprint(s.members()), "[a]")
}

func TestAnObjectInOneZoneSaysNothingOfACreateInAnother(t *testing.T) {
	onEngines(t, func(s *site) {
		s.write("pool/main.tf", deviceProvider+`
resource "device_rule" "member" {
  for_each = { for s in var.services : s.id => s }
  name     = each.key
  zone     = each.key == "a" ? null : "dmz."
  value    = each.value.address
}`)
		s.configure(pool("web", noRetries))
		s.consul.Add("web", "a")
		s.once(0)
		s.consul.Add("web", "b")
		s.loseHostInCreate("dmz.b")()
		s.consul.Remove("b")
		equal(s.t, "code", s.once(11).Error.Code, failure.CreateInDoubt)
		equal(s.t, "members", s.members(), []string{"a", "dmz.b"})
	})
}
