package simulation

import (
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/state"
)

const (
	eventsPerTask = 25
	// patience is how long the tasks may take to converge. It covers a freeze, and
	// retry.max, a drift interval, a drain and a wait for lost instances for each task of a chain.
	patience = 45 * time.Minute
)

var epoch = time.Date(2030, time.January, 7, 0, 0, 0, 0, time.UTC)

// world is all that one seed simulates.
type world struct {
	random  *rand.Rand
	now     time.Time
	agenda  []appointment // sorted by time
	lastID  int
	trace   *strings.Builder // nil unless the steps are to be printed
	bug     bug
	verdict error // the first invariant that broke

	consul  consul
	tasks   []*task // each after those that it depends on
	members []string
	owners  []*owner // also those that are still letting go of a task
	pauses  []state.Pause
	freeze  *freeze
	news    int // counts the changes to what constraints are made from

	once      bool              // there is no daemon, and -once is run again and again
	moves     bool              // instances may change their address or their ID
	faultRate int               // one step in so many fails; 0 for none
	calm      bool              // the faults have stopped
	calmSince machine.RequestID // the last that was made before
}

// task is what outlasts a task's owners.
type task struct {
	*world
	name     string
	settings config.Task
	watches  idSet
	after    []*task // that it depends on
	judge    judge
	infra    infrastructure
	reading  *reading // of Consul as it is; nil until somebody asks
	outdated *reading // that the watches still show, after an older snapshot was restored

	providerDies bool      // in the next apply that has changes left
	providerDown time.Time // until when it does not start again

	// The store.
	definition *roster.Definition // nil if it is deleted
	slipped    bool               // the latest deletion was only from the files
	memory     state.Memory
	runs       []state.Run
	progress   *state.Progress
	runners    runners

	assigned  string
	claimant  *owner    // nil while nobody has the claim
	claimable time.Time // when the lock-delay of a lost claim ends
}

type appointment struct {
	at   time.Time
	keep func()
}

func (w *world) run() (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v\n%s", p, debug.Stack())
		}
		for _, o := range w.owners {
			o.abandonJob()
		}
	}()
	for _, t := range w.tasks {
		t.note("%s", describeSettings(t))
		t.define(true)
	}
	for range eventsPerTask * (len(w.tasks) + 1) / 2 {
		w.pass(w.upTo(pick(w, 100*time.Millisecond, 2*time.Second, 5*time.Second, 30*time.Second)))
		if w.verdict != nil {
			return w.verdict
		}
		w.disturb()
	}

	w.stopFaults()
	for deadline := w.now.Add(patience); w.verdict == nil; w.pass(10 * time.Second) {
		behind := slices.IndexFunc(w.tasks, func(t *task) bool { return !t.judge.converged() })
		if behind < 0 {
			break
		}
		if w.now.After(deadline) {
			t := w.tasks[behind]
			t.judge.complain("the task has not converged: Consul has %s, and the device %s", t.read().visible, t.infra.device)
		}
		for _, t := range w.tasks {
			t.operate()
		}
	}
	return w.verdict
}

// pass lets time go by.
func (w *world) pass(span time.Duration) {
	end := w.now.Add(span)
	for w.verdict == nil {
		at, ticking := end, (*owner)(nil)
		for _, o := range w.owners {
			if deadline := o.machine.Deadline(); !deadline.IsZero() && deadline.Before(at) {
				at, ticking = deadline, o
			}
		}
		switch {
		case len(w.agenda) > 0 && !w.agenda[0].at.After(at):
			next := w.agenda[0]
			w.now, w.agenda = next.at, slices.Delete(w.agenda, 0, 1)
			next.keep()
		case ticking != nil:
			w.now = at
			ticking.look()
		default:
			w.now = end
			return
		}
	}
}

func (w *world) later(pause time.Duration, keep func()) {
	at := w.now.Add(pause)
	i := slices.IndexFunc(w.agenda, func(a appointment) bool { return a.at.After(at) })
	if i < 0 {
		i = len(w.agenda)
	}
	w.agenda = slices.Insert(w.agenda, i, appointment{at, keep})
}

// wake tells the owners of a change, a little later than an attempt may find it.
func (w *world) wake() {
	w.news++
	for _, o := range w.owners {
		o.wake()
	}
}

func pick[T any](w *world, choices ...T) T { return choices[w.random.IntN(len(choices))] }

func (w *world) oneIn(n int) bool { return w.random.IntN(n) == 0 }

func (w *world) upTo(limit time.Duration) time.Duration {
	return time.Duration(w.random.Int64N(int64(limit)))
}

func (w *world) nextID() int {
	w.lastID++
	return w.lastID
}

func (t *task) note(format string, args ...any) {
	if t.trace != nil {
		fmt.Fprintf(t.trace, "%9.3f %-4s %s\n", t.now.Sub(epoch).Seconds(), t.name, fmt.Sprintf(format, args...))
	}
}

// view is the task's status; the zero one if no member has it.
func (t *task) view() machine.View {
	if t.claimant == nil {
		return machine.View{}
	}
	return t.claimant.view
}

// dependents are the tasks that exist, and depend on this one.
func (t *task) dependents() (dependents []*task) {
	for _, other := range t.tasks {
		if other.definition != nil && slices.Contains(other.after, t) {
			dependents = append(dependents, other)
		}
	}
	return dependents
}

// isNeeded reports whether the configuration would be invalid without the task.
func (t *task) isNeeded() bool {
	return slices.ContainsFunc(t.tasks, func(other *task) bool { return slices.Contains(other.after, t) })
}
