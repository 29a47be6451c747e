package driver

import (
	"context"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/backend"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// On a backend such as S3, each Terraform command takes a lock that stays if the command is killed, or the answer is lost.
// So each is noted in Consul while it runs, and the next run knows that lock for Lockstep's.

// maxLockingCommands bounds the record. A long outage can take an answer as it begins or as it ends, so the middle is dropped.
const maxLockingCommands = 100

// mayInheritLock reports whether the backend's lock outlives a run, and Lockstep's own shows that the run is over.
func (w *Workspace) mayInheritLock() bool {
	return !w.backend.Direct() && w.dir.Backend().Kind().Lock == config.LockStays && w.lock.lease != nil
}

// noteLocking is Terraform.Locking. Where Consul can't be written, the command runs all the same,
// and a lock that it leaves is a person's to release.
func (w *Workspace) noteLocking() (ended func(recovery.CommandEnd)) {
	if !w.mayInheritLock() {
		return func(recovery.CommandEnd) {}
	}
	now := time.Now()
	command := state.LockingCommand{Who: engine.Who(), From: now, Until: now.Add(recovery.StartupTime)}
	isThis := func(c state.LockingCommand) bool { return c.From.Equal(now) }
	w.updateLocking(func(all []state.LockingCommand) []state.LockingCommand {
		if len(all) >= maxLockingCommands {
			all = slices.Delete(all, len(all)/2, len(all)/2+1)
		}
		return append(all, command)
	})
	return func(end recovery.CommandEnd) {
		command, mayHaveLeftLock := end.Complete(command)
		w.updateLocking(func(all []state.LockingCommand) []state.LockingCommand {
			all = slices.DeleteFunc(all, isThis)
			if mayHaveLeftLock {
				return append(all, command)
			}
			return all
		})
	}
}

func (w *Workspace) updateLocking(update func([]state.LockingCommand) []state.LockingCommand) {
	ctx, cancel := context.WithTimeout(w.lock.alive, saveLimit)
	defer cancel()
	commands, err := w.ledger.store.LockingCommands(ctx)
	if err == nil {
		err = w.ledger.store.SaveLockingCommands(ctx, update(commands))
	}
	if err != nil {
		w.output.Log.Warn("the note of the command that holds the backend's lock did not reach Consul", "error", err)
	}
}

// retryPastDeadLock is for work that comes before Open can look for a dead run's lock. It is repeated if it has met one.
func (w *Workspace) retryPastDeadLock(ctx context.Context, work func() error) error {
	err := work()
	if failure.CodeOf(err) == failure.LockHeld && w.releaseDeadLock(ctx) == nil {
		return work()
	}
	return err
}

// releaseDeadLock frees the backend's own lock, if an earlier run left it. The folder must be initialised, unless the backend is S3.
func (w *Workspace) releaseDeadLock(ctx context.Context) error {
	if !w.mayInheritLock() {
		return nil
	}
	commands, err := w.ledger.store.LockingCommands(ctx)
	commands = append(commands, recovery.CommandsOf(w.ledger.Journal)...)
	if err != nil || len(commands) == 0 {
		return err
	}
	settings := w.dir.Backend()
	err = backend.AtLock(ctx, w.terraform, settings, w.task.Name, func(tf *engine.Terraform) error {
		// This comes first, or a holder that ends after the try would pass for a dead one.
		wasAlone := slices.ContainsFunc(commands, func(c state.LockingCommand) bool { return c.Refused }) && tf.Engine.IsAlone()
		err := tf.TryLock(ctx)
		held, locked := recovery.LockIn(err)
		if !locked || !held.IsOf(commands, wasAlone && held.Who == engine.Who()) {
			return err
		}
		w.output.Note(hclog.Warn, "releasing the %s lock %s, which a dead run left", settings.Type, held.ID)
		return tf.ForceUnlock(ctx, held.ID)
	})
	if err != nil {
		return err
	}
	return w.ledger.store.SaveLockingCommands(ctx, nil)
}
