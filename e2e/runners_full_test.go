//go:build full

package e2e

import (
	"fmt"
	"strings"
	"testing"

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
