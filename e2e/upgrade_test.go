//go:build pin

package e2e

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

// upgradeCase is something that a release is in the middle of. Consul begins with the instances a and b of web.
type upgradeCase struct {
	name         string
	firstRelease bool // has what it takes too
	// begin starts the daemons, and brings it there.
	begin func(*oldSite)
	// end ends the last daemon of the release, which has the task if there is only one. The default is to stop it.
	end func(*oldSite)
	// newHold means that the task may be held after the upgrade, for finish to answer.
	newHold bool
	// finish carries the matter through with today's program, and writes is all that the device may be asked for that.
	finish func(*oldSite)
	writes []string
}

// TestUpgrade runs each release's own program, and replaces it with today's.
func TestUpgrade(t *testing.T) {
	t.Parallel()
	for _, c := range slices.Concat(waitingCases, runningCases, changelogCases) {
		for _, release := range []string{secondRelease, firstRelease} {
			for layout, size := range layouts {
				if release != firstRelease || c.firstRelease {
					t.Run(release+"/"+layout+"/"+c.name, func(t *testing.T) { c.run(newOldSite(t, release, size)) })
				}
			}
		}
	}
}

func (c upgradeCase) run(o *oldSite) {
	o.consul.Add("web", "a", "b")
	c.begin(o)
	o.awaitRest(o.first(), len(o.hosts))
	before, begun := o.knowledgeOf(o.first()), time.Now()
	o.tryToday(0, "validate") // the changelog's first two steps
	o.tryToday(0, "start", "-inspect")
	for i, d := range o.daemons {
		if d == o.last() && c.end != nil {
			c.end(o)
			begun = time.Now()
		} else {
			d.stop()
		}
		o.startUpgraded(i)
		for _, member := range o.daemons {
			o.checkHistory(member, before)
			now := o.knowledgeOf(member)
			equal(o.t, "pauses", now.Pauses, before.Pauses)
			equal(o.t, "names", slices.Sorted(maps.Keys(now.Tasks)), slices.Sorted(maps.Keys(before.Tasks)))
			if !c.newHold {
				equal(o.t, "tasks", now.Tasks, before.Tasks)
			}
		}
		equal(o.t, "writes to the device", o.writesSince(begun), nil)
	}

	c.finish(o)
	for name := range o.first().statuses() {
		o.first().await(name, func(task api.TaskStatus) bool {
			return !task.Enabled || task.Phase == controller.Idle && task.Status == controller.Successful && task.OutOfStepSince.IsZero()
		})
	}
	equal(o.t, "writes to the device in the end", o.writesSince(begun), c.writes)
}

func (o *oldSite) startWith(settings ...string) {
	o.configureAll(settings...)
	o.startAll()
}

func (o *oldSite) approve() { o.first().run(0, "task", "approve", "-auto-approve", "web") }

// behindFirewall is the pool of web, with the firewall that it depends on.
func (o *oldSite) behindFirewall(settings ...string) []string {
	o.writeEverywhere("firewall/main.tf", firewallModule)
	return []string{
		task("firewall", "./firewall", `providers = ["device"]`, `labels = { team = "net" }`, `condition "services" { names = ["web"] }`),
		pool("web", append(settings, `depends_on = ["firewall"]`)...),
	}
}

