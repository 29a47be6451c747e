//go:build full

package e2e

import (
	"testing"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

func TestABadInstanceIsQuarantinedAndTheRestApplied(t *testing.T) {
	s := newSite(t)
	s.write("pool/main.tf", statusModule)
	s.configure(pool("web", `instances { on_error = "quarantine" }`))
	d := s.inStep("a", "b")
	s.refuse("create", "refused")
	s.consul.Register(testenv.Instance{Service: "web", ID: "a", Port: 666})
	s.consul.Add("web", "c", "refused")
	s.consul.Remove("b")
	contains(t, d.awaitStanding("web", "refused", state.Quarantined).Reason, "reserved")
	d.awaitStanding("web", "a", state.Quarantined)
	s.awaitMembers("a", "c")
	if status := d.awaitError("web", failure.Quarantined); status.OutOfStepSince.IsZero() || status.Status == controller.Successful {
		t.Errorf("the task is shown as in step: %s", spell(status))
	}
	d.stop()
	equal(t, "-once", s.once(11).Error.Code, failure.Quarantined)

	d = s.start()
	s.consul.Remove("refused")
	s.consul.Add("web", "a")
	d.await("web", func(s api.TaskStatus) bool { return s.Status == controller.Successful && s.Instances == nil })

	s.failing("create", -1, "the device is out of order")
	s.consul.Add("web", "d", "e")
	status := d.await("web", func(s api.TaskStatus) bool {
		return len(s.RecentResults) > 1 && s.RecentResults[0] == state.Failed && s.RecentResults[1] == state.Failed
	})
	equal(t, "quarantined after a fault of the whole device", status.Standings, map[state.StandingKind]int{state.Pending: 2})

	// One change can't tell the device's fault from its own, so it is soon tried again.
	s.consul.Remove("e")
	d.awaitStanding("web", "d", state.Quarantined)
	s.failing("create", 0, "")
	s.awaitMembers("a", "c", "d")
}

func TestAdditionsGoInWhileRemovalsWait(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web", `guard { max_destroy_percent = 50, on_trip = "apply_additions" }`))
	d := s.inStep("a", "b")
	d.stop()
	s.consul.Remove("a", "b")
	s.consul.Add("web", "c", "d", "e")
	d = s.start()
	hold := d.awaitHold("web", failure.GuardTripped)
	equal(t, "what is held", hold.Plan.Counts, state.Counts{Destroy: 2})
	s.consul.Add("web", "f")
	s.awaitMembers("a", "b", "c", "d", "e", "f")
	d.awaitHold("web", failure.GuardTripped)
	s.run(0, "task", "approve", "-auto-approve", "web")
	equal(t, "members", s.members(), []string{"c", "d", "e", "f"})

	// An addition that fails does not take the hold away.
	d.stop()
	s.refuse("create", "bad")
	s.consul.Remove("c", "d", "e")
	s.consul.Add("web", "bad", "g")
	d = s.start()
	contains(t, d.awaitHold("web", failure.GuardTripped).Reason.Evidence, "could not go in alone", "reserved")
	s.run(11, "task", "approve", "-auto-approve", "web")
	equal(t, "members", s.members(), []string{"f", "g"})
}

func TestALoneBadInstanceIsQuarantinedUnderAGuardToo(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web", `instances { on_error = "quarantine" }`, `guard { max_destroy = 1 }`))
	d := s.inStep("a", "b")
	s.refuse("create", "refused")
	s.consul.Add("web", "refused")
	contains(t, d.awaitStanding("web", "refused", state.Quarantined).Reason, "reserved")
}

func TestALoneBadInstanceIsQuarantinedBesideACreateInDoubt(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web", `instances { on_error = "quarantine" }`))
	s.consul.Add("web", "a")
	s.once(0)
	s.consul.Add("web", "doubted")
	open := s.loseHostInCreate("doubted")
	open()

	s.refuse("create", "refused")
	s.consul.Add("web", "refused")
	d := s.start()
	d.awaitStanding("web", "refused", state.Quarantined)
	d.awaitHold("web", failure.CreateInDoubt)
}

func TestBadInstancesAreQuarantinedThoughAnEarlierRunMadeTheRest(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web", noRetries))
	s.inStep("a").stop()
	s.refuse("create", "bad1", "bad2")
	s.consul.Add("web", "good", "bad1", "bad2")
	s.write("pool/main.tf", poolModule+`output "edited" { value = true }`)
	s.once(11)

	s.configure(pool("web", `instances { on_error = "quarantine" }`))
	d := s.start()
	d.awaitStanding("web", "bad2", state.Quarantined)
	s.run(0, "wait", "-live", "-timeout=30s", "good")
}

func TestOneApprovalCoversADrainThatReplacesItsObjects(t *testing.T) {
	s := newSite(t)
	s.write("pool/main.tf", statusModule+`
resource "terraform_data" "entry" {
  for_each         = var.services
  triggers_replace = each.value.status
}`)
	s.configure(pool("web", `instances { drain = "1s" }`, `guard { max_destroy = 1 }`))
	s.inStep("a", "b", "c", "d", "e").stop()
	s.consul.Remove("a", "b")
	d := s.start()
	d.awaitHold("web", failure.GuardTripped)
	s.run(0, "task", "approve", "-auto-approve", "web")
	s.run(0, "wait", "-gone", "-timeout", "30s", "a", "b")
	equal(t, "the device", s.device.Objects(), map[string]string{"c": "passing", "d": "passing", "e": "passing"})

	s.consul.Remove("c")
	d.awaitHold("web", failure.GuardTripped) // nothing is left of the approval
}
