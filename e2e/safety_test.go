package e2e

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

const (
	ownRules = `session_prefix "" { policy = "write" } key_prefix "consul-terraform-sync/" { policy = "write" } `
	webRule  = `service "web" { policy = "read" } `
	nodeRule = `node "node" { policy = "read" } `
	keyRule  = `key_prefix "app/" { policy = "read" } `
)

func TestAnAnswerCutDownByACLsIsNeverApplied(t *testing.T) {
	t.Parallel()
	for _, asks := range []bool{true, false} {
		t.Run(fmt.Sprint("Consul says what the token may do: ", asks), func(t *testing.T) {
			s := newSite(t, testenv.WithACLs)
			s.proxied().Intercept(func(w http.ResponseWriter, r *http.Request) bool {
				if hidden := !asks && strings.HasPrefix(r.URL.Path, "/v1/internal/"); !hidden {
					return false
				}
				http.NotFound(w, r)
				return true
			})
			token, setRules := s.consul.Token(ownRules + webRule + nodeRule)
			s.configure(pool("web"), fmt.Sprintf(`consul { token = %q }`, token))
			d := s.inStep("a", "b")

			setRules(ownRules + webRule)
			s.consul.Add("web", "c")
			contains(t, d.awaitHold("web", failure.InputsUntrusted).Reason, "node")
			d.stop()
			equal(t, "-once", s.once(11).Error.Code, failure.InputsUntrusted)
			s.run(11, "start", "-config-dir=conf", "-inspect")
			must(t, os.RemoveAll(s.path("sync-tasks")))
			equal(t, "-once in a fresh folder", s.once(11).Error.Code, failure.InputsUntrusted)

			d = s.start()
			d.awaitHold("web", failure.InputsUntrusted)
			setRules(ownRules + webRule + nodeRule) // this moves no index
			s.awaitMembers("a", "b", "c")
			equal(t, "deletes", s.device.Done("delete"), 0)

			// Under the same narrow token, the last instance may truly leave.
			s.consul.Remove("a", "b", "c")
			s.awaitMembers()
		})
	}
}

func TestHiddenKeysAndServicesAreNotTakenForDeleted(t *testing.T) {
	s := newSite(t, testenv.WithACLs)
	token, setRules := s.consul.Token(ownRules + webRule + nodeRule + keyRule)
	s.consul.Put("app/a", "1")
	s.consul.Add("web", "a")
	s.configure(fmt.Sprintf(`consul { token = %q }`, token),
		task("catalog", "./echo", `condition "catalog-services" { regexp = "^w" }`),
		task("keys", "./echo", `condition "consul-kv" { path = "app/", recurse = true }`),
		task("regexp", "./echo", `condition "services" { regexp = "^w" }`))
	s.once(0)
	setRules(ownRules + nodeRule)
	for _, report := range s.reports(s.startOnce(), 11) {
		equal(t, report.Task, report.Codes, []failure.Code{failure.InputsUntrusted})
	}
	setRules(ownRules + webRule + nodeRule + keyRule)
	s.consul.Delete("app/a")
	s.consul.Remove("a")
	s.once(0)
	equal(t, "keys", s.echoed("keys").KV, map[string]string{})
}

func TestAFilteredAnswerThatShrankIsHeldUntilApproved(t *testing.T) {
	s := newSite(t)
	s.proxied().Modify(func(resp *http.Response) { resp.Header.Set("X-Consul-Results-Filtered-By-ACLs", "true") })
	s.configure(pool("web"))
	d := s.inStep("a", "b")
	s.consul.Remove("b")
	contains(t, d.awaitHold("web", failure.InputsUntrusted).Reason, "filtered by ACLs")
	s.run(0, "task", "approve", "-auto-approve", "web")
	equal(t, "members", s.members(), []string{"a"})
}

func TestWhatAFailedRunMadeOutlivesARebuiltConsulWithHigherIndexes(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web", `retry { timeout = "0s" }`), `driver "terraform" { backend "local" {} }`)
	s.consul.Add("web", "a")
	s.once(0)
	s.consul.Add("web", "b", "c")
	for i := range 200 {
		s.consul.Put("index", fmt.Sprint(i))
	}
	s.failing("create", 1, "403 Forbidden")
	equal(t, "changes", s.once(11).Counts, state.Counts{Add: 1})

	s.consul.Kill()
	s.consul.Start()
	s.consul.AwaitReady()
	for i := range 40 { // the service's own index passes what it was
		s.consul.Add("other", fmt.Sprint(i))
	}
	s.consul.Add("web", "a")
	equal(t, "code", s.once(11).Error.Code, failure.InputsUntrusted)
	equal(t, "deletes", s.device.Done("delete"), 0)
}

func TestALostStateIsNotCreatedAgain(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web"))
	d := s.inStep("a")
	older := s.consul.Get(stateKey("web"))
	s.consul.Delete(stateKey("web"))
	s.consul.Add("web", "b")
	d.awaitHold("web", failure.StateConflict)
	s.run(13, "task", "approve", "-auto-approve", "web")
	contains(t, s.run(0, "task", "approve", "-auto-approve", "-state=restore", "web"), "1 added")
	d.stop()

	s.consul.Put(stateKey("web"), string(older.Value))
	contains(t, s.once(11).Error, "state_conflict", "gone back")
	equal(t, "changes", s.once(0, "-on-state-conflict=restore").Counts, state.Counts{})

	// A new host has no copy, and knows of the state from Consul.
	must(t, os.RemoveAll(s.path("sync-tasks")))
	s.consul.Put(stateKey("web"), string(older.Value))
	contains(t, s.once(11).Error, "gone back", "no copy")
	s.consul.Delete(stateKey("web"))
	contains(t, s.once(11).Error, "state_conflict", "no copy")
	equal(t, "calls to create", len(s.device.Calls("create")), 2)
	s.device.Remove("a")
	s.device.Remove("b")
	equal(t, "changes", s.once(0, "-on-state-conflict=fresh").Counts, state.Counts{Add: 2})
}

