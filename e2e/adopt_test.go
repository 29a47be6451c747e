package e2e

import (
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

const (
	adoptByName = `adopt "device_object" { id = "${name}" }`
	memberA     = `module.web.device_object.member["a"]`
)

func TestARuleAdoptsWhatExistsAndShowsIt(t *testing.T) {
	onEngines(t, func(s *site) {
		t := s.t
		s.device.NameIDs(true)
		s.device.Put("a", "10.0.0.1:80")
		s.device.Put("b", "made by hand")
		s.consul.Add("web", "a", "b", "c")
		s.configure(pool("web", adoptByName, `guard { require_approval = true }`))
		contains(t, s.run(0, "start", "-config-dir=conf", "-inspect"), "2 to import, 1 to add, 1 to change")

		d := s.start()
		hold := d.awaitHold("web", failure.ApprovalRequired)
		equal(t, "the plan's adoptions", hold.Plan.Adopts, []string{memberA, `module.web.device_object.member["b"]`})
		equal(t, "before the approval", s.device.Objects(), map[string]string{"a": "10.0.0.1:80", "b": "made by hand"})
		s.run(0, "task", "approve", "-auto-approve", "web")
		equal(t, "adopted", d.runs("web")[0].Adopted, hold.Plan.Adopts)
		equal(t, "objects", s.device.Objects(), map[string]string{"a": "10.0.0.1:80", "b": "10.0.0.1:80", "c": "10.0.0.1:80"})
		equal(t, "creates and deletes", []int{len(s.device.Calls("create")), len(s.device.Calls("delete"))}, []int{1, 0})
	}, "terraform-1.5.7")
}

func TestARuleNeverAdoptsWhatWouldBeReplaced(t *testing.T) {
	s := newSite(t)
	s.device.NameIDs(true)
	s.device.Put("old-a", "precious")
	s.consul.Add("web", "a")
	s.configure(pool("web", `adopt "device_object" { id = "old-${name}" }`))
	contains(t, s.run(0, "start", "-config-dir=conf", "-once"), "is not adopted: the object that exists would be replaced")
	equal(t, "objects", s.device.Objects(), map[string]string{"old-a": "precious", "a": "10.0.0.1:80"})
}

func TestWithoutARuleSomebodyElsesObjectIsLeftAlone(t *testing.T) {
	s := newSite(t)
	s.device.NameIDs(true)
	s.consul.Add("web", "a")
	s.configure(pool("web"))
	s.loseHostInCreate("a")
	s.device.Put("a", "theirs")
	s.device.Inject(nil)

	report := s.once(11)
	equal(t, "code", report.Error.Code, failure.CreateInDoubt)
	equal(t, "in doubt", report.InDoubt[0].Address, memberA)
	equal(t, "objects", s.device.Objects(), map[string]string{"a": "theirs"})
	equal(t, "objects in the state", len(s.state("web")), 0)
}

func TestAnObjectThatCannotBeReadYetIsNotTakenForGone(t *testing.T) {
	s := newSite(t)
	s.unhosted = false
	s.consul.Add("web", "a")
	s.configure(pool("web"))
	d := s.inStep("a")
	s.consul.Add("web", "b")
	d.awaitRuns("web", 2)
	s.device.Hide("b", 2*time.Second)
	s.consul.Add("web", "c")
	run := d.awaitRuns("web", 3)
	equal(t, "changes", run.Counts, state.Counts{Add: 1})
	equal(t, "calls to create", len(s.device.Calls("create")), 3)
}
