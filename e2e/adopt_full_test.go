//go:build full

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/e2e/device"
	"github.com/lockstep-sync/lockstep/state"
)

func TestWithoutTheHostANewRunnerWaitsForAHiddenObject(t *testing.T) {
	s := newSite(t)
	s.unhosted = true
	s.consul.Add("web", "a")
	s.configure(pool("web"))
	s.once(0)
	s.replaceHost("web", nil)
	s.device.Hide("a", 3*time.Second)
	equal(t, "changes", s.once(0).Counts, state.Counts{})
	equal(t, "calls to create", len(s.device.Calls("create")), 1)
}

func TestARecoveryOutwaitsAnotherTasksSlowCreate(t *testing.T) {
	s := newSite(t)
	s.unhosted = false
	s.device.NameIDs(true)
	s.configure(pool("web", `retry { max = "200ms" }`), pool("api"))
	other := siteOn(t, s.consul, s.device)
	other.configure(pool("web"), pool("api"))
	s.consul.Add("web", "a")
	s.consul.Add("api", "slow")
	reached, open := s.gate("create", "a")
	killed := s.startOnce("-task=web")
	reached()
	s.killTree(killed)
	open()

	reached, open = s.gate("create", "slow")
	slow := other.startOnce("-task=api")
	reached()
	recovering := s.startOnce("-task=web")
	const pastAnyOtherError = 5
	eventually(t, func() error {
		return holds(strings.Count(recovering.Output(), "may be creating") >= pastAnyOtherError, "it has not waited for long")
	})
	open()
	s.reports(slow, 0)
	s.reports(recovering, 0)
	equal(t, "the objects in the state, and the creates", []int{len(s.state("web")), len(s.device.Calls("create"))}, []int{1, 2})
}

func TestACreateInDoubtIsLookedForAgainIfItsAPILags(t *testing.T) {
	s := newSite(t)
	s.unhosted = false
	s.device.NameIDs(true)
	s.configure(pool("web"))
	d := s.inStep("a")
	open := s.holdRunAt("create", "b")
	s.failing("read", 1, "InvalidInternetGatewayID.NotFound")
	sigkill(s.processesOf(d.Process, theProvider))
	open()
	d.awaitRuns("web", 2)
	equal(t, "creates", len(s.device.Calls("create")), 2)
}

func TestAnObjectIsAdoptedOnlyOnceNoOtherTaskHasIt(t *testing.T) {
	s := newSite(t)
	s.device.NameIDs(true)
	s.consul.Add("web", "a")
	s.configure(pool("web"))
	s.once(0)

	elsewhere := device.Start(t)
	elsewhere.Put("a", "made by hand")
	aliases := fmt.Sprintf(`
terraform_provider "device" { alias = "login", url = %q, secret = "another login" }
terraform_provider "device" { alias = "far", url = %q }`, s.device.URL, elsewhere.URL)
	others := []string{aliases, twin("near", "device.login"), twin("far", "device.far"), `retry { timeout = "1ms" }`}
	s.configure(append(others, pool("web", "enabled = false"))...)
	contains(t, s.run(11, "start", "-config-dir=conf", "-inspect", "-inspect-task=near"), `task "web" still has the device_object "a"`)
	reports := s.reports(s.startOnce(), 11)
	equal(t, "the other device", elsewhere.Objects(), map[string]string{"a": "10.0.0.1:80"})
	contains(t, reports[1].Error.Message, `task "web" still has the device_object "a"`)
	equal(t, "creates", len(s.device.Calls("create")), 1)

	s.configure(others...) // the state that web leaves behind holds nothing
	equal(t, "adopted", s.reports(s.startOnce(), 0)[1].Adopted, []string{strings.Replace(memberA, "web", "near", 1)})
}

func TestACreateInDoubtIsLookedForAfterALongOutage(t *testing.T) {
	s := newSite(t)
	s.unhosted = false
	s.device.NameIDs(true)
	s.configure(pool("web", `retry { max = "200ms" }`))
	d := s.inStep("a")
	open := s.holdRunAt("create", "b")
	s.failing("configure", 12, "StatusCode: 503, service unavailable")
	s.consul.Remove("b")
	sigkill(s.processesOf(d.Process, theProvider))
	open()
	s.awaitMembers("a")
}

func TestACreateInDoubtIsFoundThoughTheModuleHasChanged(t *testing.T) {
	s := newSite(t)
	s.unhosted = false
	s.device.NameIDs(true)
	s.consul.Add("web", "a")
	s.configure(pool("web"))
	s.loseHostInCreate("a")()

	s.write("pool/main.tf", secondPoolModule)
	s.once(0)
	equal(t, "objects", s.device.Objects(), map[string]string{"a": "10.0.0.1:80 v2"})
	equal(t, "creates", len(s.device.Calls("create")), 1)
}

var secondPoolModule = strings.Replace(poolModule, `port}"`, `port} v2"`, 1)

func TestAnUpgradeFirstFindsWhatADeadRunHasMade(t *testing.T) {
	s := newSite(t)
	s.unhosted = false
	s.device.NameIDs(true)
	s.write("repo/main.tf", poolModule)
	s.commit("repo")
	s.configure(task("web", "git::file://"+s.path("repo"), `providers = ["device"]`, `condition "services" { names = ["web"] }`))
	d := s.inStep("a")
	open := s.holdRunAt("create", "b")
	s.run(0, "pause", "-reason=the upgrade is to be the next run")
	sigkill(s.processesOf(d.Process, theProvider))
	open()
	d.await("web", func(task api.TaskStatus) bool { return task.Status == "errored" && task.CurrentRun == "" })

	s.consul.Remove("b")
	s.write("repo/main.tf", secondPoolModule)
	s.commit("repo")
	s.run(0, "task", "upgrade", "-auto-approve", "-override", "web")
	equal(t, "objects", s.device.Objects(), map[string]string{"a": "10.0.0.1:80 v2"})
}

func TestAnUpgradeRepairsADeadRunWhoseOwnProviderIsGone(t *testing.T) {
	s := hostedSite(t)
	s.publish(deviceAddress, "1.0.0", builtDevice())
	s.configure(pool("web"))
	s.consul.Add("web", "a")
	s.once(0)
	s.consul.Add("web", "b")
	s.loseHostAt("b")

	must(t, os.RemoveAll(s.path("mirror")))
	s.publish(deviceAddress, "1.1.0", builtDevice())
	d := s.start()
	d.await("web", func(task api.TaskStatus) bool { return task.Status == "errored" && task.CurrentRun == "" })
	s.run(0, "task", "upgrade", "-auto-approve", "web")
	equal(t, "objects in the state, and creates", fmt.Sprint(len(s.state("web")), len(s.device.Calls("create"))), "2 2")
	contains(t, d.Output(), "is repaired with the new versions")
}
