package controller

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

// dependencyProgress is where the tasks that depends_on links show each other their progress.
type dependencyProgress struct {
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

// link takes up the tasks' present links.
func (b *dependencyProgress) link(links map[string]taskset.Links) {
	b.mu.Lock()
	was := b.links
	b.links = links
	maps.DeleteFunc(b.progress, func(task string, _ *state.Progress) bool { return !b.isLinked(task) })
	for task := range links {
		b.unread = b.unread || b.progress[task] == nil
	}
	b.mu.Unlock()
	b.wake(slices.AppendSeq(slices.Collect(maps.Keys(was)), maps.Keys(links)))
}

func (b *dependencyProgress) isLinked(task string) bool {
	_, linked := b.links[task]
	return linked
}

// view returns a task's links, and the progress of it and of the tasks at their ends, as far as that is known.
func (b *dependencyProgress) view(task string) (taskset.Links, map[string]state.Progress) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.isLinked(task) {
		return taskset.Links{}, nil
	}
	progress := map[string]state.Progress{}
	for _, name := range append(b.neighbours(task), task) {
		if p := b.progress[name]; p != nil {
			progress[name] = *p
		}
	}
	return b.links[task], progress
}

func (b *dependencyProgress) neighbours(task string) []string {
	names := slices.Clone(b.links[task].Before)
	for _, dependency := range b.links[task].After {
		names = append(names, dependency.Name)
	}
	return names
}

// freshen reads the store if it may know better about a task and its neighbours.
func (b *dependencyProgress) freshen(ctx context.Context, task string) error {
	b.mu.Lock()
	due := b.stored == nil || b.isLinked(task) && (b.shared || b.unread)
	b.mu.Unlock()
	if !due {
		return nil
	}
	return b.read(ctx)
}

// read goes by its memory for a task that has not run since it was linked.
func (b *dependencyProgress) read(ctx context.Context) error {
	b.storing.Lock()
	defer b.storing.Unlock()
	found, err := b.store.AllProgress(ctx)
	if err != nil {
		return err
	}
	stored := map[string]bool{}
	for task := range found {
		stored[task] = true
	}
	b.mu.Lock()
	links, known := b.links, maps.Clone(b.progress)
	b.mu.Unlock()
	for task := range links {
		if found[task] = cmp.Or(found[task], known[task]); found[task] == nil {
			if found[task], err = b.remembered(ctx, task, links[task].Former); err != nil {
				return err
			}
		}
	}
	b.take(found, func() {
		b.stored, b.unread = stored, false
		for task := range b.links {
			b.unread = b.unread || found[task] == nil
		}
	})
	return nil
}

// remembered goes by a task's memory, which a rename may not have moved yet. So the former name is asked first.
func (b *dependencyProgress) remembered(ctx context.Context, task, former string) (*state.Progress, error) {
	progress := &state.Progress{Task: task}
	for _, name := range slices.DeleteFunc([]string{former, task}, func(name string) bool { return name == "" }) {
		memory, err := b.store.Memory(ctx, name)
		if err != nil && !errors.Is(err, store.ErrDamaged) {
			return nil, err
		}
		if data := memory.Applied.Data(); data != nil {
			progress = roster.ProgressOf(task, data, memory.Basis)
		}
	}
	return progress, nil
}

// take wakes the neighbours of each task whose progress is new. It calls also with mu held.
func (b *dependencyProgress) take(progress map[string]*state.Progress, also func()) {
	var concerned []string
	b.mu.Lock()
	for task, p := range progress {
		if b.isLinked(task) && !reflect.DeepEqual(p, b.progress[task]) {
			b.progress[task], concerned = p, append(concerned, b.neighbours(task)...)
		}
	}
	also()
	b.mu.Unlock()
	b.wake(concerned)
}

// show stores a task's progress through its owner's store. That of a task with no links
// is dropped, or it would be out of date when the task gets some.
func (b *dependencyProgress) show(ctx context.Context, store *store.Store, p *state.Progress) (err error) {
	b.mu.Lock()
	linked, stored, same := b.isLinked(p.Task), b.stored[p.Task], reflect.DeepEqual(p, b.progress[p.Task])
	b.mu.Unlock()
	if linked == stored && (same || !linked) {
		return nil
	}
	b.storing.Lock()
	defer b.storing.Unlock()
	if linked {
		err = store.SaveProgress(ctx, p)
	} else {
		err = store.DropProgress(ctx, p.Task)
	}
	if err == nil {
		b.take(map[string]*state.Progress{p.Task: p}, func() {
			if b.stored != nil {
				b.stored[p.Task] = linked
			}
		})
	}
	return err
}
