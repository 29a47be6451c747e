//go:build full

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

func TestADaemonGoesOnFromARunnerBesideIt(t *testing.T) {
	s := newSite(t)
	s.write("pool/main.tf", statusModule)
	s.configure(pool("web", longDrain))
	d := s.inStep("a")
	d.ask(200, "PATCH", "/v1/tasks/web", `{"enabled": false}`)
	s.consul.Add("web", "b")
	runner := siteOn(t, s.consul, s.device)
	runner.write("pool/main.tf", statusModule)
	runner.configure(pool("web", longDrain))
	runner.once(0)

	s.consul.Remove("b")
	d.ask(200, "PATCH", "/v1/tasks/web", `{"enabled": true}`)
	eventually(t, func() error { return differ(s.device.Objects()["b"], "draining") })
}

func TestAJobGivesUpADrainThatADaemonUndoes(t *testing.T) {
	s := newSite(t)
	s.write("pool/main.tf", statusModule)
	s.configure(pool("web"))
	s.inStep("a")
	s.consul.Add("other", "x")
	runner := siteOn(t, s.consul, s.device)
	runner.write("pool/main.tf", statusModule)
	runner.configure(task("web", "./pool", `providers = ["device"]`, `condition "services" { names = ["other"] }`, `instances { drain = "5s" }`))
	report := runner.once(11, "-wait")
	contains(t, report.Error.Error(), `timed_out: the instance "a" of web has been waited for 3 times, and is draining again`)
	s.awaitMembers("a")
}

func TestADaemonMakesNothingAgainThatAJobHasRenamed(t *testing.T) {
	renamed := func(from, to string) string {
		return strings.Replace(pool("web", fmt.Sprintf("renamed_from = %q", from)), `name = "web"`, fmt.Sprintf("name = %q", to), 1)
	}
	s := newSite(t)
	s.configure(pool("web"))
	d := s.inStep("a", "b")
	runner := siteOn(t, s.consul, s.device)
	runner.configure(renamed("web", "edge"))
	runner.once(0)
	d.awaitHold("web", failure.StateConflict)

	outdated := siteOn(t, s.consul, s.device)
	outdated.configure(pool("web"))
	contains(t, outdated.run(2, "start", "-config-dir=conf", "-inspect", "-detailed-exitcode"), "state_conflict")
	contains(t, outdated.once(11).Error.Message, `has been renamed to "edge"`)

	s.configure(renamed("web", "edge"))
	s.run(0, "reload", "-wait")
	runner.configure(renamed("edge", "web"))
	runner.once(0)
	d.awaitHold("edge", failure.StateConflict)

	d.ask(200, "POST", "/v1/tasks/edge/approve?wait=true", `{"state": "fresh"}`)
	contains(t, runner.once(11).Error.Message, `has been renamed to "edge"`)
	s.consul.Remove("b")
	s.awaitMembers("a")
	equal(t, "creates", s.device.Done("create"), 2)
}

func TestTheOldNameOfAnEmptyTaskStaysHeldAfterAWipe(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web"))
	s.once(0)
	runner := siteOn(t, s.consul, s.device)
	runner.configure(strings.Replace(pool("web", `renamed_from = "web"`), `name = "web"`, `name = "edge"`, 1))
	runner.once(0)
	s.once(11)
	s.consul.Wipe()
	s.consul.Add("web", "a")
	contains(t, s.once(11).Error.Message, `has been renamed to "edge"`)
	equal(t, "creates", s.device.Done("create"), 0)
}

func TestANewTaskMayHaveTheFormerNameOfAnother(t *testing.T) {
	s := newSite(t)
	s.consul.Add("web", "a")
	s.configure(pool("web"))
	s.once(0)
	s.configure(strings.Replace(pool("web", `renamed_from = "web"`), `name = "web"`, `name = "edge"`, 1))
	s.once(0)
	s.consul.Add("other", "x")
	s.configure(task("web", "./pool", `providers = ["device"]`, `condition "services" { names = ["other"] }`))
	s.once(11)
	s.once(0, "-on-state-conflict", "fresh")
	s.once(0)
	equal(t, "members", s.members(), []string{"a", "x"})
}

