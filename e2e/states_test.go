package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/driver"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

func (s *site) stateHistory(task string) (kept []driver.KeptState) {
	must(s.t, json.Unmarshal([]byte(s.expect(0, s.lockstep("state", "history", "-config-dir=conf", "-json", task)).Stdout.String()), &kept))
	return kept
}

func TestAPersonsMistakeCanBeRolledBack(t *testing.T) {
	onEngines(t, func(s *site) {
		t := s.t
		s.consul.Add("web", "a", "b")
		s.configure(pool("web"))
		s.once(0)
		s.run(0, "terraform", "-config-dir=conf", "web", "state", "rm", "module.web")
		kept := s.stateHistory("web")
		equal(t, "resources in the last two states", []int{kept[0].Resources, kept[1].Resources}, []int{0, 2})

		contains(t, s.run(11, "state", "rollback", "-config-dir=conf", "-auto-approve", "web", "99"), "no state")
		contains(t, s.run(0, "state", "rollback", "-config-dir=conf", "-auto-approve", "web", fmt.Sprint(kept[1].Serial)), "These return", memberA)
		equal(t, "changes", s.once(0).Counts, state.Counts{})
	})
}

func TestAWipedConsulCostsAClusterNothing(t *testing.T) {
	s := newSite(t)
	settings := []string{pool("web"), pool("off"), fmt.Sprintf(`driver "terraform" { backend "consul" { address = %q } }`, testenv.StartConsul(t).Address)}
	s.consul.Add("web", "a", "b")
	one, two := s.join("one", s.address, settings...), s.join("two", s.address, settings...)
	one.awaitShares(map[string]int{"one": 1, "two": 1})
	s.awaitMembers("a", "b")
	one.ask(200, "PATCH", "/v1/tasks/off", `{"enabled": false}`)
	one.ask(201, "POST", "/v1/tasks?run=now", `{"task": {"name": "made", "module": "./echo", "condition": {"services": {"names": ["none"]}}}}`)
	one.await("web", func(status api.TaskStatus) bool {
		return status.Phase == controller.Idle && !status.LastSuccess.IsZero()
	})

	s.consul.Kill()
	s.consul.Start()
	s.consul.AwaitReady()
	s.consul.Add("off", "x")
	two.await("web", func(status api.TaskStatus) bool {
		return status.Phase == controller.Buffering && status.Standings[state.Missing] == 2
	})
	two.await("made", func(status api.TaskStatus) bool { return status.Phase == controller.Idle })
	equal(t, "the disabled task", two.status("off").Enabled, false)
	equal(t, "members", s.members(), []string{"a", "b"})
}

func TestAMemberBuildsFromNoStateThatAnotherHasSeenPast(t *testing.T) {
	s := newSite(t)
	s.consul.Add("web", "a")
	one := s.join("one", s.address, pool("web"))
	one.awaitRuns("web", 1)
	one.stop()
	restore := s.consul.BackUp()

	s.consul.Add("web", "b")
	two := s.join("two", s.address, pool("web"))
	two.awaitRuns("web", 2)
	two.stop()

	elsewhere := s.join("three", s.address, pool("web"), `driver "terraform" { backend "consul" { path = "mistyped" } }`)
	contains(t, elsewhere.awaitHold("web", failure.StateConflict).Reason, "last ran with the backend consul", "consul-terraform-sync/terraform")
	elsewhere.stop()

	// This member never ran it, and has only heard of it.
	restore()
	s.consul.Add("web", "b")
	elsewhere.configure(inCluster, `id = "three"`, pool("web"))
	heard := elsewhere.start()
	heard.await("web", func(status api.TaskStatus) bool {
		return status.Hold != nil && strings.Contains(status.Hold.Reason.Message, "gone back")
	})
	heard.stop()

	outdated := one.start()
	reason := outdated.await("web", func(status api.TaskStatus) bool {
		return status.Hold != nil && strings.Contains(spell(status.Hold.Reason), "copy is out of date")
	}).Hold.Reason
	contains(t, outdated.ask(200, "POST", "/v1/tasks/web/approve?wait=true", `{"state": "restore"}`), `"result":"held"`)
	_, command, _ := strings.Cut(reason.Advice, "`lockstep ")
	command, _, _ = strings.Cut(command, "`")
	two.run(0, strings.Fields(strings.Replace(command, "rollback", "rollback -auto-approve", 1))...)
	contains(t, outdated.ask(200, "POST", "/v1/tasks/web/run?wait=true", ""), `"result":"succeeded"`)
	equal(t, "calls to create", len(s.device.Calls("create")), 2)
}

func TestARestoreHasWhatAPersonApplied(t *testing.T) {
	s := newSite(t)
	s.consul.Add("web", "a")
	s.configure(pool("web"))
	s.once(0)
	s.write("pool/main.tf", poolModule+"resource \"device_object\" \"extra\" {\nname = \"extra\"\nvalue = \"x\"\n}")
	s.run(0, "terraform", "-config-dir=conf", "web", "apply", "-auto-approve")
	s.consul.Delete(stateKey("web"))
	s.once(0, "-on-state-conflict=restore")
	equal(t, "creates", len(s.device.Calls("create")), 2)
}
