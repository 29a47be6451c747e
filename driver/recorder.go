package driver

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-sync/lockstep/driver/internal/object"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
)

// recorder gathers the steps of an apply, and keeps the latest of each action on
// each resource.
type recorder struct {
	mask       func(string) string
	before     statefile.State
	deposed    map[string][]string  // in that state
	changed    chan struct{}        // woken by each step
	destroying func([]state.Change) // as in LockOptions

	mu              sync.Mutex
	latest          []state.JournalEntry
	index           map[state.Change]int // into latest
	provisioning    map[string]bool      // the addresses at which a create's provisioner began
	firstChange     time.Time
	creating, raced bool // a create has begun, and a destroy has ended since
}

func newRecorder(mask func(string) string, before statefile.State) *recorder {
	return &recorder{mask: mask, before: before, deposed: before.Deposed(), changed: make(chan struct{}, 1), index: map[state.Change]int{}, provisioning: map[string]bool{}}
}

// record notes one step. A replacement is kept as a delete and a create.
func (r *recorder) record(step state.JournalEntry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if step.Step != state.StepPlanned && r.firstChange.IsZero() {
		r.announceDestroys()
	}
	switch {
	case step.Step == state.StepProvisioning:
		i, known := r.index[state.Change{Address: step.Address, Action: state.Create}]
		if !known || r.latest[i].Step == state.StepPlanned || r.latest[i].Step == state.StepDone {
			return // it belongs to a destroy
		}
		r.provisioning[step.Address] = true
		r.set(state.Create, step)
	case step.Action == state.Replace:
		r.set(state.Delete, step)
		r.set(state.Create, step)
	case step.Action == state.Create || step.Action == state.Update || step.Action == state.Delete:
		r.set(step.Action, step)
	}
}

// announceDestroys tells LockOptions.Destroying of the planned deletes and replacements.
func (r *recorder) announceDestroys() {
	var changes []state.Change
	for _, entry := range r.latest {
		if entry.Action != state.Delete {
			continue
		}
		change := state.Change{Address: entry.Address, Action: state.Delete}
		if _, comesBack := r.index[state.Change{Address: entry.Address, Action: state.Create}]; comesBack {
			change.Action = state.Replace
		}
		changes = append(changes, change)
	}
	if len(changes) > 0 && r.destroying != nil {
		r.destroying(changes)
	}
}

func (r *recorder) set(action state.Action, step state.JournalEntry) {
	key := state.Change{Address: step.Address, Action: action}
	i, known := r.index[key]
	if !known {
		i = len(r.latest)
		r.index[key] = i
		r.latest = append(r.latest, state.JournalEntry{Address: step.Address, Action: action})
	}
	entry := &r.latest[i]
	if step.Step == state.StepStarted && action == state.Create && entry.Step != "" && entry.Step != state.StepPlanned {
		return // it was one of several that a call could be for, and has got further since
	}
	entry.Step, entry.ID = step.Step, cmp.Or(r.mask(step.ID), entry.ID)
	entry.Triggered = entry.Triggered || step.Triggered
	if action == state.Delete && len(r.deposed[step.Address]) > 0 {
		entry.ID = "" // it may be that of either generation
	}
	if former, exists := r.before.Objects[step.Address]; exists && step.Step == state.StepStarted && action == state.Create {
		entry.Former = r.mask(object.FromJSON(former.Attributes).Label())
	}
	if step.Step != state.StepPlanned && r.firstChange.IsZero() {
		r.firstChange = time.Now()
	}
	r.creating = r.creating || action == state.Create && step.Step != state.StepPlanned
	r.raced = r.raced || r.creating && action == state.Delete && step.Step == state.StepDone
	wait.Wake(r.changed)
}

// sinceFirstChange returns the time since the first change began, or zero if none has.
func (r *recorder) sinceFirstChange() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.firstChange.IsZero() {
		return 0
	}
	return time.Since(r.firstChange)
}

// entries returns a copy of all so far.
func (r *recorder) entries() []state.JournalEntry {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.latest)
}
