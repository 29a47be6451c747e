package e2e

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/e2e/device"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

const inCluster = `high_availability { cluster { name = "test", storage "consul" { session_ttl = "10s" } } }`

// join starts a member on a host of its own.
func (s *site) join(id, address string, settings ...string) *daemon {
	host := siteOn(s.t, s.consul, s.device)
	host.address, host.newHost = address, s.newHost
	host.write("pool/main.tf", s.read("pool/main.tf"))
	host.configure(append([]string{inCluster, fmt.Sprintf("id = %q", id)}, settings...)...)
	return host.start()
}

// awaitShares waits until each member owns so many tasks, and all are in step. It returns their owners.
func (d *daemon) awaitShares(want map[string]int) map[string]string {
	d.t.Helper()
	owners := map[string]string{}
	eventually(d.t, func() error {
		shares := map[string]int{}
		for name, task := range d.statuses() {
			if task.Phase != controller.Idle || task.Status != controller.Successful {
				return fmt.Errorf("task %s", spell(task))
			}
			owners[name] = task.Owner
			shares[task.Owner]++
		}
		return differ(shares, want)
	})
	return owners
}

func TestAnyMemberAnswersForEveryTask(t *testing.T) {
	s := newSite(t)
	s.consul.Add("made", "m")
	tasks := []string{pool("web"), pool("other"), `guard { max_destroy = 0 }`}
	s.configure(append(tasks, `id = "one"`)...)
	one := s.inStep("a")
	one.ask(201, "POST", "/v1/tasks?run=now", poolRequest("made", ""))
	one.stop()

	s.configure(append(tasks, `id = "one"`, inCluster)...)
	one = s.start()
	one.awaitRuns("web", 2) // the single daemon's history came along
	before := one.awaitShares(map[string]int{"one": 3})
	two := s.join("two", s.address, tasks...)
	after := two.awaitShares(map[string]int{"one": 2, "two": 1})
	equal(t, "tasks", slices.Sorted(maps.Keys(after)), slices.Sorted(maps.Keys(before)))
	contains(t, two.ask(200, "GET", "/metrics", ""), "lockstep_watches 1\n")

	stranger := map[string]*daemon{"one": two, "two": one}[after["web"]]
	s.consul.Remove("a")
	contains(t, stranger.awaitHold("web", failure.GuardTripped).Plan.Text, "will be destroyed")
	stranger.run(0, "task", "approve", "-auto-approve", "web")
	contains(t, stranger.run(0, "task", "logs", "web"), "Destruction complete")
	s.consul.Add("late", "l")
	one.ask(201, "POST", "/v1/tasks?run=now", poolRequest("late", ""))
	equal(t, "members", s.members(), []string{"l", "m"})
	one.awaitShares(map[string]int{"one": 2, "two": 2})

	status := get[api.Cluster](two, "/v1/status/cluster")
	equal(t, "leaders, and whether configs differ", []bool{status.Members[0].Leader, status.Members[1].Leader, status.ConfigsDiffer}, []bool{true, false, false})
	two.configure(append(tasks, `id = "two"`, inCluster, pool("newer"))...)
	two.run(0, "reload")
	equal(t, "the owner of a task that one member has", two.await("newer", func(s api.TaskStatus) bool { return len(s.Events) > 0 }).Owner, "two")
	contains(t, one.run(0, "status"), "configurations differ")

	// A change through one member holds for another whose block differs.
	two.configure(append(tasks, `id = "two"`, inCluster)...)
	two.write("conf/2-test.hcl", strings.Replace(two.read("conf/2-test.hcl"), `name = "other"`, `name = "other", description = "new"`, 1))
	two.run(0, "reload")
	two.run(0, "task", "disable", "other")
	eventually(t, func() error {
		return holds(strings.Contains(one.ask(200, "GET", "/v1/tasks/other", ""), `"enabled":false,"guard"`), "it is still enabled")
	})
	two.run(0, "task", "enable", "-auto-approve", "other")

	two.stop()
	testenv.Within(t, 2*time.Second, func() error { return differ(get[api.Cluster](one, "/v1/status/cluster").Members[0].Tasks, 4) })
	one.awaitShares(map[string]int{"one": 4})

	s.configure(inCluster, `driver "terraform" { backend "local" {} }`, `bind_address = "192.0.2.1"`)
	contains(t, s.run(15, "validate", "-config-dir=conf"), "can't use the local backend", "shared api_token_file")
}

// overlaps finds calls for one task from two Terraform processes whose spans of
// work overlap. An object's name starts with its task's, and a dash.
func overlaps(calls []device.Call) (found []string) {
	type span struct {
		task       string
		start, end time.Time
	}
	spans := map[string]span{}
	for _, c := range calls {
		s, seen := spans[c.Process]
		if !seen {
			s.task, _, _ = strings.Cut(cmp.Or(c.Name, c.ID), "-") // an import knows only the ID
			s.start = c.Start
		}
		if c.End.After(s.end) {
			s.end = c.End
		}
		spans[c.Process] = s
	}
	sorted := slices.SortedFunc(maps.Values(spans), func(a, b span) int { return cmp.Or(cmp.Compare(a.task, b.task), a.start.Compare(b.start)) })
	for i := 1; i < len(sorted); i++ {
		if a, b := sorted[i-1], sorted[i]; a.task == b.task && b.start.Before(a.end) {
			found = append(found, fmt.Sprintf("task %s: one Terraform worked until %s, and the next from %s", a.task, a.end, b.start))
		}
	}
	return found
}
