package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/e2e/device"
)

// busyPools returns four tasks of three instances each, and makes every create slow enough to collide.
func (s *site) busyPools() (tasks []string) {
	for _, name := range []string{"a", "b", "c", "d"} {
		s.consul.Add(name, name+"1", name+"2", name+"3")
		tasks = append(tasks, pool(name))
	}
	s.device.Inject(func(r device.Request) (fault device.Fault) {
		if r.Op == "create" {
			fault.Delay = 100 * time.Millisecond
		}
		return fault
	})
	return tasks
}

func TestALimitOnCallsCoversAllTasks(t *testing.T) {
	onEngines(t, func(s *site) {
		s.configure(append(s.busyPools(), "provider_limit \"device\" {\ntasks = 4\ncalls = 1\n}")...)
		s.reports(s.startOnce(), 0)
		equal(s.t, "members", len(s.members()), 12)
		equal(s.t, "calls at once", s.device.Peak(), 1)
	})
}

func TestALimitCoversAllMembers(t *testing.T) {
	s := newSite(t)
	settings := append(s.busyPools(), "provider_limit \"device\" {\ntasks = 2\ncalls = 1\n}")
	one, two := s.join("one", s.address, settings...), s.join("two", s.address, settings...)
	one.awaitShares(map[string]int{"one": 2, "two": 2})
	for _, name := range []string{"a", "b", "c", "d"} {
		s.consul.Add(name, name+"4", name+"5")
	}
	eventually(t, func() error { return differ(len(s.members()), 20) })
	equal(t, "calls at once", s.device.Peak(), 1)

	one.stop()
	two.stop()
	keys, _, err := s.consul.KV().Keys("", "", nil)
	must(t, err)
	lacks(t, keys, "/limits/")
}

func TestARateSpacesTheCalls(t *testing.T) {
	s := newSite(t)
	s.consul.Add("web", "a", "b", "c", "d", "e", "f")
	s.configure(`provider_limit "device" { per_second = 4 }`, pool("web"))
	report := s.once(0)
	creates := s.device.Calls("create")
	// Five gaps of 250 ms. The first call may have been slow to arrive.
	span := creates[5].Start.Sub(creates[0].Start)
	must(t, holds(span >= time.Second && report.ProviderUse[0].LimitWait > 1, "six creates in %s; %s", span, spell(report.ProviderUse)))
}

func TestATaskThatWaitsForALimitHoldsNoSlot(t *testing.T) {
	s := newSite(t)
	s.consul.Add("second", "x")
	s.configure("max_parallel_tasks = 2", `provider_limit "device" { tasks = 1 }`, pool("web"), pool("second"),
		task("free", "./echo", `condition "services" { names = ["free"] }`))
	d := s.start()
	for _, name := range []string{"web", "second", "free"} {
		d.awaitRuns(name, 1)
	}

	open := s.holdRunAt("create", "a")
	s.consul.Add("second", "y")
	d.await("second", func(status api.TaskStatus) bool { return status.Detail == `for provider_limit "device"` })
	s.consul.Add("free", "f")
	d.awaitRuns("free", 2)
	equal(t, "members", s.members(), []string{"a", "x"})

	open()
	s.awaitMembers("a", "x", "y")
	must(t, holds(d.awaitRuns("second", 2).Attempts[0].QueueWait > 0, "the wait is not on record"))
}

func TestThrottlingNeverRaisesParallelism(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ setting, env string }{
		"setting":     {setting: "parallelism = 1"},
		"TF_CLI_ARGS": {env: "-parallelism=1"},
		"both":        {setting: "parallelism = 1", env: "-parallelism=8"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.env = []string{"TF_CLI_ARGS_apply=" + c.env}
			s.consul.Add("web", "a", "b", "c", "d")
			s.configure(pool("web", c.setting))
			runs := map[string]bool{}
			s.device.Inject(func(r device.Request) (fault device.Fault) {
				if r.Op != "create" {
					return fault
				}
				runs[r.Process], fault.Delay = true, 50*time.Millisecond
				if len(runs) <= 2 {
					fault.Error = "HTTP 429: rate limit exceeded"
				}
				return fault
			})
			report := s.once(0)
			equal(t, "calls at once", s.device.Peak(), 1)
			equal(t, "the last attempt's parallelism", fmt.Sprint(len(report.Attempts), report.Attempts[2].Parallelism), "3 1")
		})
	}
}
