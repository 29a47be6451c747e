//go:build pin

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

// mixedCluster is a cluster half way through its upgrade. Each member has one task, with the instances TASK-1 and TASK-2.
type mixedCluster struct {
	*oldSite
	today, old          *daemon
	todaysTask, oldTask string
}

func newMixedCluster(t *testing.T, release string, taskSettings ...string) *mixedCluster {
	m := &mixedCluster{oldSite: newOldSite(t, release, 2)}
	var tasks []string
	for _, name := range []string{"api", "web"} {
		m.consul.Add(name, name+"-1", name+"-2")
		tasks = append(tasks, pool(name, taskSettings...))
	}
	m.writeEverywhere("pool/main.tf", statusModule)
	m.startWith(tasks...)
	m.upgradeHost(0)
	m.today, m.old, m.todaysTask, m.oldTask = m.first(), m.last(), "api", "web"
	if m.today.status("web").Owner == "host-0" {
		m.todaysTask, m.oldTask = "web", "api"
	}
	return m
}

// strangers has, by task, the member that must pass its requests on.
func (m *mixedCluster) strangers() map[string]*daemon {
	return map[string]*daemon{m.oldTask: m.today, m.todaysTask: m.old}
}

func onReleases(t *testing.T, test func(t *testing.T, release string)) {
	t.Parallel()
	for _, release := range []string{secondRelease, firstRelease} {
		t.Run(release, func(t *testing.T) { test(t, release) })
	}
}

func TestUpgradeLetsEachMemberAskTheOther(t *testing.T) {
	onReleases(t, func(t *testing.T, release string) {
		m := newMixedCluster(t, release, `guard { max_destroy = 0 }`)
		for name, stranger := range m.strangers() {
			stranger.run(0, "task", "disable", name)
			stranger.run(0, "task", "enable", "-auto-approve", name)
			stranger.run(0, "task", "run", name)
			m.consul.Remove(name + "-2")
			stranger.awaitHold(name, failure.GuardTripped)
			contains(t, stranger.run(0, "task", "show", name), "guard_tripped")
			stranger.run(0, "task", "reject", name)
			stranger.run(0, "task", "approve", "-auto-approve", name)
			contains(t, stranger.run(0, "task", "logs", name), "Destruction complete")
		}
		equal(t, "members", m.members(), []string{"api-1", "web-1"})
		contains(t, m.today.run(11, "wait", "-live", "-timeout=1s", m.oldTask+"-1"), "earlier release")
		m.today.run(0, "wait", "-live", m.todaysTask+"-1")
	})
}

func TestUpgradeCancelsNoOtherRunThanTheOneNamed(t *testing.T) {
	m := newMixedCluster(t, secondRelease)
	for name, stranger := range m.strangers() {
		reached, open := m.gate("create", name+"-3")
		m.consul.Add(name, name+"-3")
		reached()
		running := stranger.status(name).CurrentRun
		stranger.ask(400, "POST", "/v1/tasks/"+name+"/cancel?run_id="+stranger.runs(name)[0].ID, "")
		stranger.run(0, "task", "cancel", name)
		open()
		stranger.await(name, func(task api.TaskStatus) bool { return task.CurrentRun != running })
	}
}

func TestUpgradeKeepsPausesThatAddUp(t *testing.T) {
	m := newMixedCluster(t, secondRelease)
	pauses := func(d *daemon) []state.Pause { return get[api.Overall](d, "/v1/status").Pauses }
	awaitPauses := func(n int) {
		for _, d := range m.daemons {
			eventually(t, func() error { return differ(len(pauses(d)), n) })
		}
	}
	m.old.run(0, "pause", "-reason", "first")
	m.today.run(0, "pause", "-reason", "second")
	awaitPauses(2)
	begun, first, second := time.Now(), pauses(m.today)[0].ID, pauses(m.today)[1].ID
	for name, stranger := range m.strangers() {
		m.consul.Add(name, name+"-3")
		stranger.awaitGate(name, failure.Paused)
		stranger.ask(400, "POST", "/v1/tasks/"+name+"/run?wait=true&override=true&only="+first, "")
	}
	m.today.run(0, "resume", first)
	awaitPauses(1)
	equal(t, "the pause that is left", pauses(m.today)[0].ID, second)
	equal(t, "writes", m.writesSince(begun), nil)

	m.today.run(0, "task", "run", "-override", m.oldTask)
	equal(t, "writes after an override", m.writesSince(begun), []string{"create " + m.oldTask + "-3"})
	m.old.run(0, "resume")
	awaitPauses(0)
	m.awaitMembers("api-1", "api-2", "api-3", "web-1", "web-2", "web-3")

	// A loss of Consul's data brings back the pause that has replaced another, and none that has ended.
	m.old.run(0, "pause", "-reason", "third", "-for", "1h")
	awaitPauses(1)
	m.old.run(0, "pause", "-reason", "fourth")
	eventually(t, func() error { return differ(pauses(m.today)[0].Reason, "fourth") })
	m.consul.Wipe()
	eventually(t, func() error { return holds(strings.Contains(m.keysButStates(), "/pause "), "no pause is back") })
	contains(t, m.keysButStates(), `"reason":"fourth"`)
	awaitPauses(1)
}

