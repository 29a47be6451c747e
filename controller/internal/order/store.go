package order

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"

	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/state/store"
)

// This file keeps a Tracker in step with the store.

const (
	// mostReadSingly is the number of records above which one list of all is cheaper.
	mostReadSingly = 8

	// Consul does not say which record has changed, so RefreshAll lists them all. These bound
	// its cost while a large set is starting, and leave room for single changes to be prompt.
	recordsPerSecond, recordsInABurst = 1000, 10_000
)

// Refresh reads the store if it may know better about a task and its neighbours.
func (t *Tracker) Refresh(ctx context.Context, task string) error {
	t.mu.Lock()
	isFirst := t.stored == nil
	var due []string
	if t.isLinked(task) {
		due = slices.DeleteFunc(append(t.links[task].Neighbours(), task), func(name string) bool { return !t.shared && t.progress[name] != nil })
	}
	t.mu.Unlock()
	if !isFirst && len(due) == 0 {
		return nil
	}

	t.storing.Lock()
	defer t.storing.Unlock()
	if t.stored == nil || len(due) > mostReadSingly { // the first of many that start at once lists for all
		_, err := t.readAll(ctx)
		return err
	}
	found, err := t.store.Progress(ctx, due...)
	if err != nil {
		return err
	}
	return t.take(ctx, due, found)
}

// RefreshAll reads what other members have stored. It returns when it may be called again.
func (t *Tracker) RefreshAll(ctx context.Context) error {
	t.storing.Lock()
	count, err := t.readAll(ctx)
	t.storing.Unlock()
	if err != nil {
		return err
	}
	return t.pace.WaitN(ctx, min(count, recordsInABurst))
}

// readAll returns the number of records. It needs storing, as take and note do.
func (t *Tracker) readAll(ctx context.Context) (count int, err error) {
	found, err := t.store.AllProgress(ctx)
	if err != nil {
		return 0, err
	}
	t.mu.Lock()
	tasks := slices.Concat(slices.Collect(maps.Keys(found)), slices.Collect(maps.Keys(t.stored)), slices.Collect(maps.Keys(t.links)))
	t.mu.Unlock()
	return len(found), t.take(ctx, tasks, found)
}

// take decodes only the records that are new. For a task that has none, it keeps what it knows, or else uses the task's memory.
func (t *Tracker) take(ctx context.Context, tasks []string, found map[string]store.StoredProgress) error {
	t.mu.Lock()
	links := t.links
	news := map[string]*state.Progress{}
	for _, task := range tasks {
		if t.isLinked(task) && (found[task] != t.stored[task] || t.progress[task] == nil) {
			news[task] = t.progress[task]
		}
	}
	t.mu.Unlock()

	for task, known := range news {
		if news[task] = cmp.Or(found[task].Decode(), known); news[task] != nil {
			continue
		}
		remembered, err := t.progressFromMemory(ctx, task, links[task].RenamedFrom)
		if err != nil {
			return err
		}
		news[task] = remembered
	}
	t.note(tasks, found, news)
	return nil
}

// note records what the store has for some tasks, and the progress of those of them that have news.
func (t *Tracker) note(tasks []string, stored map[string]store.StoredProgress, news map[string]*state.Progress) {
	var concerned []string
	t.mu.Lock()
	if t.stored == nil {
		t.stored = map[string]store.StoredProgress{}
	}
	for _, task := range tasks {
		t.stored[task] = stored[task]
		if stored[task] == "" {
			delete(t.stored, task)
		}
	}
	for task, p := range news {
		concerned = append(concerned, t.replace(task, p)...)
	}
	t.mu.Unlock()
	t.wake(concerned)
}

// progressFromMemory reads a task's memory, which a rename may not have moved yet. So the former name is asked first.
func (t *Tracker) progressFromMemory(ctx context.Context, task, former string) (*state.Progress, error) {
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

// Publish stores a task's progress through its owner's store, after a Refresh. That of a task
// with no links is dropped, or it would be out of date when the task gets some.
func (t *Tracker) Publish(ctx context.Context, records *store.Store, p *state.Progress) (err error) {
	t.mu.Lock()
	linked, isStored, known := t.isLinked(p.Task), t.stored[p.Task] != "", t.progress[p.Task]
	t.mu.Unlock()
	if linked == isStored && (!linked || reflect.DeepEqual(p, known)) {
		return nil
	}
	t.storing.Lock()
	defer t.storing.Unlock()
	var stored store.StoredProgress
	if linked {
		stored, err = records.SaveProgress(ctx, p)
	} else {
		err = records.DropProgress(ctx, p.Task)
	}
	if err == nil {
		t.note([]string{p.Task}, map[string]store.StoredProgress{p.Task: stored}, map[string]*state.Progress{p.Task: p})
	}
	return err
}
