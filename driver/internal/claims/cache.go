package claims

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/locator"
	"github.com/lockstep-sync/lockstep/driver/internal/ownership"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/driver/workspace"
)

// maxCacheAge is how long a change to a state may go unseen, if it was made behind Lockstep's back.
const maxCacheAge = time.Minute

// Cache knows what the tasks have. A state may take seconds to read, so it is
// kept for a while, as long as its task's ledger shows that no run has come since.
type Cache struct {
	locator *locator.Locator

	mu     sync.Mutex
	states map[string]*cachedState // by task
}

// NewCache returns an empty Cache.
func NewCache(l *locator.Locator) *Cache {
	return &Cache{locator: l, states: map[string]*cachedState{}}
}

type cachedState struct {
	ledgerUpdated time.Time

	reading sync.Mutex
	state   *statefile.State // nil until it has been read
}

// read reads a task's journal, and then its state.
func (h *Cache) read(ctx context.Context, tasks workspace.Tasks, task config.Task) (has ownership.Other, err error) {
	ledger, err := h.locator.ReadLedger(ctx, task)
	if err != nil {
		return has, err
	}
	has = ownership.Other{Rules: task.Adopt, Journal: ledger.Journal}
	kept := &cachedState{}
	owners := []config.Task{task}
	if task.RenamedFrom != ledger.RenamedFrom && task.RenamedFrom != "" { // in the order in which a rename moves the state
		owners = []config.Task{h.locator.Config.BeforeRename(task), task}
	} else if ledger.Journal == nil {
		kept = h.entry(task.Name, ledger.Updated)
	}

	kept.reading.Lock()
	defer kept.reading.Unlock()
	if kept.state == nil {
		current, err := h.firstWithObjects(ctx, tasks, owners)
		if err != nil {
			return has, err
		}
		kept.state = &current
	}
	has.State = *kept.state
	return has, nil
}

func (h *Cache) entry(task string, ledgerUpdated time.Time) *cachedState {
	h.mu.Lock()
	defer h.mu.Unlock()
	if kept := h.states[task]; kept != nil && kept.ledgerUpdated.Equal(ledgerUpdated) {
		return kept
	}
	kept := &cachedState{ledgerUpdated: ledgerUpdated}
	h.states[task] = kept
	time.AfterFunc(maxCacheAge, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.states[task] == kept {
			delete(h.states, task)
		}
	})
	return kept
}

// firstWithObjects reads the states of a task's names. It resolves only task_env, which may hold the backend's credentials or the state's key.
func (h *Cache) firstWithObjects(ctx context.Context, tasks workspace.Tasks, names []config.Task) (current statefile.State, err error) {
	environments := slices.Clone(tasks.ProvidersOf(names[0]))
	for i := range environments {
		environments[i].Args = nil
	}
	environments, release, err := tasks.Resolve(ctx, environments)
	if err != nil {
		return current, err
	}
	defer release()
	for _, task := range names {
		if current, err = h.locator.ReadState(ctx, task, environments); err != nil || len(current.Objects) > 0 {
			break
		}
	}
	return current, err
}
