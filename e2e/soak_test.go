//go:build soak

package e2e

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/internal/testenv"
)

var (
	soakSeed    = flag.Uint64("soak.seed", 0, "the schedule's seed; 0 picks one")
	soakFaults  = flag.Int("soak.faults", 200, "how many faults to inject into each world")
	soakRound   = flag.Int("soak.round", 10, "how many faults follow each other before a world has to settle")
	soakTime    = flag.Duration("soak.time", 0, "stop injecting this long after the start, if it is set")
	soakOnly    = flag.String("soak.only", "", "inject only the faults whose names match this regexp, each as often")
	soakMembers = flag.Int("soak.members", 0, "give every world this many daemons, if it is set")
	soakWorlds  = flag.String("soak.worlds", "single-consul-default,cluster-pg-tuned,once-s3-tuned",
		"the worlds to run side by side, each as single|cluster|once - consul|s3|pg - default|tuned")
)

// TestSoak injects faults into some worlds by a seeded schedule, and judges each by its device and by its gate's word.
func TestSoak(t *testing.T) {
	testenv.Thrift = []string{"GOMAXPROCS=1"} // memory is among the things that it bounds
	seed := *soakSeed
	if seed == 0 {
		seed = rand.Uint64N(1e9) + 1
	}
	names := strings.Split(*soakWorlds, ",")
	injected, begun, cpuBefore := make([]int, len(names)), time.Now(), cpuTime(t)
	t.Cleanup(func() {
		total := 0
		for _, n := range injected {
			total += n
		}
		t.Logf("%d faults in all, at %.1f CPU seconds each", total, (cpuTime(t)-cpuBefore).Seconds()/float64(total))
	})
	for i, name := range names {
		kind, err := parseWorldKind(name, *soakMembers)
		must(t, err)
		t.Run(kind.String(), func(t *testing.T) {
			t.Parallel()
			t.Logf("to repeat the schedule: make soak SOAK='-soak.seed=%d -soak.worlds=%s'", seed+uint64(i), kind)
			w := newWorld(t, kind, seed+uint64(i), soakTasks)
			defer func() { injected[i] = w.report() }()
			w.startDaemons(w.program)
			w.client.start(t, w.daemons)
			w.settle()
			w.injectFaults(begun)
			w.checkBounds()
		})
	}
}

// injectFaults injects at least one, however long the start has taken.
func (w *world) injectFaults(begun time.Time) {
	schedule := w.schedule()
	must(w.t, holds(len(schedule) > 0, "no fault of this world matches %q", *soakOnly))
	for n := 1; n <= *soakFaults && (n == 1 || *soakTime == 0 || time.Since(begun) < *soakTime); n++ {
		w.churn()
		w.deploy()
		w.startJob()
		w.sleepUpTo(500 * time.Millisecond)

		f := pick(w.random, schedule)
		w.note("fault %d: %s", n, f.name)
		w.injected[f.name]++
		if f.cutsCreates {
			w.cutters = append(w.cutters, f.name)
		}
		f.inject(w)

		w.finishJob()
		if w.random.IntN(4) == 0 {
			w.liftRestrictions()
		}
		if n%*soakRound == 0 {
			w.settle()
		}
	}
	w.settle()
}

// schedule has each fault that the world can have, as often as its weight says.
func (w *world) schedule() (schedule []fault) {
	for _, f := range soakFaultTable {
		switch {
		case f.needs != nil && !f.needs(w.worldKind):
		case *soakOnly == "":
			schedule = append(schedule, slices.Repeat([]fault{f}, f.weight)...)
		case regexp.MustCompile(*soakOnly).MatchString(f.name):
			schedule = append(schedule, f)
		}
	}
	return schedule
}

// report logs what the world has been through, and returns the number of faults.
func (w *world) report() (faults int) {
	for _, n := range w.injected {
		faults += n
	}
	w.t.Logf("%d faults: %s", faults, listCounts(w.injected))
	w.t.Logf("%d creates, %d updates and %d deletes reached the device", w.device.Done("create"), w.device.Done("update"), w.device.Done("delete"))
	w.t.Logf("achieved: %s; the gate said yes %d times", listCounts(w.achieved), len(w.client.heard()))
	w.t.Logf("a person was needed for: %s", listCounts(w.persons))
	return faults
}

func listCounts(counts map[string]int) string {
	if len(counts) == 0 {
		return "nothing"
	}
	var items []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		items = append(items, fmt.Sprintf("%s (%d)", name, counts[name]))
	}
	return strings.Join(items, ", ")
}

// cpuTime is that of the test, and of the processes that have ended. It lacks those whose parent was killed first.
func cpuTime(t *testing.T) (total time.Duration) {
	for _, who := range []int{syscall.RUSAGE_SELF, syscall.RUSAGE_CHILDREN} {
		var usage syscall.Rusage
		must(t, syscall.Getrusage(who, &usage))
		total += time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	return total
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }
