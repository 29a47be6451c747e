//go:build full

package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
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

// loseHostAtSecond applies the instance a, and loses the host in the create of b, whose object has this name on the device.
func (s *site) loseHostAtSecond(name string) {
	s.consul.Add("web", "a")
	s.once(0)
	s.consul.Add("web", "b")
	s.loseHostAt(name)
}

func TestAnObjectThatShowsLateAfterAKillIsNotLeftBehind(t *testing.T) {
	s := hostedSite(t)
	s.configure(pool("web", noRetries))
	s.loseHostAtSecond("b")
	s.device.Hide("b", 5*time.Second)
	s.consul.Remove("b")
	s.once(0)
	equal(t, "members, and deletes", fmt.Sprint(s.members(), s.device.Done("delete")), "[a] 1")
}

// loseCreateOfRule gives the pool objects with no ID. It makes a, and loses the host before the create of b has reached the device.
func (s *site) loseCreateOfRule() {
	s.write("pool/main.tf", strings.ReplaceAll(poolModule, "device_object", "device_rule"))
	s.configure(pool("web", noRetries))
	s.loseHostAtSecond("b")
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

// useZones gives the pool objects of a type, with an argument that says where each is. An import reaches only those in no zone.
func (s *site) useZones(resourceType, zone string, more ...string) {
	s.write("pool/main.tf", deviceProvider+fmt.Sprintf(`
resource %q "member" {
  for_each = { for s in var.services : s.id => s }
  name     = each.key
  value    = each.value.address
  zone     = %s
  %s
}`, resourceType, zone, strings.Join(more, "\n")))
	s.configure(pool("web", noRetries))
}

const allButAInDMZ = `each.key == "a" ? null : "dmz."`

func TestAMissSaysNothingOfACreateInAZoneThatImportsDoNotReach(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ resourceType, zone, lifecycle, namesake, members string }{
		"no ID":           {resourceType: "device_rule", zone: allButAInDMZ, members: "[a dmz.b]"},
		"an ID":           {resourceType: "device_entry", zone: allButAInDMZ, members: "[a dmz.b]"},
		"prevent_destroy": {resourceType: "device_entry", zone: allButAInDMZ, lifecycle: "prevent_destroy = true", members: "[a dmz.b]"},
		"ignore_changes":  {resourceType: "device_entry", zone: allButAInDMZ, lifecycle: "ignore_changes = all", members: "[a dmz.b]"},
		"all in one zone": {resourceType: "device_entry", zone: `"dmz."`, members: "[dmz.a dmz.b]"},
		"a namesake":      {resourceType: "device_entry", zone: `"dmz."`, namesake: "a", members: "[a dmz.a dmz.b]"},
	} {
		t.Run(name, func(t *testing.T) {
			s := hostedSite(t)
			s.useZones(c.resourceType, c.zone, "lifecycle { "+c.lifecycle+" }")
			if c.namesake != "" {
				s.device.Put(c.namesake, "another team's")
			}
			s.loseHostAtSecond("dmz.b")
			s.consul.Remove("b")
			equal(t, "code", s.once(11).Error.Code, failure.CreateInDoubt)
			equal(t, "members", fmt.Sprint(s.members()), c.members)
		})
	}
}

func TestACreateWithItsOwnIDIsSentAgainWithNoWitness(t *testing.T) {
	onEngines(t, func(s *site) {
		s.useZones("device_entry", `"dmz."`)
		s.consul.Add("web", "a")
		s.once(0)
		s.consul.Add("web", "b")
		s.loseHostInCreate("dmz.b")()
		s.awaitMembers("dmz.a", "dmz.b")
		s.device.Inject(nil)
		s.device.Remove("dmz.b")
		s.once(0)
		equal(s.t, "members, and objects in the state", fmt.Sprint(s.members(), len(s.state("web"))), "[dmz.a dmz.b] 2")
		s.consul.Remove("b")
		s.once(0)
		equal(s.t, "members, once b has left", s.members(), []string{"dmz.a"})
	})
}

func TestACreateThatWasSentAgainInVainStaysInDoubt(t *testing.T) {
	s := hostedSite(t)
	s.useZones("device_entry", `"dmz."`)
	s.loseHostAtSecond("dmz.b")
	s.once(11)
	equal(t, "creates", len(s.device.Calls("create")), 3)
	s.consul.Remove("b")
	equal(t, "code", s.once(11).Error.Code, failure.CreateInDoubt)
}

func TestACreateInDoubtIsNotSentAgainToAnotherZone(t *testing.T) {
	s := hostedSite(t)
	s.useZones("device_entry", `each.value.port == 81 ? "lan." : "dmz."`)
	s.loseHostAtSecond("dmz.b")
	s.consul.Register(testenv.Instance{Service: "web", ID: "b", Address: "10.0.0.2", Port: 81})
	equal(t, "code", s.once(11).Error.Code, failure.CreateInDoubt)
	equal(t, "members", s.members(), []string{"dmz.a", "dmz.b"})
}

func TestOneSearchSaysNothingOfALaterCreate(t *testing.T) {
	s := hostedSite(t)
	s.configure(pool("web", noRetries))
	s.loseHostAtSecond("b")
	s.device.Remove("b")
	s.loseHostAt("b")
	s.device.Put("b", "as the device spells it")
	s.consul.Remove("b")
	equal(t, "code", s.once(11).Error.Code, failure.CreateInDoubt)
}
