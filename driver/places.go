package driver

import (
	"path"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/backend"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/internal/lease"
	"github.com/lockstep-sync/lockstep/state/store"
)

// This file says where a task's lock and ledger are.

// LockBase returns the key under which a task's lock is kept, and whether that
// is Terraform's own lock. For any other backend, Terraform locks the state and
// this lock only keeps Lockstep's runs, and their journals, apart.
func (d *Driver) LockBase(task config.Task) (scope lease.Scope, base string, ofState bool) {
	return d.lockBase(task, d.cfg.Driver.Backend)
}

func (d *Driver) lockBase(task config.Task, settings config.Backend) (scope lease.Scope, base string, ofState bool) {
	if settings.Consul != nil && settings.Consul.Lock {
		return d.states, backend.ConsulKey(settings.Consul, task.Name), true
	}
	return d.own, d.ledgerBase(task, settings), false
}

func (d *Driver) ledgerBase(task config.Task, settings config.Backend) string {
	return path.Join(d.cfg.Consul.OwnPath(), "states", task.Name+"."+backend.Location(settings, task.WorkingDir))
}

func (d *Driver) ledgerStore(task config.Task, dir workdir.Dir, fence *lease.Lock) store.LedgerStore {
	file := dir.LedgerFile(backend.Location(dir.Backend(), task.WorkingDir))
	return store.NewLedgerStore(kv.InConsul(d.own, d.ledgerBase(task, dir.Backend())+"/").Fenced(fence), file)
}

func (d *Driver) warnOfLocalLedger(why error) {
	d.localLedger.Do(func() {
		d.log.Warn("the token may not keep journals in Consul, so they are kept in each task's folder and are lost with it",
			"error", why, "advice", failure.From(why, failure.ACLDenied).Advice)
	})
}