func TestUpgradeSaysWhatAnOldOwnerCannotDo(t *testing.T) {
	m := newMixedCluster(t, secondRelease)
	for _, verb := range []string{"upgrade", "rollback"} {
		contains(t, m.today.run(11, "task", verb, "-auto-approve", m.oldTask), "host-1", "earlier release")
	}
	contains(t, m.today.run(11, "task", "upgrade", "-auto-approve", "-all", "-bake=1s"), "host-1", "earlier release")
	m.old.run(0, "task", "upgrade", "-auto-approve", m.todaysTask)
}

func TestUpgradeConfinesATeamToItsTasksOnAnOldMember(t *testing.T) {
	o := newOldSite(t, secondRelease, 2)
	o.write("edge.token", "edge-secret")
	o.write("admin.token", "admin-secret")
	tasks := []string{pool("web", `labels = { team = "edge" }`), pool("core"), fmt.Sprintf("api_token_file = %q", o.path("admin.token"))}
	token := fmt.Sprintf(`api_token "edge" { file = %q, role = "operate" }`, o.path("edge.token"))
	o.configureAll(append(tasks, token)...)
	old := o.hosts[1].start()
	old.header.Set("Authorization", "Bearer admin-secret")
	o.awaitRest(old, 1)

	// An earlier release refuses the labels, and goes on as it was.
	o.configureAll(append(tasks, o.teamToken())...)
	contains(t, old.ask(400, "POST", "/v1/reload", ""), "labels")
	o.hosts[0].program = o.program
	team := o.hosts[0].start()
	team.header.Set("Authorization", "Bearer edge-secret")
	eventually(t, func() error { return differ(get[api.Cluster](old, "/v1/status/cluster").Members[0].Tasks, 1) })
	team.awaitRuns("web", 1)
	team.awaitTasks("web")
	team.ask(200, "POST", "/v1/tasks/web/run?wait=true", "")
	team.ask(404, "POST", "/v1/tasks/core/run?wait=true", "")
	team.ask(404, "GET", "/v1/status/tasks/core", "")
}

func TestUpgradeSealsTasksOnceTheLastOldMemberHasGone(t *testing.T) {
	onReleases(t, func(t *testing.T, release string) {
		m := newMixedCluster(t, release)
		m.writeEverywhere("keyed/main.tf", keyedModule)
		contains(t, m.today.ask(400, "POST", "/v1/tasks", keyedRequest("keyed")), "host-1", "Upgrade them")
		m.old.ask(201, "POST", "/v1/tasks?run=now", keyedRequest("keyed"))
		m.today.run(0, "task", "disable", "keyed")
		m.old.run(0, "task", "enable", "-auto-approve", "keyed")

		m.upgradeHost(1)
		eventually(t, func() error {
			return holds(!strings.Contains(m.keysButStates(), "hush"), "a secret is still in Consul")
		})
		m.last().run(0, "task", "run", "keyed")
		equal(t, "the secret", m.echoed("keyed").Extra, "hush-variable")

		m.last().stop()
		m.awaitOutput(m.spawn(m.hosts[1].command(releasedProgram(t, release), "start", "-config-dir=conf")), "the record has format 2")
	})
}

// A task returns to an old member if an upgraded one stops.
func TestUpgradeLetsAnOldMemberGoOnWithADrainAndAHold(t *testing.T) {
	m := newMixedCluster(t, secondRelease, `instances { drain = "1h" }`, `guard { max_destroy = 1 }`)
	name := m.todaysTask
	m.consul.Remove(name + "-1")
	until := m.today.awaitStanding(name, name+"-1", state.Draining).Until
	m.consul.Add(name, name+"-3")
	m.today.run(0, "wait", "-live", name+"-3")
	m.today.run(0, "pause", "-reason", "two at once")
	m.consul.Remove(name+"-2", name+"-3")
	m.today.await(name, func(task api.TaskStatus) bool { return task.Standings[state.Gated] == 3 }) // with the one that drains
	m.today.run(0, "resume")
	m.today.awaitHold(name, failure.GuardTripped)

	begun := time.Now()
	m.today.stop()
	m.awaitRest(m.old, 1)
	m.old.awaitHold(name, failure.GuardTripped)
	equal(t, "the end of the drain", m.old.awaitStanding(name, name+"-1", state.Draining).Until, until)
	m.startUpgraded(0)
	m.upgradeHost(1)
	m.first().awaitHold(name, failure.GuardTripped)
	equal(t, "the end of the drain after the upgrade", m.first().await(name, isAtRest).Instances[0].Until, until)
	equal(t, "writes", m.writesSince(begun), nil)
}