func TestTheGateDoubtsEveryServiceAfterAJob(t *testing.T) {
	s := newSite(t)
	s.consul.Add("other", "x")
	both := task("web", "./pool", `providers = ["device"]`, `condition "services" { names = ["web", "other"] }`)
	s.configure(both)
	d := s.start()
	s.awaitMembers("x")
	d.awaitRuns("web", 1)
	s.consul.Add("web", "a")
	s.awaitMembers("a", "x")
	s.configure(pool("web"))
	s.run(0, "reload", "-wait")
	s.run(0, "wait", "-gone", "x")

	d.ask(200, "PATCH", "/v1/tasks/web", `{"enabled": false}`)
	runner := siteOn(t, s.consul, s.device)
	runner.configure(both)
	runner.once(0)
	eventually(t, func() error {
		return differ(s.spawn(s.lockstep("wait", "-timeout", "1s", "-gone", "x")).Wait(), 11)
	})
}

func TestARenamedSetKeepsItsObjects(t *testing.T) {
	s := newSite(t)
	s.configure(taskSet(longDrain))
	s.tagged("web", "a")
	s.tagged("web", "b")
	s.once(0)
	s.moveToNewHost()
	s.consul.Remove("b")
	s.configure(strings.Replace(taskSet(longDrain, `renamed_from = "pool"`), `"pool"`, `"vip"`, 1))
	renamed := s.once(0)
	equal(t, "task", renamed.Task, "vip-web")
	equal(t, "changes", renamed.Counts, state.Counts{})
	lacks(t, s.keysButStates(), "env:pool-web")
}

func TestAnOperatorsTerraformGetsNoInstancesThatAnotherHostHasReplaced(t *testing.T) {
	s := newSite(t)
	s.runOnOldThenNew()

	s.onRunner("old")
	s.run(0, "terraform", "-config-dir=conf", "web", "apply", "-auto-approve")
	equal(t, "members", s.members(), []string{"a", "b"})

	s.consul.Remove("b")
	s.once(0)
	s.run(0, "terraform", "-config-dir=conf", "web", "apply", "-auto-approve")
	equal(t, "b, where the task last ran", s.device.Objects()["b"], "draining")
}

func TestAnOldCacheBringsBackNothingOfADestroyedTask(t *testing.T) {
	s := newSite(t)
	s.write("pool/main.tf", setModule)
	s.configure(taskSet(`on_remove = "destroy"`, `remove_after = "0s"`))
	s.tagged("web", "a")
	s.tagged("other", "o")
	s.onRunner("old")
	s.once(0)
	s.consul.Remove("a")
	s.onRunner("new")
	s.once(0)
	equal(t, "members", s.members(), []string{"o", "pool other"})

	s.tagged("web", "b")
	s.onRunner("old")
	s.configure(taskSet(longDrain))
	s.once(0)
	equal(t, "members", s.members(), []string{"b", "o", "pool other", "pool web"})
}

func TestABackendsTokenThatCanKeepNoWitnessIsWarnedOf(t *testing.T) {
	s := newSite(t)
	states := testenv.StartConsul(t, testenv.WithACLs)
	token, _ := states.Token(`key_prefix "tf" { policy = "write" } key_prefix "tf.witnesses/" { policy = "deny" }
session_prefix "" { policy = "write" } node_prefix "" { policy = "read" }`)
	s.configure(pool("web"), fmt.Sprintf(`driver "terraform" { backend "consul" { address = %q, path = "tf", access_token = %q } }`, states.Address, token))
	s.consul.Add("web", "a")
	contains(t, s.run(0, "start", "-config-dir=conf", "-once"), "may not keep the states' witnesses", "tf.witnesses/")
}