var waitingCases = []upgradeCase{{
	name: "drain",
	begin: func(o *oldSite) {
		o.writeEverywhere("pool/main.tf", statusModule)
		o.startWith(o.behindFirewall(`instances { drain = "1h", stable_for = "1h" }`)...)
		o.awaitMembers("a", "b", "rule-a", "rule-b")
		o.consul.Remove("b")
		o.consul.Add("web", "c")
		o.first().awaitStanding("web", "b", state.Draining)
		o.first().awaitStanding("web", "c", state.Waiting)
		o.awaitMembers("a", "b", "rule-a", "rule-b", "rule-c")
	},
	finish: func(o *oldSite) {
		o.first().run(0, "wait", "-live", "a")
		contains(o.t, o.first().run(11, "wait", "-gone", "-timeout=1s", "b"), "draining")
		o.reloadAll(o.behindFirewall(`instances { drain = "1s", stable_for = "1s" }`)...)
		o.first().run(0, "wait", "-gone", "b")
		o.first().run(0, "wait", "-live", "c")
		o.checkOrder("")
	},
	writes: []string{"create c", "delete b", "delete rule-b"},
}, {
	// The release judged no drain that changed nothing on the device.
	name: "drain-that-no-guard-has-judged",
	begin: func(o *oldSite) {
		o.startWith(pool("web", `instances { drain = "1h" }`, `guard { max_destroy = 0 }`))
		o.consul.Remove("b")
		o.first().awaitStanding("web", "b", state.Draining)
	},
	finish: func(o *oldSite) {
		o.reloadAll(pool("web", `instances { drain = "1s" }`, `guard { max_destroy = 0 }`))
		o.first().awaitHold("web", failure.GuardTripped)
		o.approve()
	},
	writes: []string{"delete b"},
}, {
	name: "hold", firstRelease: true,
	begin: func(o *oldSite) {
		o.startWith(pool("web", `guard { max_destroy = 0 }`), pool("off"))
		o.consul.Add("made", "m")
		o.first().ask(201, "POST", "/v1/tasks?run=now", poolRequest("made", ""))
		o.first().run(0, "task", "disable", "off")
		o.last().await("off", func(task api.TaskStatus) bool { return task.Phase == controller.Disabled })
		o.consul.Add("off", "never")
		o.consul.Remove("b")
		o.first().awaitHold("web", failure.GuardTripped)
	},
	finish: (*oldSite).approve,
	writes: []string{"delete b"},
}, {
	name: "rejected-hold", firstRelease: true,
	begin: func(o *oldSite) {
		o.startWith(pool("web", `guard { max_destroy = 0 }`))
		o.consul.Remove("b")
		o.first().awaitHold("web", failure.GuardTripped)
		o.first().ask(200, "POST", "/v1/tasks/web/reject", "")
	},
	finish: func(o *oldSite) { o.consul.Add("web", "b") },
}, {
	name: "hold-that-lets-additions-in",
	begin: func(o *oldSite) {
		o.startWith(pool("web", `guard { max_destroy = 0, on_trip = "apply_additions" }`))
		o.consul.Remove("b")
		o.first().awaitHold("web", failure.GuardTripped)
	},
	finish: func(o *oldSite) {
		o.consul.Add("web", "c")
		o.first().run(0, "wait", "-live", "-timeout=1m", "c")
		o.first().awaitHold("web", failure.GuardTripped)
		o.approve()
	},
	writes: []string{"create c", "delete b"},
}, {
	name: "pause",
	begin: func(o *oldSite) {
		o.startWith(o.behindFirewall()...)
		o.awaitMembers("a", "b", "rule-a", "rule-b")
		o.first().run(0, "pause", "-label", "team=net", "-for", "1h", "-reason", "an incident")
		o.last().await("firewall", func(task api.TaskStatus) bool { return task.Gate != nil })
		o.consul.Add("web", "c")
		o.consul.Remove("b")
		o.awaitMembers("a", "rule-a", "rule-b")
		o.first().awaitGate("firewall", failure.Paused)
	},
	finish: func(o *oldSite) {
		o.first().run(0, "resume", get[api.Overall](o.first(), "/v1/status").Pauses[0].ID)
		o.awaitMembers("a", "c", "rule-a", "rule-c")
		o.checkOrder("")
	},
	writes: []string{"create c", "create rule-c", "delete rule-b"},
}, {
	name: "freeze-that-lets-removals-out",
	begin: func(o *oldSite) {
		o.startWith(pool("web"))
		o.reloadAll(pool("web"), freezeNow(`allow = ["removals"]`))
		o.consul.Add("web", "c")
		o.first().awaitGate("web", failure.Frozen)
	},
	finish: func(o *oldSite) {
		o.consul.Remove("b")
		o.awaitMembers("a")
		o.reloadAll(pool("web"))
		o.awaitMembers("a", "c")
	},
	writes: []string{"create c", "delete b"},
}, {
	name: "set-whose-service-is-gone",
	begin: func(o *oldSite) {
		o.writeEverywhere("pool/main.tf", setModule)
		o.tagged("api", "x")
		o.tagged("db", "y")
		o.startWith(taskSet(`on_remove = "destroy"`, `remove_after = "1h"`))
		o.awaitMembers("pool api", "pool db", "x", "y")
		o.consul.Remove("y")
		o.awaitMembers("pool api", "pool db", "x")
	},
	finish: func(o *oldSite) {
		o.reloadAll(taskSet(`on_remove = "destroy"`, `remove_after = "1s"`))
		for _, d := range o.daemons {
			d.awaitTasks("pool-api")
		}
	},
	writes: []string{"delete pool db"},
}}

// startUnsaved starts a task that makes a rule and then a member for each instance, and saves its state only at the end of a short run.
func (o *oldSite) startUnsaved(settings ...string) {
	o.writeEverywhere("pool/main.tf", firewallModule+`
resource "device_object" "member" {
  for_each = { for s in var.services : s.id => s }
  name     = each.key
  value    = device_object.rule[each.key].value
}`)
	o.startWith(append(settings, pool("web", `checkpoint = "interval"`))...)
}

// killInCreate kills the daemon once the rule of c is made, and the device has made its member and not said so.
func (o *oldSite) killInCreate() {
	o.holdRunAt("create", "c")
	o.awaitJournal(state.Create, "c", state.StepDone)
	o.awaitJournal(state.Create, "c", state.StepStarted)
	o.killTree(o.last().Process)
	lacks(o.t, string(o.rawState("web")), "rule-c")
}

// removeC shows that the state has all that was made for that instance.
func (o *oldSite) removeC() {
	o.consul.Remove("c")
	o.first().run(0, "wait", "-gone", "c")
}