func TestUpgradeKeepsACreateInDoubtFromAnOldMember(t *testing.T) {
	m := newMixedCluster(t, secondRelease)
	name, id := m.todaysTask, m.todaysTask+"-3"
	reached, _ := m.gate("create", id)
	m.consul.Add(name, id)
	reached()
	m.awaitJournal(state.Create, id, state.StepStarted)
	m.old.stop() // or it would take the task over, and go by its own rules
	m.killTree(m.today.Process)
	begun, today := time.Now(), m.hosts[0].start()
	today.awaitHold(name, failure.CreateInDoubt)
	today.stop()

	m.awaitOutput(m.hosts[1].start().Process, "the record has format 2")
	equal(t, "writes", m.writesSince(begun), nil)
}

// wipe has Consul lose its data once the first host has a copy of each state, and waits until those are written back.
func (o *oldSite) wipe(tasks ...string) {
	for _, name := range tasks {
		eventually(o.t, func() error {
			_, err := os.Stat(o.first().path("sync-tasks/" + name + "/.lockstep/last.tfstate"))
			return err
		})
	}
	o.consul.Wipe()
	for _, name := range tasks {
		eventually(o.t, func() error { return holds(len(o.state(name)) == 2, "the state of %s is not back", name) })
	}
}

// checkReturn has the instances come back, and then adds a third, which must be all that the device hears of.
func (o *oldSite) checkReturn(wiped time.Time, tasks ...string) {
	var want []string
	equal(o.t, "writes before the instances are back", o.writesSince(wiped), nil)
	for _, name := range tasks {
		o.consul.Add(name, name+"-1", name+"-2")
		o.first().awaitRuns(name, 1)
		o.consul.Add(name, name+"-3")
		o.first().run(0, "wait", "-live", "-timeout=2m", name+"-3")
		want = append(want, "create "+name+"-3")
	}
	equal(o.t, "writes", o.writesSince(wiped), want)
}

func isWaitingForLostInstances(task api.TaskStatus) bool {
	return task.Standings[state.Missing] == 2 && task.Phase == controller.Buffering && task.Status == controller.Successful
}

func TestUpgradeIsFollowedByAWipe(t *testing.T) {
	onReleases(t, func(t *testing.T, release string) {
		o := newOldSite(t, release, 1)
		o.consul.Add("web", "web-1", "web-2")
		o.startWith(pool("web"))
		o.upgradeHost(0)
		wiped := time.Now()
		o.wipe("web")
		o.first().await("web", isWaitingForLostInstances)
		o.checkReturn(wiped, "web")
	})
}

func TestUpgradeIsInterruptedByAWipe(t *testing.T) {
	onReleases(t, func(t *testing.T, release string) {
		m := newMixedCluster(t, release)
		wiped := time.Now()
		// Each member in turn has both tasks, and none may remove an instance.
		awaitCaution := func(d *daemon, id string) {
			t.Helper()
			eventually(t, func() error {
				must(t, differ(m.writesSince(wiped), nil))
				for name, task := range d.statuses() {
					isHeld := task.Phase == controller.Held && task.Hold.Since.After(wiped)
					isRefused := task.Error != nil && strings.Contains(task.Error.Message, "the record has format 2")
					isRun := task.Owner == id && task.CurrentRun == "" && (isHeld || isWaitingForLostInstances(task))
					if !isRun && !isRefused {
						return fmt.Errorf("task %s is %s", name, spell(task))
					}
				}
				return nil
			})
		}
		m.wipe("api", "web")
		m.old.stop()
		awaitCaution(m.today, "host-0")
		m.today.stop()
		if release != firstRelease { // which removes what a state that was written back has, and Consul lacks
			m.old = m.hosts[1].start()
			awaitCaution(m.old, "host-1")
			m.old.stop()
		}

		for i, host := range m.hosts {
			host.program = m.program
			m.daemons[i] = host.start()
		}
		m.checkReturn(wiped, "api", "web")
	})
}

func TestUpgradeLetsANewRunnerGoOnWithADrain(t *testing.T) {
	o := newOldSite(t, secondRelease, 1)
	web := pool("web", `instances { drain = "1h" }`)
	o.configureAll(web)
	host := o.hosts[0]
	o.consul.Add("web", "a", "b")
	host.once(0)
	o.consul.Remove("b")
	host.once(0)
	host.program = o.program
	host.once(0)
	must(t, os.RemoveAll(host.path("sync-tasks")))
	host.once(0)
	equal(t, "members", o.members(), []string{"a", "b"})
}

func TestUpgradeNeedsNoMoreOfConsulThanTheReleaseAskedFor(t *testing.T) {
	t.Parallel()
	for layout, size := range layouts {
		t.Run(layout, func(t *testing.T) {
			o := newOldSite(t, secondRelease, size, testenv.WithACLs)
			o.consul.Add("web", "a")
			o.configureAll(pool("web"), `consul { token_file = "token" }`)
			policy := o.expect(0, o.hosts[0].lockstep("doctor", "-config-dir=conf", "-policy")).Stdout.String()
			token, _ := o.consul.Token(policy)
			o.writeEverywhere("token", token)
			o.startAll()
			for i := range o.hosts {
				o.upgradeHost(i)
			}
			o.consul.Add("web", "b")
			o.first().run(0, "wait", "-live", "b")
			o.first().run(0, "doctor", "-config-dir=conf")
			lacks(t, o.first().Output(), "denied")
		})
	}
}
