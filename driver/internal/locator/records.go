package locator

import (
	"context"
	"path"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/backend"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/internal/lease"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/state/store"
)

// This file says where a task's lock and records are. All of those places are a stored format.

// LedgersFolder has, in Lockstep's own Consul, a folder for each state.
func (l *Locator) LedgersFolder() string { return l.Config.Consul.OwnPath() + "/states/" }

// LockBase returns the key under which a task's lock is kept, and whether that
// is Terraform's own lock. For any other backend, Terraform locks the state and
// this lock only keeps Lockstep's runs, and their journals, apart.
func (l *Locator) LockBase(task config.Task, settings config.Backend) (scope lease.Scope, base string, ofState bool) {
	if settings.Consul != nil && settings.Consul.Lock {
		return l.States, backend.ConsulKey(settings.Consul, task.Name), true
	}
	return l.Own, l.LedgerBase(task, settings), false
}

// LedgerBase is the folder of a task's ledger, with no slash at its end.
func (l *Locator) LedgerBase(task config.Task, settings config.Backend) string {
	return path.Join(l.LedgersFolder(), task.Name+"."+backend.Location(settings, task.WorkingDir))
}

// LedgerStore returns the store of a task's ledger. fence may be nil.
func (l *Locator) LedgerStore(task config.Task, dir workdir.Dir, fence *lease.Lock) store.LedgerStore {
	file := dir.LedgerFile(backend.Location(dir.Backend(), task.WorkingDir))
	return store.NewLedgerStore(kv.InConsul(l.Own, l.LedgerBase(task, dir.Backend())+"/").Fenced(fence), file)
}

// ReadLedger reads a task's ledger without its lock.
func (l *Locator) ReadLedger(ctx context.Context, task config.Task) (state.Ledger, error) {
	dir, err := l.Dir(ctx, task)
	if err != nil {
		return state.Ledger{}, err
	}
	return l.LedgerStore(task, dir, nil).Load(ctx)
}

// MemoryPlace is where hosts leave a task's memory for each other. It is nil for a state that stays on its host.
func (l *Locator) MemoryPlace(task config.Task, settings config.Backend) kv.Store {
	switch {
	case settings.Type == "local":
		return nil
	case settings.Consul != nil:
		return kv.InConsul(l.States, backend.ConsulKey(settings.Consul, task.Name)+"/.memory/")
	}
	return kv.InConsul(l.Own, l.LedgerBase(task, settings)+"/memory/")
}
