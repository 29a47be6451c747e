package driver

import (
	"context"
	"errors"
	"syscall"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/answers"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/state/store"
)

// This file lets hosts leave a task's memory for each other: beside its answers, and as well guarded.

// Recall returns the memory that a host has left of a task, if its stamp is wanted. It takes no lock, and writes nothing.
func (d *Driver) Recall(ctx context.Context, task config.Task, wanted func(state.Stamp) bool) (workspace.Recalled, error) {
	dir, err := d.locator.Dir(ctx, task)
	if err != nil {
		return workspace.Recalled{}, err
	}
	return d.recall(ctx, task, dir, wanted)
}

// Recall is Driver.Recall, for the workspace's task.
func (w *Workspace) Recall(ctx context.Context, wanted func(state.Stamp) bool) (workspace.Recalled, error) {
	return w.driver.recall(ctx, w.task, w.dir, wanted)
}

// recall fails only where another try may do better. Without a memory that is lost for good, the task can still run.
func (d *Driver) recall(ctx context.Context, task config.Task, dir workdir.Dir, wanted func(state.Stamp) bool) (found workspace.Recalled, err error) {
	shared := store.SharedMemory{DB: d.locator.MemoryPlace(task, dir.Backend()), Sealer: answers.NewSealer(readingKeys{d, task, dir})}
	if shared.DB == nil {
		return found, nil
	}
	var memory state.Memory
	switch found.Stamp, err = shared.Stamp(ctx); {
	case err != nil:
	case found.Stamp == state.Stamp{} && task.RenamedFrom != "":
		former, err := d.Recall(ctx, d.cfg.BeforeRename(task), wanted)
		former.Save = nil // that place is about to go
		return former, err
	case wanted(found.Stamp):
		if memory, err = shared.Load(ctx); err == nil {
			found.Memory, found.Save = &memory, shared.Save
		}
	}
	_, isOfHost := errors.AsType[syscall.Errno](err) // a key is read in a scratch folder
	switch code := failure.CodeOf(err); {
	case err == nil, code == failure.ACLDenied: // such a token has left none either
	case ctx.Err() != nil, code.IsOutage(), code == failure.BackendUnreachable, code == failure.Interrupted, code == failure.TimedOut:
		return found, d.redactor.Error(failure.From(err, failure.Interrupted).With("while reading what the last host remembered of task %q", task.Name))
	case code == failure.HostError, isOfHost:
		return found, d.redactor.Error(failure.From(err, failure.HostError))
	default:
		d.log.Warn("what the last host remembered of the task can't be read, so it goes on without that", "task", task.Name, "error", d.redactor.String(err.Error()))
	}
	return found, nil
}

// ShareMemory returns the way to leave the task's memory for other hosts, which outlasts the lock. It is nil if there is none.
func (w *Workspace) ShareMemory(ctx context.Context) workspace.SaveMemory {
	sealer := answers.NewSealer(answerKeys{w})
	shared := store.SharedMemory{DB: w.driver.locator.MemoryPlace(w.task, w.dir.Backend()), Sealer: sealer}
	if shared.DB == nil {
		return nil
	}
	if err := sealer.NewKey(ctx); err != nil { // the answers need one too, and say why there is none
		w.warnIfNotCleanedUp(w.forgetMemory(ctx)) // which is about to be out of date
		return nil
	}
	return shared.Save
}

// takeMemoryOf is for a state that moves here. It seals the memory anew.
func (w *Workspace) takeMemoryOf(ctx context.Context, other *Workspace) error {
	found, err := other.Recall(ctx, func(left state.Stamp) bool { return !left.Saved.IsZero() })
	if err != nil || found.Memory == nil {
		return err
	}
	if save := w.ShareMemory(ctx); save != nil {
		err = save(ctx, *found.Memory)
	}
	return consul.UnlessDenied(err)
}

func (w *Workspace) forgetMemory(ctx context.Context) error {
	shared := store.SharedMemory{DB: w.driver.locator.MemoryPlace(w.task, w.dir.Backend())}
	if shared.DB == nil {
		return nil
	}
	return consul.UnlessDenied(shared.Delete(ctx))
}
