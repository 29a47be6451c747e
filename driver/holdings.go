package driver

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/ownership"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/state"
)

// holdingsAge is how long a change to a state may go unseen, if it was made behind Lockstep's back.
const holdingsAge = time.Minute

// holdings knows what the tasks have. A state may take seconds to read, so it is
// kept for a while, as long as its task's ledger shows that no run has come since.
type holdings struct {
	mu     sync.Mutex
	states map[string]*heldState // by task
}

type heldState struct {
	ledgerUpdated time.Time

	reading sync.Mutex
	state   *statefile.State // nil until it has been read
}

// of reads a task's journal, and then its state.
func (h *holdings) of(ctx context.Context, d *Driver, tasks workspace.Tasks, task config.Task) (has ownership.Other, err error) {
	ledger, err := d.ledgerOf(ctx, task)
	if err != nil {
		return has, err
	}
	has = ownership.Other{Rules: task.Adopt, Journal: ledger.Journal}
	kept := &heldState{}
	owners := []config.Task{task}
	if task.RenamedFrom != ledger.RenamedFrom && task.RenamedFrom != "" { // in the order in which a rename moves the state
		owners = []config.Task{d.cfg.BeforeRename(task), task}
	} else if ledger.Journal == nil {
		kept = h.entry(task.Name, ledger.Updated)
	}

	kept.reading.Lock()
	defer kept.reading.Unlock()
	if kept.state == nil {
		current, err := d.firstWithObjects(ctx, tasks, owners)
		if err != nil {
			return has, err
		}
		kept.state = &current
	}
	has.State = *kept.state
	return has, nil
}

func (h *holdings) entry(task string, ledgerUpdated time.Time) *heldState {
	h.mu.Lock()
	defer h.mu.Unlock()
	if kept := h.states[task]; kept != nil && kept.ledgerUpdated.Equal(ledgerUpdated) {
		return kept
	}
	if h.states == nil {
		h.states = map[string]*heldState{}
	}
	kept := &heldState{ledgerUpdated: ledgerUpdated}
	h.states[task] = kept
	time.AfterFunc(holdingsAge, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.states[task] == kept {
			delete(h.states, task)
		}
	})
	return kept
}

func (d *Driver) ledgerOf(ctx context.Context, task config.Task) (state.Ledger, error) {
	dir, err := d.dirOf(ctx, task)
	if err != nil {
		return state.Ledger{}, err
	}
	return d.ledgerStore(task, dir, nil).Load(ctx)
}

// firstWithObjects reads the states of a task's names. It resolves only task_env, which may hold the backend's credentials or the state's key.
func (d *Driver) firstWithObjects(ctx context.Context, tasks workspace.Tasks, names []config.Task) (current statefile.State, err error) {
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
		if current, err = d.readState(ctx, task, environments); err != nil || len(current.Objects) > 0 {
			break
		}
	}
	return current, err
}
