//go:build pin

package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

// layouts has the number of hosts in each.
var layouts = map[string]int{"alone": 1, "cluster": 2}

// oldSite is a single daemon or a cluster that starts as a release, and is upgraded one host at a time.
// Its own site is the operator's, and has today's program.
type oldSite struct {
	*site
	release string
	hosts   []*site
	daemons []*daemon // by host
}

func newOldSite(t *testing.T, release string, size int, consulConfig ...string) *oldSite {
	o := &oldSite{site: newSite(t, consulConfig...), release: release, daemons: make([]*daemon, size)}
	for range size {
		host := siteOn(t, o.consul, o.device)
		host.program, host.newHost = releasedProgram(t, release), true
		o.hosts = append(o.hosts, host)
	}
	return o
}

func (o *oldSite) isCluster() bool { return len(o.hosts) > 1 }

func (o *oldSite) writeEverywhere(name, content string) {
	for _, host := range o.hosts {
		host.write(name, content)
	}
}

func (o *oldSite) configureAll(settings ...string) {
	for i, host := range o.hosts {
		own := []string{fmt.Sprintf(`id = "host-%d"`, i), `lock { session_ttl = "10s" }`}
		if o.isCluster() {
			own = append(own, inCluster)
		}
		host.configure(append(own, settings...)...)
	}
}

func (o *oldSite) reloadAll(settings ...string) {
	o.configureAll(settings...)
	for _, d := range o.daemons {
		d.run(0, "reload")
	}
}

// startAll starts the last host first, so that a lone task is on the one that is upgraded last.
func (o *oldSite) startAll() {
	for i, host := range slices.Backward(o.hosts) {
		o.daemons[i] = host.start()
		o.awaitRest(o.daemons[i], len(o.hosts)-i)
	}
}

func (o *oldSite) first() *daemon { return o.daemons[0] }
func (o *oldSite) last() *daemon  { return o.daemons[len(o.daemons)-1] }

// tryToday runs a command of today's program on the first host, beside the release.
func (o *oldSite) tryToday(code int, args ...string) string {
	o.t.Helper()
	return o.expect(code, o.hosts[0].command(o.program, append(args, "-config-dir=conf")...)).Output()
}

// startUpgraded starts today's program on a host whose daemon has ended.
func (o *oldSite) startUpgraded(i int) {
	o.hosts[i].program = o.program
	o.daemons[i] = o.hosts[i].start()
	o.awaitRest(o.daemons[i], len(o.hosts))
}

func (o *oldSite) upgradeHost(i int) {
	o.daemons[i].stop()
	o.startUpgraded(i)
}

// awaitRest waits until the members share the tasks evenly, and none has anything to do for now.
func (o *oldSite) awaitRest(d *daemon, members int) {
	o.t.Helper()
	eventually(o.t, func() error {
		statuses, cluster := d.statuses(), get[api.Cluster](d, "/v1/status/cluster")
		if len(cluster.Members) != members || cluster.ConfigsDiffer || len(statuses) == 0 {
			return fmt.Errorf("the cluster is %s", spell(cluster))
		}
		for _, member := range cluster.Members {
			if member.Tasks < len(statuses)/members {
				return fmt.Errorf("the tasks are not shared yet: %s", spell(cluster))
			}
		}
		for _, task := range statuses {
			if !isAtRest(task) {
				return fmt.Errorf("task %s", spell(task))
			}
		}
		return nil
	})
}

func isAtRest(task api.TaskStatus) bool {
	isKeptBack := task.Phase == controller.Waiting && (task.Gate != nil || task.Standings[state.Ordered] > 0)
	return !task.Unanswered && task.CurrentRun == "" &&
		(isKeptBack || slices.Contains([]controller.Phase{controller.Idle, controller.Held, controller.Disabled}, task.Phase))
}

// writesSince spells what the device has been asked to change, in order of the alphabet.
func (o *oldSite) writesSince(begun time.Time) (writes []string) {
	for _, call := range o.device.Calls("create", "update", "delete") {
		if call.Start.After(begun) {
			writes = append(writes, call.Op+" "+call.Name)
		}
	}
	slices.Sort(writes)
	return writes
}

// knowledge is what an operator can learn through the API, and an upgrade must not lose.
type knowledge struct {
	Tasks  map[string]taskKnowledge
	Pauses []string
	runs   map[string]json.RawMessage // by route
	acts   []state.Act
}

type taskKnowledge struct {
	Enabled              bool
	Origin               controller.Origin
	HeldPlan, RejectedBy string
	HeldSince            time.Time
	Deadlines            map[string]time.Time // of the instances that drain or wait
}

func (o *oldSite) knowledgeOf(d *daemon) knowledge {
	k := knowledge{Tasks: map[string]taskKnowledge{}, runs: map[string]json.RawMessage{}}
	for name := range d.statuses() {
		status := d.status(name)
		task := taskKnowledge{Enabled: status.Enabled, Origin: status.Origin, Deadlines: map[string]time.Time{}}
		if hold := status.Hold; hold != nil && hold.Plan != nil {
			task.HeldPlan, task.RejectedBy, task.HeldSince = hold.Plan.ID, hold.RejectedBy, hold.Since
		}
		for _, i := range status.Instances {
			if slices.Contains([]state.StandingKind{state.Draining, state.Kept, state.Waiting}, i.Kind) {
				task.Deadlines[i.ID] = i.Until
			}
		}
		k.Tasks[name] = task
		for _, run := range d.runs(name) {
			route := "/v1/tasks/" + name + "/runs/" + run.ID
			k.runs[route] = get[json.RawMessage](d, route)
		}
	}
	for _, pause := range get[api.Overall](d, "/v1/status").Pauses {
		k.Pauses = append(k.Pauses, fmt.Sprint(pause.Labels, pause.Reason, pause.By, pause.Until.Unix()))
	}
	if o.release != firstRelease {
		k.acts = get[api.Reply](d, "/v1/audit").Acts
	}
	return k
}

// checkHistory has a member show every run and every act that was known before.
func (o *oldSite) checkHistory(d *daemon, before knowledge) {
	o.t.Helper()
	now := o.knowledgeOf(d)
	for route, run := range before.runs {
		testenv.Keeps(o.t, route, run, now.runs[route])
	}
	for _, act := range before.acts {
		contains(o.t, now.acts, act.ID)
	}
}

// awaitJournal waits until Consul has a step of the run in progress.
func (o *oldSite) awaitJournal(action state.Action, id string, step state.Step) {
	o.t.Helper()
	entry := fmt.Sprintf(`[\"%s\"]","action":%q,"step":%q`, id, action, step)
	eventually(o.t, func() error { return holds(strings.Contains(o.keysButStates(), entry), "no journal has %s", entry) })
}
