package controller

import (
	"context"
	"time"

	"github.com/lockstep-sync/lockstep/controller/internal/attempt"
	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/driver"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/limit"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
)

// This file has what an attempt waits for: its turn at the devices, a slot, and its lock.

// lock holds neither a turn nor a slot while it waits for the state's lock.
func (s *runSteps) lock(step attempt.Lock) (err error) {
	ctx, task := s.waitCtx, s.definition.Task
	options := driver.LockOptions{
		RunID: s.params.RunID, Operation: "OperationTypeApply", Output: s.output, Waiting: s.waitForLock,
		Destroying: func(changes []state.Change) { s.send(machine.Destroying{Changes: changes}) },
		Claim:      s.loop.claim.lock, Hurry: s.hurry, Abort: s.abort,
	}
	queue := s.queue
	switch {
	case step.Finishing:
		ctx, s.waitCtx = s.workCtx, s.workCtx
	case step.Borrow && !s.params.Refresh.Overdue:
		queue, task.Lock.Timeout, options.Operation, options.Waiting = s.borrow, 0, "OperationTypePlan", nil
	}

	if err := queue(ctx); err != nil {
		return err
	}
	begun := time.Now()
	s.workspace, err = s.loop.controller.ports.terraform.Lock(ctx, task, options)
	if !s.loop.slot.Taken() {
		s.finished.LockWait += time.Since(begun)
	}
	if err != nil {
		return err
	}
	s.planner = s.workspace
	if err = queue(ctx); err != nil {
		s.closeWorkspace()
	}
	return err
}

func (s *runSteps) awaitLock(step attempt.AwaitLock) {
	begun := time.Now()
	s.waitForLock(step.Why)
	wait.Sleep(s.waitCtx, step.Pause)
	s.finished.LockWait += time.Since(begun)
}

// queue waits for the task's turn at its devices, and then for a slot.
func (s *runSteps) queue(ctx context.Context) error {
	return s.timeWait(func(waiting func(machine.Waiting)) error {
		if err := s.takeTurn(ctx, waiting); err != nil {
			return err
		}
		return s.loop.slot.Take(ctx, s.definition.Task, limit.WaitOptions{Waiting: func(string) { waiting(machine.Waiting{}) }})
	})
}

// borrow takes a turn and a slot only if they are free, and until a run needs one.
func (s *runSteps) borrow(ctx context.Context) error {
	s.watchdog.Pause()
	defer s.watchdog.Resume()
	task, borrow := s.definition.Task, limit.WaitOptions{Yield: func() { s.yield(machine.ErrYielded) }}
	if s.loop.turn.Take(ctx, task, s.definition.Providers, borrow) != nil || s.loop.slot.Take(ctx, task, borrow) != nil {
		return machine.ErrYielded
	}
	return nil
}

func (s *runSteps) takeTurn(ctx context.Context, waiting func(machine.Waiting)) error {
	return s.loop.turn.Take(ctx, s.definition.Task, s.definition.Providers, limit.WaitOptions{Waiting: func(label string) { waiting(machine.Waiting{Limit: label}) }})
}

// timeWait shows and times a wait, if take says that there is one.
func (s *runSteps) timeWait(take func(waiting func(machine.Waiting)) error) error {
	s.watchdog.Pause()
	defer s.watchdog.Resume()
	begun, waited := time.Now(), false
	err := take(func(why machine.Waiting) {
		waited = true
		s.send(why)
	})
	if waited {
		s.finished.QueueWait += time.Since(begun)
		s.send(machine.Resumed{})
	}
	return err
}

// freeSlotAndTurn lets other tasks run.
func (s *runSteps) freeSlotAndTurn() {
	s.watchdog.Pause()
	s.loop.slot.Free()
	s.loop.turn.Free()
}

func (s *runSteps) waitForLock(why *failure.Error) {
	s.freeSlotAndTurn()
	s.send(machine.Waiting{Lock: s.loop.controller.options.Redactor.Error(why)})
}
