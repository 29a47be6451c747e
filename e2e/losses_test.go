package e2e

import (
	"slices"
	"testing"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/state/store"
)

func TestADaemonWritesBackWhatOnceHasAppliedElsewhere(t *testing.T) {
	s := newSite(t)
	s.configure(task("web", "./pool", `providers = ["device"]`, `condition "schedule" { cron = "@yearly" }`, `module_input "services" { names = ["web"] }`))
	d := s.inStep("a")
	s.consul.Add("web", "b")
	runner := siteOn(t, s.consul, s.device)
	runner.configure(pool("web"))
	runner.once(0)
	d.awaitRuns("web", 2)
	equal(t, "resources in the daemon's copy", s.stateHistory("web")[0].Resources, 2)

	d.ask(200, "POST", "/v1/pause", `{"reason": "an incident"}`)
	s.consul.Wipe()
	s.consul.Add("web", "b", "c")
	d.await("web", func(status api.TaskStatus) bool {
		return !status.OutOfStepSince.IsZero() && status.Phase == controller.Waiting
	})
	contains(t, d.ask(200, "PATCH", "/v1/tasks/web?run=inspect", `{"enabled": true}`), "1 to add, 0 to change, 0 to destroy")
	d.ask(200, "DELETE", "/v1/pause", "")
	s.awaitMembers("a", "b", "c")
	d.await("web", func(status api.TaskStatus) bool {
		return status.Phase == controller.Buffering && status.Standings[state.Missing] == 1
	})
	equal(t, "creates and deletes", []int{len(s.device.Calls("create")), len(s.device.Calls("delete"))}, []int{3, 0})

	// Only Consul's own losses are mended unasked, and no change is needed to notice another.
	d.ask(200, "POST", "/v1/pause", `{"reason": "an incident"}`)
	s.consul.Delete(stateKey("web"))
	d.awaitHold("web", failure.StateConflict)
}

func TestADaemonRunsAgainAfterAJobHasAppliedWhatItNeverSaw(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web"))
	s.inStep("a")
	s.consul.Add("other", "x")
	runner := siteOn(t, s.consul, s.device)
	runner.configure(task("web", "./pool", `providers = ["device"]`, `condition "services" { names = ["other"] }`))
	equal(t, "the job's changes", runner.once(0).Counts, state.Counts{Add: 1, Destroy: 1})
	s.awaitMembers("a")
}

// Only the ledger shows this loss. If no run followed it, the next instance to leave would be taken for a lost one.
func TestALossThatSparesTheStateDelaysNoLaterRemoval(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web"), `driver "terraform" { backend "local" {} }`)
	d := s.inStep("a", "b", "c")
	s.consul.Delete(s.ledgerKey("web"))
	d.awaitRuns("web", 2)
	s.consul.Remove("c")
	s.awaitMembers("a", "b")
}

func (s *site) ledgerKey(task string) string {
	keys, _, err := s.consul.KV().Keys("consul-terraform-sync/lockstep/states/"+task+".", "", nil)
	must(s.t, err)
	i := slices.IndexFunc(keys, func(key string) bool { _, isLedger := store.LedgerFolder(key); return isLedger })
	must(s.t, holds(i >= 0, "no ledger is among %v", keys))
	return keys[i]
}
