package simulation

import (
	"flag"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/internal/notify"
	"github.com/lockstep-sync/lockstep/state"
)

var (
	schedules = flag.Uint64("sim.schedules", 2000, "how many seeds to run")
	firstSeed = flag.Uint64("sim.first", 1, "the first of them")
	replay    = flag.Uint64("sim.seed", 0, "run only this seed, and print every step")
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(1000) // since next to nothing is kept
	m.Run()
}

func TestSimulation(t *testing.T) {
	freezes := loadFreezes(t)
	if *replay != 0 {
		w := newWorld(*replay, freezes)
		w.trace = &strings.Builder{}
		err := w.run()
		t.Log("\n" + w.trace.String())
		if err != nil {
			t.Fatal(err)
		}
		return
	}

	const mostReported = 10
	var taken, failed atomic.Uint64
	var workers sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for n := taken.Add(1); n <= *schedules && failed.Load() < mostReported; n = taken.Add(1) {
				seed := *firstSeed + n - 1
				if err := newWorld(seed, freezes).run(); err != nil {
					failed.Add(1)
					t.Errorf("%v\nReplay it with: go test ./controller/internal/simulation -run 'TestSimulation$' -v -sim.seed=%d", err, seed)
				}
			}
		})
	}
	workers.Wait()
}

func TestASeedReplaysExactly(t *testing.T) {
	freezes := loadFreezes(t)
	for seed := range uint64(20) {
		var traces [2]strings.Builder
		for i := range traces {
			w := newWorld(seed+1, freezes)
			w.trace = &traces[i]
			if err := w.run(); err != nil {
				t.Fatal(err)
			}
		}
		if traces[0].Len() == 0 || traces[0].String() != traces[1].String() {
			t.Fatalf("the traces of seed %d differ:\n%s\n%s", seed+1, &traces[0], &traces[1])
		}
	}
}

// A bug changes what a machine does, as its code once did. Any part may be left out.
type bug struct {
	effects func(o *owner, before machine.View, effects []machine.Effect) []machine.Effect
	pause   func(o *owner) time.Duration // is added to each pause after a failure

	missesJobs bool
}

// inOrders is a bug in what each attempt is told.
func inOrders(change func(*owner, *machine.Start)) bug {
	return bug{effects: func(o *owner, _ machine.View, effects []machine.Effect) []machine.Effect {
		for i, effect := range effects {
			if start, starts := effect.(machine.Start); starts {
				change(o, &start)
				effects[i] = start
			}
		}
		return effects
	}}
}

func rechecksCountAsFailures() bug {
	rechecks := map[*owner]int{}
	counting := inOrders(func(o *owner, _ *machine.Start) {
		if o.machine.State() == machine.Rechecking {
			rechecks[o]++
		}
	})
	counting.pause = func(o *owner) time.Duration { return time.Duration(rechecks[o]) * time.Second }
	return counting
}

func onlyARunForAChangeWaitsOutABlip() bug {
	return inOrders(func(o *owner, start *machine.Start) {
		if run := o.machine.View().Current; run != nil && run.Trigger.Kind != state.TriggerChange {
			start.Params.Roster.Unbuffered = true
		}
	})
}

func onlyTheFirstHoldIsAnnounced() bug {
	return bug{effects: func(_ *owner, before machine.View, effects []machine.Effect) []machine.Effect {
		return slices.DeleteFunc(effects, func(e machine.Effect) bool { return announces(e, notify.Held) && before.Hold != nil })
	}}
}

func onlyTheLatestApprovalCounts() bug {
	return inOrders(func(_ *owner, start *machine.Start) {
		approvals := start.Params.Approvals
		start.Params.Approvals = approvals[max(len(approvals)-1, 0):]
	})
}

func approvalsNeverEnd() bug {
	given := map[*task][]state.Approval{}
	return inOrders(func(o *owner, start *machine.Start) {
		if len(start.Params.Approvals) > 0 {
			given[o.task] = start.Params.Approvals
		}
		start.Params.Approvals = given[o.task]
	})
}

func anAttemptForgetsEarlierTouches() bug {
	return inOrders(func(_ *owner, start *machine.Start) { start.Params.Memory.Device.Touched = nil })
}

func aDaemonMissesJobs() bug { return bug{missesJobs: true} }

func TestTheSimulationFindsKnownBugs(t *testing.T) {
	freezes := loadFreezes(t)
	for complaint, known := range map[string]func() bug{
		"waits too long":            rechecksCountAsFailures,
		"had been missing for only": onlyARunForAChangeWaitsOutABlip,
		"was not announced":         onlyTheFirstHoldIsAnnounced,
		"is asked again":            onlyTheLatestApprovalCounts,
		"on an approval that was":   approvalsNeverEnd,
		"is said to be":             anAttemptForgetsEarlierTouches,
		"the status is green":       aDaemonMissesJobs,
	} {
		t.Run(complaint, func(t *testing.T) {
			for seed := uint64(1); seed <= 2000; seed++ {
				w := newWorld(seed, freezes)
				w.bug = known()
				if err := w.run(); err != nil && strings.Contains(err.Error(), complaint) {
					return
				}
			}
			t.Error("no seed brought that complaint")
		})
	}
}
