package e2e

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"syscall"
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
	host.address = address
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

func TestAClusterSurvivesTheLossOfMembersAndOfConsulsLeader(t *testing.T) {
	t.Parallel()
	servers := testenv.StartCluster(t, 3)
	s := siteOn(t, servers[0], device.Start(t))
	s.device.Inject(func(r device.Request) device.Fault {
		if r.Op == "update" {
			return device.Fault{Delay: 1500 * time.Millisecond}
		}
		return device.Fault{}
	})
	names := []string{"t0", "t1", "t2"}
	var tasks []string
	for _, name := range names {
		tasks = append(tasks, pool(name, `retry { max = "2s" }`))
		s.consul.Add(name, name+"-a")
	}
	proxy := testenv.StartProxy(t, servers[1].Address)
	a, b, c := s.join("a", servers[0].Address, tasks...), s.join("b", servers[1].Address, tasks...), s.join("c", proxy.Address, tasks...)
	even := map[string]int{"a": 1, "b": 1, "c": 1}
	a.awaitShares(even)

	// The catalog changes all the while.
	port, quiet := 80, make(chan struct{})
	var churn sync.WaitGroup
	churn.Go(func() {
		for {
			select {
			case <-quiet:
				return
			case <-t.Context().Done():
				return
			case <-time.After(time.Second):
				port++
				name := names[port%len(names)]
				_ = s.consul.TryRegister(testenv.Instance{Service: name, ID: name + "-a", Port: port}) // it fails during the election
			}
		}
	})
	t.Cleanup(churn.Wait)
	midRun := func(d *daemon, id string) {
		eventually(t, func() error {
			return holds(slices.ContainsFunc(slices.Collect(maps.Values(d.statuses())), func(s api.TaskStatus) bool {
				return s.Owner == id && s.Phase == controller.Running
			}), "%s is not running anything", id)
		})
	}
	owns := func(want map[string]int) {
		t.Helper()
		eventually(t, func() error {
			shares := map[string]int{}
			for _, m := range get[api.Cluster](a, "/v1/status/cluster").Members {
				shares[m.ID] = m.Tasks
			}
			return differ(shares, want)
		})
	}

	midRun(b, "b")
	b.killTree(b.Process)
	midRun(c, "c")
	proxy.Cut()
	lost := time.Now()
	owns(map[string]int{"a": 3})
	t.Logf("both were replaced after %s", time.Since(lost).Round(time.Millisecond))
	if limit := 2*10*time.Second + 15*time.Second; time.Since(lost) > limit+3*time.Second { // with time to ask
		t.Errorf("the limit is %s", limit)
	}
	proxy.Restore()
	b = b.start()
	owns(even)

	servers[2].Kill()
	servers[0].AwaitReady()
	owns(even)
	c.stop()
	eventually(t, func() error { return differ(len(get[api.Cluster](a, "/v1/status/cluster").Members), 2) })

	// A member that is frozen between runs wakes to find its claims gone.
	close(quiet)
	churn.Wait()
	eventually(t, func() error {
		statuses := slices.Collect(maps.Values(a.statuses()))
		return holds(!slices.ContainsFunc(statuses, func(s api.TaskStatus) bool { return s.Phase != controller.Idle }), "not at rest: %s", spell(statuses))
	})
	frozen := names[slices.IndexFunc(names, func(name string) bool { return a.status(name).Owner == "b" })]
	b.Signal(syscall.SIGSTOP)
	want := map[string]string{}
	for _, name := range names {
		s.consul.Register(testenv.Instance{Service: name, ID: name + "-a", Port: 9})
		want[name+"-a"] = "10.0.0.1:9"
	}
	contains(t, a.ask(503, "POST", "/v1/tasks/"+frozen+"/run", ""), "no longer owns")
	owns(map[string]int{"a": 3})
	b.Signal(syscall.SIGCONT)
	eventually(t, func() error { return differ(s.device.Objects(), want) })
	s.awaitOutput(b.Process, "out of the cluster")
	equal(t, "overlaps", overlaps(s.device.Calls("create", "read", "update", "delete")), nil)
	equal(t, "creates", s.device.Done("create"), len(names))
}
