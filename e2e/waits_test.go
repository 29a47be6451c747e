//go:build full

package e2e

import (
	"maps"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/e2e/device"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

// These tests sit out waits that no setting shortens.

func TestOnceWaitsThirtySecondsForConsul(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web"))
	s.consul.Kill()
	begun := time.Now()
	contains(t, s.run(15, "start", "-config-dir=conf", "-once"), "consul_unreachable")
	if waited := time.Since(begun); waited < 30*time.Second {
		t.Errorf("it waited %s", waited)
	}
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
	for _, name := range names { // a kill in a create would be a question
		eventually(t, func() error { return differ(len(s.state(name)), 1) })
	}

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
