package controller

import (
	"context"
	"time"

	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/driver"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/limit"
)

// This file has what a job waits for: its lock, its turn at the devices, and a slot.

// lock takes a turn, a slot and the state's lock. It holds neither of the first
// two while it waits for the lock.
func (j *job) lock(ctx context.Context) (lockedState, error) {
	if err := j.queue(ctx); err != nil {
		return nil, err
	}
	begun := time.Now()
	locked, err := j.ports.terraform.Lock(ctx, j.Definition.Task, driver.LockOptions{
		RunID: j.RunID, Operation: "OperationTypeApply", Waiting: j.waitForLock, Claim: j.claim.lock, Hurry: j.hurry, Abort: j.abort,
	})
	if !j.slot.taken {
		j.result.LockWait += time.Since(begun)
	}
	if err != nil {
		return nil, err
	}
	if err := j.queue(ctx); err != nil {
		locked.Unlock()
		return nil, err
	}
	return locked, nil
}

// queue waits for the task's turn at its devices, and then for a slot.
func (j *job) queue(ctx context.Context) error {
	return j.timeWait(func(waiting func(machine.Waiting)) error {
		if err := j.takeTurn(ctx, waiting); err != nil {
			return err
		}
		return j.slot.take(ctx, j.Definition.Task, limit.Wish{Waiting: func(string) { waiting(machine.Waiting{}) }})
	})
}

func (j *job) takeTurn(ctx context.Context, waiting func(machine.Waiting)) error {
	return j.turn.take(ctx, j.Definition.Task, j.Definition.Providers, limit.Wish{Waiting: func(label string) { waiting(machine.Waiting{Limit: label}) }})
}

// timeWait shows and times a wait, if take says that there is one.
func (j *job) timeWait(take func(waiting func(machine.Waiting)) error) error {
	j.progress.pause()
	defer j.progress.resume()
	begun, waited := time.Now(), false
	err := take(func(why machine.Waiting) {
		waited = true
		_ = j.tell(why) // a wait is not stored
	})
	if waited {
		j.result.QueueWait += time.Since(begun)
		_ = j.tell(machine.Resumed{})
	}
	return err
}

// makeWay lets other tasks run.
func (j *job) makeWay() {
	j.progress.pause()
	j.slot.free()
	j.turn.free()
}

func (j *job) waitForLock(why *failure.Error) {
	j.makeWay()
	_ = j.tell(machine.Waiting{Lock: j.redactor.Error(why)})
}
