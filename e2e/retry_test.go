package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

const (
	stillPending = "unexpected state 'Pending', wanted target 'replicating'"
	endedBadly   = "unexpected state 'failed', wanted target 'available'"
)

var passingErrors = []string{
	"ThrottlingException: Rate exceeded", "read tcp 10.0.0.1:443: connection reset by peer",
	"InvalidInternetGatewayID.NotFound", "StatusCode: 503, service unavailable",
}

func TestWhatWasOnlySlowIsAdoptedEvenAfterARestart(t *testing.T) {
	onEngines(t, func(s *site) {
		t := s.t
		s.consul.Add("web", "db")
		s.device.Lag(time.Hour)
		s.failing("wait", 1, stillPending)
		s.configure(pool("web", `retry { timeout = "0s" }`))
		equal(t, "code", s.once(11).Error.Code, failure.ResourceSettling)
		contains(t, s.once(11).Error, "can't be read yet")
		equal(t, "it stays in the state while it is invisible", s.state("web")["db"].Status, "tainted")

		s.device.Lag(0)
		equal(t, "adopted", s.once(0).Adopted, []string{`module.web.device_object.member["db"]`})
		equal(t, "creates and deletes", []int{len(s.device.Calls("create")), len(s.device.Calls("delete"))}, []int{1, 0})
	}, "terraform-0.13.7")
}

func TestOnTainted(t *testing.T) {
	s := newSite(t)
	s.consul.Add("web", "db")
	s.failing("wait", 1, stillPending)
	s.configure(pool("web", `on_tainted = "hold"`))
	equal(t, "codes", s.once(11).Codes, []failure.Code{failure.ResourceSettling, failure.ResourceTainted})
	s.failing("wait", 1, stillPending)
	s.configure(pool("web", `on_tainted = "replace"`, `retry { timeout = "0s" }`))
	equal(t, "changes", s.once(11).Counts, state.Counts{Destroy: 1})

	// Two holds in a row take two approvals.
	s.configure(pool("web", `on_tainted = "hold"`, `guard { max_destroy = 0 }`))
	s.start().awaitHold("web", failure.ResourceTainted)
	contains(t, s.run(11, "task", "approve", "-auto-approve", "web"), "guard_tripped")
	contains(t, s.run(0, "task", "approve", "-auto-approve", "web"), "1 added, 0 changed, 1 destroyed")
}

func TestEachClassGetsItsAttempts(t *testing.T) {
	s := newSite(t)
	s.consul.Add("web", "a")
	for _, c := range []struct {
		message, settings string
		code              failure.Code
		attempts          int
	}{
		{"the flux capacitor is sad", "", failure.ApplyFailed, 3},
		{"401 Unauthorized", "", failure.ProviderAuth, 1},
		{"Rate exceeded", `retry { never = ["RATE"] }`, failure.RetryNeverMatched, 1},
	} {
		s.failing("create", -1, c.message)
		s.configure(pool("web", c.settings))
		report := s.once(11)
		equal(t, c.message, fmt.Sprint(report.Error.Code, len(report.Attempts), report.Error.Address),
			fmt.Sprint(c.code, c.attempts, `module.web.device_object.member["a"]`))
	}
	s.failing("create", 4, "the flux capacitor is sad")
	s.configure(pool("web", `retry { on = ["flux"] }`))
	equal(t, "attempts", len(s.once(0).Attempts), 5)
}

func TestTheDaemonHealsWithNoNewChange(t *testing.T) {
	s := newSite(t)
	s.consul.Add("web", "a")
	s.failing("create", -1, "429 Too Many Requests")
	s.configure(pool("web", `retry { min = "500ms", max = "3s" }`))
	d := s.start()
	status := d.await("web", func(s api.TaskStatus) bool { return s.Phase == controller.Retrying && len(s.Events) > 0 })
	first := status.Events[len(status.Events)-1]
	equal(t, "attempts, and the last one's parallelism", []int{len(first.Attempts), first.Attempts[2].Parallelism}, []int{3, 5})
	if status.NextRetry.IsZero() || status.OutOfStepSince.IsZero() {
		t.Errorf("status: %s", spell(status))
	}
	d.await("web", func(status api.TaskStatus) bool {
		return status.Status == controller.Critical && status.Phase == controller.Retrying && s.consul.Get(lockKey("web")) == nil
	})
	s.device.Inject(nil)
	equal(t, "trigger", d.awaitRuns("web", 3).Trigger.Kind, state.TriggerRetry)
}
