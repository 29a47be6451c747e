// Package order keeps track of how far each task that depends_on links has got: what its
// device has, and what it is about to do. What follows from that is for package roster to say.
//
// A thousand tasks may depend on one. So news wakes only the tasks that it concerns, and
// a task reads only its neighbours' progress; store.go has that.
package order

import (
	"maps"
	"slices"
	"sync"

	"golang.org/x/time/rate"

	"github.com/lockstep-sync/lockstep/controller/internal/taskset"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/state/store"
)

// Tracker is where the tasks that depends_on links show each other their progress.
type Tracker struct {
	store  *store.Store
	shared bool // other members write to the store
	wake   func(tasks []string)
	pace   *rate.Limiter // of RefreshAll, in records

	storing sync.Mutex // keeps an older read from overwriting a newer write

	mu       sync.Mutex
	links    map[string]taskset.Links
	progress map[string]*state.Progress      // these never change: new ones replace them
	stored   map[string]store.StoredProgress // nil before the first read
	awaited  map[string][]string             // as given to WakeOn
}

// NewTracker returns a Tracker that knows of no links yet. It wakes the tasks for which it has news.
func NewTracker(records *store.Store, shared bool, wake func(tasks []string)) *Tracker {
	return &Tracker{
		store: records, shared: shared, wake: wake, pace: rate.NewLimiter(recordsPerSecond, recordsInABurst),
		progress: map[string]*state.Progress{}, awaited: map[string][]string{},
	}
}

// SetLinks replaces the tasks' links, and wakes the tasks whose links have changed.
func (t *Tracker) SetLinks(links map[string]taskset.Links) {
	t.mu.Lock()
	was := t.links
	t.links = links
	maps.DeleteFunc(t.progress, func(task string, _ *state.Progress) bool { return !t.isLinked(task) })
	t.mu.Unlock()

	all := slices.AppendSeq(slices.Collect(maps.Keys(was)), maps.Keys(links))
	t.wake(slices.DeleteFunc(all, func(task string) bool {
		return slices.Equal(was[task].Dependencies, links[task].Dependencies) && slices.Equal(was[task].Dependents, links[task].Dependents)
	}))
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
	for _, name := range append(t.links[task].Neighbours(), task) {
		if p := t.progress[name]; p != nil {
			progress[name] = *p
		}
	}
	return t.links[task], progress
}

// WakeOn has a task woken by news of the instances with some keys, and of no others. It is
// woken at once if the keys are new, since news of them may have come after its last View.
func (t *Tracker) WakeOn(task string, keys []string) {
	t.mu.Lock()
	isNew := len(keys) > 0 && t.isLinked(task) && !slices.Equal(keys, t.awaited[task])
	t.awaited[task] = keys
	if len(keys) == 0 {
		delete(t.awaited, task)
	}
	t.mu.Unlock()
	if isNew {
		t.wake([]string{task})
	}
}

// NoteWatched wakes the dependents that it concerns, when a task watches other instances than before. nil means unknown ones.
func (t *Tracker) NoteWatched(task string, was, now map[string]bool) {
	t.mu.Lock()
	concerned := t.awaiting(t.links[task].Dependents, func(key string) bool { return (was == nil || was[key]) != (now == nil || now[key]) })
	t.mu.Unlock()
	t.wake(concerned)
}

// awaiting returns those of some tasks that await an instance of which there is news.
func (t *Tracker) awaiting(tasks []string, hasNews func(key string) bool) (concerned []string) {
	for _, task := range tasks {
		if slices.ContainsFunc(t.awaited[task], hasNews) {
			concerned = append(concerned, task)
		}
	}
	return concerned
}

// replace sets a task's progress, and returns the tasks to wake. It needs mu.
func (t *Tracker) replace(task string, now *state.Progress) (concerned []string) {
	was := t.progress[task]
	if !t.isLinked(task) || now == was {
		return nil
	}
	t.progress[task] = now
	if was == nil {
		was = &state.Progress{}
	}
	if was.Ready != now.Ready || was.Outputs != now.Outputs || was.Unsettled && !now.Unsettled {
		concerned = slices.Clone(t.links[task].Dependents)
	}
	return append(concerned, t.awaiting(t.links[task].Neighbours(), func(key string) bool {
		had, wasThere := was.Instances[key]
		has, isThere := now.Instances[key]
		return had != has || wasThere != isThere || slices.Contains(was.Evicts, key) != slices.Contains(now.Evicts, key)
	})...)
}
