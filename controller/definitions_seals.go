package controller

import (
	"context"
	"errors"
	"time"

	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state/store"
)

// keepSealed looks after the seals on a cluster's tasks whenever those change, and now and then, until ctx ends.
func (d *definitions) keepSealed(ctx context.Context) {
	const retryPause = 3 * time.Second
	reported := ""
	for index := uint64(0); wait.Sleep(ctx, time.Second); {
		if err := d.checkSeals(ctx); err != nil {
			if ctx.Err() == nil && err.Error() != reported {
				d.log.Warn("the tasks from the API can't all be sealed or opened yet", "error", err)
			}
			reported = err.Error()
			wait.Sleep(ctx, retryPause)
			continue
		}
		waiting, cancel := context.WithTimeout(ctx, store.KeyCheckInterval)
		index, _ = d.store.AwaitOverrides(waiting, index) // the next check says what is wrong
		reported = ""
		cancel()
	}
}

func (d *definitions) checkSeals(ctx context.Context) error {
	exposed, err := d.store.CheckSeals(ctx)
	for _, name := range exposed {
		failed := d.edit(ctx, name, func(store *store.Store) error { return store.Seal(ctx, name) })
		if failed != nil {
			err = errors.Join(err, failed)
			continue
		}
		d.log.Info("the task's definition is now sealed in Consul; snapshots from before still show it", "task", name)
	}
	return errors.Join(err, d.load(ctx)) // a key may have turned up
}