var runningCases = []upgradeCase{{
	name: "killed-in-a-create", firstRelease: true,
	begin: func(o *oldSite) {
		o.device.NameIDs(true)
		o.startUnsaved()
	},
	end:    (*oldSite).killInCreate,
	finish: (*oldSite).removeC,
	writes: []string{"delete c", "delete rule-c"},
}, {
	name: "killed-before-an-ID-was-seen", firstRelease: true,
	begin:   func(o *oldSite) { o.startUnsaved() },
	end:     (*oldSite).killInCreate,
	newHold: true,
	finish: func(o *oldSite) {
		o.first().awaitHold("web", failure.CreateInDoubt)
		o.first().run(0, "terraform", "-config-dir=conf", "web", "import", `module.web.device_object.member["c"]`, o.device.ID("c"))
		o.first().run(0, "task", "run", "web")
		o.removeC()
	},
	writes: []string{"delete c", "delete rule-c"},
}, {
	name: "killed-in-a-delete", firstRelease: true,
	begin: func(o *oldSite) { o.startWith(pool("web")) },
	end: func(o *oldSite) {
		reached, _ := o.gate("delete", "b")
		o.consul.Remove("b")
		reached()
		o.killTree(o.last().Process)
	},
	finish: func(o *oldSite) {
		o.awaitMembers("a")
		if o.release != firstRelease { // which kept no record of instances
			o.first().run(0, "wait", "-gone", "-timeout=1m", "b")
		}
	},
}, {
	name: "killed-in-after_apply", firstRelease: true,
	begin: func(o *oldSite) {
		o.write("commit", "#!/bin/sh\ncd \"$(dirname \"$0\")\"\nif [ -e hang ]; then echo > hanging; sleep 600; fi\ncat >> committed\n")
		o.startWith(pool("web", fmt.Sprintf(`after_apply { command = [%q] }`, o.path("commit"))))
	},
	end: func(o *oldSite) {
		o.write("hang", "")
		o.consul.Add("web", "c")
		eventually(o.t, func() error { return holds(o.read("hanging") != "", "the command has not begun") })
		o.killTree(o.last().Process)
		must(o.t, os.Remove(o.path("hang")))
	},
	finish: func(o *oldSite) {
		o.first().run(0, "wait", "-live", "c")
		contains(o.t, o.read("committed"), `member[\"c\"]`)
	},
}, {
	name: "stopped-in-a-create", firstRelease: true,
	begin: func(o *oldSite) { o.startWith(pool("web")) },
	end: func(o *oldSite) {
		open := o.holdRunAt("create", "c")
		o.last().Signal(syscall.SIGTERM)
		o.awaitOutput(o.last().Process, "stopping")
		open()
		equal(o.t, "exit code", o.last().Wait(), 0)
	},
	finish: (*oldSite).removeC,
	writes: []string{"delete c"},
}}

// changelogCases are the steps of CHANGELOG.md that bear on a device.
var changelogCases = []upgradeCase{{
	name: "string-variable", firstRelease: true,
	begin: func(o *oldSite) {
		o.writeEverywhere("pool/main.tf", objectModule(`"m"`, "var.release")+"\nvariable \"release\" { type = string }")
		o.startWith(pool("web", `variables = { release = "1.10" }`))
		o.awaitDevice(map[string]string{"m": "1.1"})
	},
	newHold: true,
	finish: func(o *oldSite) {
		o.first().awaitHold("web", failure.ApprovalRequired)
		o.approve()
		o.awaitDevice(map[string]string{"m": "1.10"})
	},
	writes: []string{"update m"},
}, {
	name: "branch-has-moved",
	begin: func(o *oldSite) {
		o.startWith(moduleTask(o.push(`"one"`)))
		o.push(`"two"`)
	},
	newHold: true,
	finish: func(o *oldSite) {
		if o.isCluster() { // the task has moved to a host without its folder
			o.first().awaitHold("web", failure.ApprovalRequired)
			o.approve()
		} else {
			o.first().run(0, "task", "upgrade", "-auto-approve", "web")
		}
		o.awaitDevice(map[string]string{"m": "two"})
		o.push(`"three"`)
		o.first().run(0, "task", "upgrade", "-auto-approve", "web")
		o.first().run(0, "task", "rollback", "-auto-approve", "web")
		o.awaitDevice(map[string]string{"m": "two"})
	},
	writes: []string{"update m", "update m", "update m"},
}, {
	name: "filter-on-checks", firstRelease: true,
	begin: func(o *oldSite) {
		o.consul.Register(testenv.Instance{Service: "web", ID: "checked", Status: "passing"})
		o.startWith(task("web", "./pool", `providers = ["device"]`, `condition "services" { names = ["web"], filter = "Checks.Status != \"critical\"" }`))
		o.awaitMembers("checked")
		contains(o.t, o.tryToday(2, "start", "-inspect", "-detailed-exitcode"), "2 to add")
		o.consul.Remove("a", "b")
	},
	finish: func(o *oldSite) {
		o.consul.Add("web", "unchecked")
		o.awaitMembers("checked", "unchecked")
	},
	writes: []string{"create unchecked"},
}}
