package daemon

import (
	"context"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/driver"
	"github.com/lockstep-sync/lockstep/internal/cluster"
	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/internal/lease"
	"github.com/lockstep-sync/lockstep/state/store"
)

// chooseStore returns the tasks' records, for every command alike: the cluster's if there
// is one, or else the working folder's. With no member, it writes nothing to Consul.
func (a *App) chooseStore(ctx context.Context, folder *store.Store, terraform *driver.Driver, member *cluster.Member) (*store.Store, error) {
	ha := a.cfg.HighAvailability
	if ha == nil {
		return folder, nil
	}
	chosen, err := folder.InCluster(ctx, store.Cluster{
		Consul: kv.InConsul(lease.Scope{Client: a.consul, Namespace: ha.Namespace}, cluster.Prefix(ha)+"store/"),
		Keys:   terraform.Keys(), OlderMembers: member.OlderMembers, ReadOnly: member == nil,
	})
	if err != nil {
		return nil, badSetup(err)
	}
	return chosen, nil
}

// openFolder opens the working folder's store, which keeps any other Lockstep out of that folder.
func (a *App) openFolder() (*store.Store, error) {
	folder, err := store.Open(a.cfg.WorkingDir, a.cfg.History)
	if err != nil {
		return nil, badSetup(err)
	}
	a.onClose(func() { _ = folder.Close() }) // every write was synced
	return folder, nil
}

// scratchStore has the records that a daemon would find, and forgets what is written to it. It works beside a daemon.
func (a *App) scratchStore(ctx context.Context, terraform *driver.Driver) (*store.Store, error) {
	folder, err := store.Peek(ctx, a.cfg.WorkingDir)
	if err != nil {
		a.log.Warn("the working folder's store can't be read, so any drains and changes through the API that it has are left out", "error", err)
		folder = emptyStore()
	}
	return a.chooseStore(ctx, folder, terraform, nil)
}

func emptyStore() *store.Store { return store.New(&kv.Memory{}, 0) }

// scratchController has loaded the tasks, and changes nothing. Its records must be a scratch or an empty store.
func (a *App) scratchController(ctx context.Context, cfg *config.Config, terraform *driver.Driver, records *store.Store) (*controller.Controller, error) {
	c := controller.New(controller.Options{
		Scratch: true, Config: cfg, Store: records, Shared: store.New(&kv.Memory{Base: a.sharedKeys()}, 0),
		Driver: terraform, Watcher: a.watcher, Secrets: a.secrets, Redactor: a.redactor, Log: a.log,
	})
	return c, c.Load(ctx)
}

// sharedKeys has the records that every daemon and every -once under one kv_path share, such as pauses and sets.
func (a *App) sharedKeys() kv.Consul {
	return kv.InConsul(lease.Scope{Client: a.consul, Namespace: a.cfg.Consul.KVNamespace}, a.cfg.Consul.OwnPath()+"/")
}

// mirrorShared is sharedStore with copies in the working folder's store.
func (a *App) mirrorShared(ctx context.Context, folder *store.Store) (*store.Store, error) {
	shared, err := folder.Shared(ctx, a.sharedKeys())
	if err != nil {
		return nil, badSetup(err)
	}
	return shared, nil
}

func (a *App) sharedStore() *store.Store { return store.New(a.sharedKeys(), 0) }
