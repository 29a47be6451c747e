package controller

import (
	"context"
	"fmt"
	"io"

	"github.com/lockstep-sync/lockstep/controller/internal/attempt"
	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/controller/internal/slots"
	"github.com/lockstep-sync/lockstep/state"
)

// runSteps carries out the steps of one attempt of a task's, in a goroutine of its own,
// so that the task still hears requests.
type runSteps struct {
	planSteps
	params attempt.Params
	loop   *taskLoop // of which it uses only what never changes, the turn and the slot
	// hurry ends the wait for the providers' calls after an interrupt, and abort that for Terraform.
	hurry, abort context.Context
	yield        context.CancelCauseFunc // ends a drift check
	output       io.Writer

	workspace     lockedWorkspace
	sharedVersion *state.StateVersion // the last that the cluster is known to have
	finished      machine.Finished
}

// run returns once the attempt is done, and holds nothing any more. A panic in it fails only this task.
func (s *runSteps) run() (finished machine.Finished) {
	s.watchdog = slots.StartWatchdog(s.loop.slot, s.send) // a stall that is not stored is only announced again
	s.output = s.watchdog.Writer(s.output)
	defer func() {
		if p := recover(); p != nil {
			s.finished.Err = panicked(s.loop.log, p)
		}
		s.closeWorkspace()
		s.finished.Lease = s.credentials.judge(s.finished.Done)
		s.freeSlotAndTurn()
		s.credentials.free()
		finished = s.finished
	}()
	s.finished.Done = takeSteps(s.waitCtx, s.params, s.loop.controller.options.Redactor, s.carryOut)
	if s.params.Kind == attempt.DriftCheck && s.waitCtx.Err() != nil {
		s.finished.Err = machine.ErrYielded
	}
	return s.finished
}

func (s *runSteps) carryOut(step attempt.Step) (r attempt.StepResult, err error) {
	loop, task := s.loop, s.definition.Task
	switch step := step.(type) {
	case attempt.AwaitConsul:
		loop.controller.ports.watches.AwaitConsistentRead(s.waitCtx, step.Limit)
	case attempt.Read, attempt.ReadOutputs:
		r, err = s.planSteps.carryOut(step)
		r.Constraints, r.Missing = loop.constraints.now(task), loop.view().Missing
	case attempt.CheckTrust:
		if r, err = s.planSteps.carryOut(step); err == nil && !r.Stale {
			s.watches.Trust()
		}
	case attempt.Lock:
		if err = s.lock(step); err == nil && !step.Finishing {
			r.Recalled, err = s.recall()
		}
	case attempt.AwaitLock:
		s.awaitLock(step)
	case attempt.ReadConstraints:
		if len(step.Reread) > 0 {
			loop.constraints.reread(s.waitCtx, step.Reread)
		}
		r.Constraints, err = loop.constraints.fresh(s.waitCtx, task)
		r.Missing = loop.view().Missing
		r.Reading = s.latestReading()
	case attempt.ShowIntent:
		err = loop.controller.progress.Publish(s.waitCtx, loop.claim.store, step.Progress)
	case attempt.ShowProgress:
		err = loop.controller.progress.Publish(s.abort, loop.claim.store, step.Progress)

	case attempt.Open:
		if step.Options.Known, err = s.readStateVersion(); err == nil {
			r, err = s.planSteps.carryOut(step)
		}
	case attempt.Repair:
		r, err = s.repair(step)
	case attempt.Apply:
		r.Result, err = s.workspace.Apply(s.workCtx, step.Spec, step.Options, step.Planned)
	case attempt.Remove:
		s.stopSharing()
		if err = s.workspace.Remove(s.workCtx); err == nil {
			err = loop.controller.deleteDestroyed(context.WithoutCancel(s.workCtx), task.Name)
		}
	case attempt.Hooks:
		err = s.runHooks(step)

	case attempt.Print:
		fmt.Fprint(s.output, step.Text)
	case attempt.Prepared:
		s.send(machine.Prepared(step))
		r.Reading = s.latestReading()
	case attempt.Changing:
		s.beginActing()
		err = loop.send(machine.Changing(step))
	case attempt.Applied:
		s.send(machine.Applied{Outcome: maskedOutcome(loop.controller.options.Redactor, step.Outcome)})
		s.endActing()
	default:
		r, err = s.planSteps.carryOut(step)
	}
	s.shareStateVersion(r.Result.StateVersion)
	return r, err
}

// latestReading is nil while the watches have no complete answer.
func (s *runSteps) latestReading() attempt.Reading {
	if latest, pending := s.watches.Read(); pending == nil {
		return latest
	}
	return nil
}

// send delivers an event that need not be stored for the attempt to go on.
func (s *runSteps) send(event machine.Event) { _ = s.loop.send(event) }

// readStateVersion returns what the cluster last saw of the state, since other members may have run the task.
func (s *runSteps) readStateVersion() (_ *state.StateVersion, err error) {
	if s.loop.controller.owners.shared() {
		s.sharedVersion, err = s.loop.claim.store.StateVersion(s.workCtx, s.definition.Task.Name)
	}
	return s.sharedVersion, err
}

// shareStateVersion tells the other members how far the state has got.
func (s *runSteps) shareStateVersion(version *state.StateVersion) {
	if version == nil || !s.loop.controller.owners.shared() || s.sharedVersion != nil && *s.sharedVersion == *version {
		return
	}
	if err := s.loop.claim.store.SaveStateVersion(s.abort, s.definition.Task.Name, *version); err != nil {
		s.loop.log.Warn("the other members could not be told of the new state", "error", err)
		return
	}
	s.sharedVersion = version
}

// repair stores the record of the dead run before the driver forgets that.
func (s *runSteps) repair(step attempt.Repair) (r attempt.StepResult, err error) {
	dead, result, err := s.workspace.Repair(s.workCtx, step.Spec)
	if err == nil && dead != nil {
		err = s.recordDeadRun(*dead)
	}
	if err == nil {
		err = s.workspace.EndRepair(s.workCtx)
	}
	return attempt.StepResult{Result: result}, err
}

func (s *runSteps) recordDeadRun(dead state.Run) error {
	switch stored, err := s.loop.claim.store.Run(s.workCtx, dead.Task, dead.ID); {
	case err != nil:
	case stored.Trigger.Kind == state.TriggerRecovered:
		dead = withStored(dead, stored)
	case len(dead.InDoubt) == 0:
		return nil // it did end; only the last line of its journal was lost
	}
	return s.loop.send(machine.Recovered{Run: dead})
}

// runHooks runs them in the task's turn at the device, since a hook may commit there.
func (s *runSteps) runHooks(step attempt.Hooks) error {
	if err := s.timeWait(func(waiting func(machine.Waiting)) error { return s.takeTurn(s.waitCtx, waiting) }); err != nil {
		return err
	}
	masked := s.loop.controller.options.Redactor.Writer(s.output)
	defer masked.Close()
	return s.loop.controller.ports.afterApply(s.workCtx, s.definition.Task, step.Providers, *s.loop.view().HooksDue, masked)
}
