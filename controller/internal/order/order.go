// Package order keeps track of how far each task that depends_on links has got: what its
// device has, and what it is about to do. What follows from that is for package roster to say.
package order

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"sync"

	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/controller/internal/taskset"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/state/store"
)

// Tracker is where the tasks that depends_on links show each other their progress.
type Tracker struct {
	store  *store.Store
	shared bool // other members write to the store
	wake   func(tasks []string)

	storing sync.Mutex // keeps an older read from overwriting a newer write

	mu       sync.Mutex
	links    map[string]taskset.Links
	progress map[string]*state.Progress // these never change: new ones replace them
	stored   map[string]bool            // nil before the first read
	unread   bool                       // a task has been linked since the last one
}

// NewTracker returns one that knows of no links yet. It wakes the tasks for which it has news.
func NewTracker(records *store.Store, shared bool, wake func(tasks []string)) *Tracker {
	return &Tracker{store: records, shared: shared, wake: wake, progress: map[string]*state.Progress{}}
}

// Link takes up the tasks' present links.
func (t *Tracker) Link(links map[string]taskset.Links) {
	t.mu.Lock()
	was := t.links
	t.links = links
	maps.DeleteFunc(t.progress, func(task string, _ *state.Progress) bool { return !t.isLinked(task) })
	for task := range links {
		t.unread = t.unread || t.progress[task] == nil
	}
	t.mu.Unlock()
	t.wake(slices.AppendSeq(slices.Collect(maps.Keys(was)), maps.Keys(links)))
}

func (t *Tracker) isLinked(task string) bool {
	_, linked := t.links[task]
	return linked
}

// View returns a task's links, and the progress of it and of the tasks at their ends, as far as that is known.
func (t *Tracker) View(task string) (taskset.Links, map[string]state.Progress) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.isLinked(task) {
		return taskset.Links{}, nil
	}
	progress := map[string]state.Progress{}
	for _, name := range append(t.neighbours(task), task) {
		if p := t.progress[name]; p != nil {
			progress[name] = *p
		}
	}
	return t.links[task], progress
}

func (t *Tracker) neighbours(task string) []string {
	names := slices.Clone(t.links[task].Before)
	for _, dependency := range t.links[task].After {
		names = append(names, dependency.Name)
	}
	return names
}

// Freshen reads the store if it may know better about a task and its neighbours.
func (t *Tracker) Freshen(ctx context.Context, task string) error {
	t.mu.Lock()
	due := t.stored == nil || t.isLinked(task) && (t.shared || t.unread)
	t.mu.Unlock()
	if !due {
		return nil
	}
	return t.Read(ctx)
}

// Read takes up what the store has. For a task that has not run since it was linked, it goes by the task's memory.
func (t *Tracker) Read(ctx context.Context) error {
	t.storing.Lock()
	defer t.storing.Unlock()
	found, err := t.store.AllProgress(ctx)
	if err != nil {
		return err
	}
	stored := map[string]bool{}
	for task := range found {
		stored[task] = true
	}
	t.mu.Lock()
	links, known := t.links, maps.Clone(t.progress)
	t.mu.Unlock()
	for task := range links {
		if found[task] = cmp.Or(found[task], known[task]); found[task] == nil {
			if found[task], err = t.remembered(ctx, task, links[task].Former); err != nil {
				return err
			}
		}
	}
	t.take(found, func() {
		t.stored, t.unread = stored, false
		for task := range t.links {
			t.unread = t.unread || found[task] == nil
		}
	})
	return nil
}

// remembered goes by a task's memory, which a rename may not have moved yet. So the former name is asked first.
func (t *Tracker) remembered(ctx context.Context, task, former string) (*state.Progress, error) {
	progress := &state.Progress{Task: task}
	for _, name := range slices.DeleteFunc([]string{former, task}, func(name string) bool { return name == "" }) {
		memory, err := t.store.Memory(ctx, name)
		if err != nil && !errors.Is(err, store.ErrDamaged) {
			return nil, err
		}
		if memory.Applied.Data() != nil || len(memory.Device.Touched) > 0 {
			progress = roster.ProgressOf(task, memory)
		}
	}
	return progress, nil
}

// take wakes the neighbours of each task whose progress is new. It calls also with mu held.
func (t *Tracker) take(progress map[string]*state.Progress, also func()) {
	var concerned []string
	t.mu.Lock()
	for task, p := range progress {
		if t.isLinked(task) && !reflect.DeepEqual(p, t.progress[task]) {
			t.progress[task], concerned = p, append(concerned, t.neighbours(task)...)
		}
	}
	also()
	t.mu.Unlock()
	t.wake(concerned)
}

// Show stores a task's progress through its owner's store. That of a task with no links
// is dropped, or it would be out of date when the task gets some.
func (t *Tracker) Show(ctx context.Context, store *store.Store, p *state.Progress) (err error) {
	t.mu.Lock()
	linked, stored, same := t.isLinked(p.Task), t.stored[p.Task], reflect.DeepEqual(p, t.progress[p.Task])
	t.mu.Unlock()
	if linked == stored && (same || !linked) {
		return nil
	}
	t.storing.Lock()
	defer t.storing.Unlock()
	if linked {
		err = store.SaveProgress(ctx, p)
	} else {
		err = store.DropProgress(ctx, p.Task)
	}
	if err == nil {
		t.take(map[string]*state.Progress{p.Task: p}, func() {
			if t.stored != nil {
				t.stored[p.Task] = linked
			}
		})
	}
	return err
}
