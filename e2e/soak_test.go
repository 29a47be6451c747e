//go:build soak

package e2e

import (
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/e2e/device"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

var (
	soakSeed   = flag.Uint64("soak.seed", 0, "the schedule's seed; 0 picks one")
	soakFaults = flag.Int("soak.faults", 200, "how many faults to inject")
	soakTime   = flag.Duration("soak.time", 0, "stop injecting after this long, if it is set")
)

var soakTasks = []string{"t0", "t1", "t2"}

type soak struct {
	*site
	random *rand.Rand
	proxy  *testenv.Proxy
	d      *daemon
	want   map[string]string // what Consul says the device should have
	logs   strings.Builder   // of the daemons that have ended
	edits  int
}

// TestSoak injects faults by a seeded schedule, and checks the promises from outside.
func TestSoak(t *testing.T) {
	seed := *soakSeed
	if seed == 0 {
		seed = rand.Uint64N(1e9) + 1
	}
	t.Logf("seed %d", seed)
	defer func() {
		if t.Failed() {
			t.Logf("to repeat the schedule: make soak SOAK=-soak.seed=%d", seed)
		}
	}()

	s := &soak{site: siteOn(t, testenv.StartCluster(t, 1)[0], device.Start(t)), random: rand.New(rand.NewPCG(seed, 0)), want: map[string]string{}}
	s.proxy = s.proxied()
	for _, name := range soakTasks {
		s.set(name, name+"-keep", 80)
	}
	s.reconfigure()
	s.calm()
	s.d = s.start()
	s.checkPromises()

	faults := map[string]func(){
		"destroyed session": s.destroySessions,
		"Consul restart":    func() { s.consul.Kill(); s.consul.Start(); s.consul.AwaitReady() },
		"stall":             func() { s.proxy.Stall(); s.pause(4 * time.Second); s.proxy.Restore() },
		"cut":               func() { s.proxy.Cut(); s.pause(2 * time.Second); s.proxy.Restore() },
		"provider faults":   s.upsetDevice,
		"reload":            func() { s.reconfigure(); s.d.Signal(syscall.SIGHUP) },
		"SIGTERM":           func() { s.restart(s.d.stop) },
		"SIGKILL":           func() { s.restart(func() { tree := s.tree(s.d.Process); s.d.Kill(); s.awaitGone(tree) }) },
	}
	names, counts, begun := slices.Sorted(maps.Keys(faults)), map[string]int{}, time.Now()
	for n := 1; n <= *soakFaults && (*soakTime == 0 || time.Since(begun) < *soakTime); n++ {
		s.churn()
		s.pause(700 * time.Millisecond)
		name := names[s.random.IntN(len(names))]
		counts[name]++
		faults[name]()
		if n%25 == 0 {
			s.checkPromises()
		}
	}
	s.checkPromises()
	t.Logf("faults: %v; %d creates, %d updates and %d deletes reached the device", counts, s.device.Done("create"), s.device.Done("update"), s.device.Done("delete"))
}

func (s *soak) pause(most time.Duration) { time.Sleep(time.Duration(s.random.Int64N(int64(most)))) }

func (s *soak) reconfigure() {
	s.edits++
	parts := []string{`history = 20`, `shutdown_timeout = "40s"`, `retry { max = "2s" }`, `lock { session_ttl = "10s" }`}
	for i, name := range soakTasks {
		parts = append(parts, pool(name, fmt.Sprintf(`description = "edit %d"`, (s.edits+i)/len(soakTasks))))
	}
	s.configure(parts...)
}

func (s *soak) set(service, id string, port int) {
	s.consul.Register(testenv.Instance{Service: service, ID: id, Port: port})
	s.want[id] = fmt.Sprint("10.0.0.1:", port)
}

func (s *soak) churn() {
	for range 1 + s.random.IntN(4) {
		service := soakTasks[s.random.IntN(len(soakTasks))]
		if id := fmt.Sprint(service, "-", s.random.IntN(6)); s.random.IntN(3) == 0 {
			s.consul.Remove(id)
			delete(s.want, id)
		} else {
			s.set(service, id, 1+s.random.IntN(9000))
		}
	}
}

func (s *soak) destroySessions() {
	sessions, _, err := s.consul.Session().List(nil)
	must(s.t, err)
	for _, session := range sessions[:min(len(sessions), 1)] {
		_, err := s.consul.Session().Destroy(session.ID, nil)
		must(s.t, err)
	}
}

// calm leaves the device only a little slow, so that faults find runs in progress.
func (s *soak) calm() {
	s.device.Inject(func(device.Request) device.Fault { return device.Fault{Delay: 30 * time.Millisecond} })
}

func (s *soak) upsetDevice() {
	random, left := rand.New(rand.NewPCG(s.random.Uint64(), 0)), 30
	s.device.Inject(func(r device.Request) device.Fault {
		switch left--; {
		case left < 0 || random.IntN(3) > 0:
			return device.Fault{Delay: 30 * time.Millisecond}
		case r.Op == "wait":
			return device.Fault{Error: stillPending}
		}
		return device.Fault{Error: passingErrors[random.IntN(len(passingErrors))]}
	})
}

func (s *soak) restart(end func()) {
	end()
	s.logs.WriteString(s.d.Output())
	s.d = s.start()
}

func (s *soak) checkPromises() {
	t := s.t
	t.Helper()
	s.calm()

	// It converges; and finished work is in the state, or has been named.
	testenv.Within(t, 4*time.Minute, func() error {
		var pending error
		for name, task := range s.d.statuses() {
			if task.Phase == controller.Idle || task.Error != nil && task.Error.Code == failure.AlreadyExists && task.Phase == controller.Retrying {
				s.clearOrphans(name, task.LastRun)
			}
			if task.Phase != controller.Idle || task.Status != controller.Successful {
				pending = fmt.Errorf("task %s", spell(task))
			}
		}
		if pending != nil {
			return pending
		}
		return differ(s.device.Objects(), s.want)
	})

	// Unknown is not empty.
	for _, call := range s.device.Calls("delete") {
		lacks(t, call.Name, "-keep")
	}
	// One writer.
	equal(t, "overlaps", overlaps(s.device.Calls("create", "wait", "read", "update", "delete")), nil)
	// Every failure explains itself.
	for _, name := range soakTasks {
		for _, run := range s.d.runs(name) {
			if e := run.Error; !run.Success && (e == nil || !slices.Contains(failure.Codes(), e.Code) || e.Message == "" || e.Advice == "" || e.Code.Class() == failure.Unknown) {
				t.Errorf("a failure that does not explain itself: %s", spell(run))
			}
		}
	}
	s.checkBounds()
}

// clearOrphans does what an operator would about an object that a killed create
// left behind, provided that Lockstep has named it.
func (s *soak) clearOrphans(task string, lastRun time.Time) {
	objects, recorded := s.members(), s.state(task)
	if now := s.d.status(task); now.CurrentRun != "" || !now.LastRun.Equal(lastRun) {
		return // a run has moved things meanwhile
	}
	for _, name := range objects {
		if _, known := recorded[name]; known || !strings.HasPrefix(name, task+"-") {
			continue
		}
		named := false
		for line := range strings.Lines(s.logs.String() + s.d.Output()) {
			named = named || strings.Contains(line, name+`\"]`) && (strings.Contains(line, "in doubt") || strings.Contains(line, "was interrupted"))
		}
		if !named {
			s.t.Fatalf("%s is on the device, and neither in the state nor named", name)
		}
		s.t.Logf("removing %s, which was named as in doubt", name)
		s.device.Remove(name)
		s.d.ask(202, "POST", "/v1/tasks/"+task+"/run", "")
	}
}

func (s *soak) checkBounds() {
	var bytes, files int64
	must(s.t, filepath.WalkDir(s.path("sync-tasks"), func(_ string, entry fs.DirEntry, err error) error {
		if err == nil {
			if info, err := entry.Info(); err == nil {
				bytes, files = bytes+info.Size(), files+1
			}
		}
		return nil
	}))
	keys, _, err := s.consul.KV().Keys("", "", nil)
	must(s.t, err)
	var report []string
	for _, bound := range []struct {
		what        string
		value, most float64
	}{
		{"goroutines", s.d.metric("go_goroutines"), 120}, {"descriptors", s.d.metric("process_open_fds"), 80}, {"MB resident", s.d.residentMB(), 100},
		{"MB on disk", float64(bytes) / (1 << 20), 10}, {"files", float64(files), 200}, {"Consul keys", float64(len(keys)), float64(4 * len(soakTasks))},
	} {
		if report = append(report, fmt.Sprintf("%.0f %s", bound.value, bound.what)); bound.value > bound.most {
			s.t.Errorf("%.0f %s, and the bound is %.0f", bound.value, bound.what, bound.most)
		}
	}
	s.t.Log("in step, with", strings.Join(report, ", "))
}