func TestGuardsHoldUntilTheDataPassesOrAPersonDecides(t *testing.T) {
	onEngines(t, func(s *site) {
		t := s.t
		s.configure(pool("web", `guard { max_destroy_percent = 25 }`, `buffer_period { min = "1s" }`))
		d := s.inStep("a", "b", "c")
		s.consul.Remove("c")
		first := d.awaitHold("web", failure.GuardTripped)
		contains(t, first.Plan.Text, `member["c"] will be destroyed`)
		equal(t, "the lock", s.consul.Get(lockKey("web")), nil)

		s.consul.Add("web", "c")
		d.awaitRuns("web", 3)
		s.consul.Remove("b")
		second := d.awaitHold("web", failure.GuardTripped)
		contains(t, s.run(11, "task", "approve", "-auto-approve", "-plan", first.Plan.ID, "web"), "not the plan")
		s.run(0, "task", "reject", "web")
		d.stop()

		d = s.start()
		hold := d.await("web", func(s api.TaskStatus) bool { return s.Phase == controller.Held && len(s.RecentResults) > 4 }).Hold
		equal(t, "the plan after a restart", hold.Plan.ID, second.Plan.ID)
		contains(t, hold.RejectedBy, "127.0.0.1")

		declined := s.lockstep("task", "approve", "web")
		declined.Stdin = strings.NewReader("no\n")
		contains(t, s.expect(0, declined).Output(), "will be destroyed", "Cancelled")
		equal(t, "members", s.members(), []string{"a", "b", "c"})
		agreed := s.lockstep("task", "approve", "web")
		agreed.Stdin = strings.NewReader("yes\n")
		s.expect(0, agreed)
		equal(t, "members", s.members(), []string{"a", "c"})
		contains(t, d.runs("web")[0].ApprovedBy, "@")
	})
}

func TestAnApprovalCoversOnlyThePlanThatWasShown(t *testing.T) {
	s := newSite(t)
	s.consul.Add("web", "a")
	s.configure(pool("web", `guard { require_approval = true }`, `buffer_period { min = "1h" }`))
	d := s.start()
	shown := d.awaitHold("web", failure.ApprovalRequired).Plan.ID
	s.consul.Add("web", "b")
	d.await("web", func(s api.TaskStatus) bool { return s.Phase == controller.Buffering })
	contains(t, s.run(11, "task", "approve", "-auto-approve", "-plan", shown, "web"), "approval_required")
	equal(t, "members", s.members(), nil)
	s.run(0, "task", "approve", "-auto-approve", "web")
	d.stop()

	s.consul.Remove("b")
	s.configure(pool("web", `guard { min_instances = 2 }`))
	report := s.once(11)
	contains(t, report, "guard_tripped", "min_instances is 2", "will be destroyed")
}

func TestDriftIsReportedOrRepaired(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web", `drift { interval = "500ms", action = "report" }`, `refresh = "drift"`))
	d := s.inStep("a", "b")
	eventually(t, func() error { return holds(len(s.device.Calls("read")) >= 6, "fewer than three checks") })
	equal(t, "runs after clean checks", len(d.runs("web")), 1)

	s.device.Remove("a")
	drifted := d.await("web", func(s api.TaskStatus) bool { return s.Drift != nil })
	contains(t, drifted.Drift.Text, `member["a"] will be created`)
	s.consul.Add("web", "c")
	s.awaitMembers("b", "c") // with refresh = "drift", a change does not look at the rest

	s.configure(pool("web", `drift { interval = "500ms" }`))
	s.run(0, "reload")
	s.awaitMembers("a", "b", "c")
	d.awaitRuns("web", 4)
	s.device.Remove("b")
	repair := d.await("web", func(s api.TaskStatus) bool { return s.Events[0].Drifted && s.Events[0].Counts.Any() }).Events[0]
	equal(t, "trigger", repair.Trigger.Kind, state.TriggerDrift)
	equal(t, "members", s.members(), []string{"a", "b", "c"})

	s.configure(pool("web", `drift { interval = "500ms" }`, `guard { require_approval = true }`))
	s.run(0, "reload")
	s.device.Remove("c")
	d.awaitHold("web", failure.ApprovalRequired)
}

func TestDeleteWithDestroy(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web"))
	d := s.inStep("a", "b")
	s.failing("delete", -1, "403 Forbidden")
	contains(t, s.run(11, "task", "delete", "-destroy", "-auto-approve", "web"), "will be destroyed", "provider_auth")
	s.consul.Add("web", "c")
	s.awaitMembers("a", "b", "c")
	d.awaitRuns("web", 3)

	s.device.Inject(nil)
	s.run(0, "task", "disable", "web")
	s.run(0, "task", "delete", "-destroy", "-auto-approve", "web")
	equal(t, "members", s.members(), nil)
	eventually(t, func() error { return differ(len(d.statuses()), 0) })
	keys, _, err := s.consul.KV().Keys("", "", nil)
	must(t, err)
	equal(t, "keys", len(keys), 0)
	if _, err := os.Stat(s.path("sync-tasks/web")); err == nil {
		t.Error("the folder is still there")
	}
}
