package controller

import (
	"context"
	"errors"
	"time"

	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/state/store"
)

// This file has how a task's loop begins and ends: it takes the task over from the last owner, and hands it to the next.

// handOverLimit bounds all that an owner reads and writes as it leaves a task.
const handOverLimit = 5 * time.Second

// takeOver reads what the task's last owner left, and then accepts requests.
func (t *taskLoop) takeOver() *failure.Error {
	ctx := t.claim.ctx
	defer t.mailbox.wake()
	owned, err := t.readRecords(ctx)
	if err != nil && ctx.Err() == nil && !t.mailbox.deleted() {
		return t.controller.maskedError(err, failure.HostError).With("the task's records can't be read")
	}

	t.updateDefinition(t.mailbox.latest())
	if err != nil {
		t.step(machine.Leave{Cause: machine.ErrStopped})
		return nil //nolint:nilerr // the task is leaving, so its records are not needed
	}
	t.saved = owned.Memory.Applied.Contents
	owned.Memory = t.startFrom(owned.Memory)
	t.mailbox.openUntil(ctx.Done())
	t.step(owned)
	if t.report != nil { // -once may have asked for a destroy, which no run must precede
		_, messages := t.mailbox.take()
		t.deliverAll(messages)
	}
	return nil
}

// readRecords brings the task's records up to date, and returns its memory and its recent runs.
func (t *taskLoop) readRecords(ctx context.Context) (owned machine.Owned, err error) {
	name := t.mailbox.name
	// The last owner may have destroyed the task, which must not be built again.
	err = t.controller.CatchUp(ctx, name)
	if err == nil {
		err = t.takeOverRenamed(ctx)
	}
	if err == nil {
		err = t.controller.progress.Refresh(ctx, name)
	}
	if err == nil {
		err = t.claim.store.CloseOpenRuns(ctx, name, endDeadRun)
	}
	if err == nil {
		owned.Memory, err = t.claim.store.Memory(ctx, name)
	}
	if errors.Is(err, store.ErrDamaged) {
		t.log.Warn("the task's memory is lost, so it goes on as on a new host, without any hold or approval that it had", "error", err)
		owned.Memory, err = state.Memory{}, nil
	}
	if err == nil {
		owned.Runs, err = t.claim.store.Runs(ctx, name, machine.RecentRuns)
	}
	return owned, err
}

// takeOverRenamed moves the records of the task that this one is renamed from, once that has ended its last run here.
func (t *taskLoop) takeOverRenamed(ctx context.Context) error {
	d := t.mailbox.latest().Definition
	if d == nil || d.Task.RenamedFrom == "" {
		return nil
	}
	for {
		if _, err := t.controller.worker(d.Task.RenamedFrom); err != nil {
			break
		}
		if !wait.Sleep(ctx, storePause) {
			return context.Cause(ctx)
		}
	}
	if err := t.controller.definitions.carryDisabling(ctx, d.Task); err != nil {
		return err
	}
	return t.claim.store.Rename(ctx, d.Task.RenamedFrom, d.Task.Name)
}

// handOver leaves the task to its next owner, or to the daemon's next start.
func (t *taskLoop) handOver() {
	ctx, cancel := context.WithTimeout(t.saveCtx, handOverLimit)
	defer cancel()
	t.saveCtx = ctx
	t.mailbox.close()
	_ = t.controller.CatchUp(ctx, t.mailbox.name) // or else what is known here will do

	defined, messages := t.mailbox.take()
	t.updateDefinition(defined)
	t.deliverAll(messages)
	handOver := machine.HandOver{Answer: t.controller.owners.elsewhere()}
	if defined.Definition == nil {
		handOver.Deleted, handOver.FromFiles = t.controller.definitions.deletion(t.mailbox.name, t.mailbox.status().Origin)
	}
	t.step(handOver)
	t.shareLastMemory()
}
