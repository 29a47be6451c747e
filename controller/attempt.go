package controller

import (
	"context"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/driver"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
)

// lockPoll is how often a backend that has no way to wait for its lock is tried.
const lockPoll = 2 * time.Second

// attempt is one try at a run. ctx bounds its waits; Terraform, once it has
// started, answers only to the controller's Interrupt.
type attempt struct {
	*loop
	e       *event
	record  state.Attempt
	slot    slot
	reading digested
	input   driver.Input
	outcome driver.Outcome

	toldOfLock string // the latest reason for a wait that was logged
}

func (l *loop) attempt(ctx context.Context, e *event) *failure.Error {
	a := &attempt{loop: l, e: e, record: state.Attempt{Start: time.Now()}, slot: slot{of: l.c.slots}}
	l.publish(e)
	err := l.c.o.Redactor.Error(failure.From(a.run(ctx), failure.HostError))
	a.slot.free()

	out, run := a.outcome, &e.run
	a.record.End, a.record.Error = time.Now(), err
	run.Attempts = append(run.Attempts, a.record)
	if ctx.Err() == nil {
		l.announce(e)
	}
	if l.lag.note(err, out); err != nil {
		l.retries.note(err, out, a.record.NoRefresh)
	}
	return err
}

func (a *attempt) run(ctx context.Context) error {
	if err := a.read(ctx); err != nil {
		return err
	}
	if a.current.broken != nil {
		return a.current.broken
	}
	onlyHooksFailed := a.retries.failing() && a.retries.last.Code == failure.AfterApplyFailed && a.reading.Digest == a.memory.Applied.Digest
	if onlyHooksFailed && (len(a.e.run.Attempts) > 0 || a.e.run.Trigger.Kind == state.TriggerRetry) && !a.destroying() {
		return a.afterApply(ctx)
	}

	// Any other backend is locked by Terraform, which can only be tried again.
	deadline := time.Now().Add(a.current.task.Lock.Timeout)
	err := a.applyLocked(ctx)
	for failure.CodeOf(err) == failure.LockHeld && time.Now().Before(deadline) {
		begun := time.Now()
		a.waitingForLock(failure.From(err, failure.LockHeld))
		if !wait.Sleep(ctx, min(lockPoll, time.Until(deadline))) {
			break
		}
		a.record.LockWait += time.Since(begun).Seconds()
		err = a.applyLocked(ctx)
	}
	if err != nil || a.destroying() {
		return err
	}
	// This comes after the unlock, so that a command may use `lockstep terraform`.
	return a.afterApply(ctx)
}

func (a *attempt) destroying() bool { return a.e.run.Trigger.Kind == state.TriggerDestroy }

func (a *attempt) phase(phase Phase, detail string) {
	if !a.e.quiet {
		a.showPhase(phase, detail)
	}
}

func (a *attempt) showRunning() {
	a.announce(a.e)
	a.publish(a.e)
	a.phase(Running, "")
}

func (a *attempt) takeSlot(ctx context.Context) error {
	return a.slot.take(ctx, func() {
		a.phase(Waiting, "for one of max_parallel_tasks")
		a.show(func(s *Status) { s.Queued = !a.e.quiet })
	})
}

func (a *attempt) waitingForLock(why *failure.Error) {
	a.slot.free()
	if detail := "for the lock: " + why.Message; a.toldOfLock != detail {
		a.toldOfLock = detail
		a.log.Info("waiting for the lock", "run", a.e.run.ID, "code", why.Code, "reason", why.Message)
	}
	a.phase(Waiting, a.toldOfLock)
}

func (a *attempt) applyLocked(ctx context.Context) error {
	if err := a.takeSlot(ctx); err != nil {
		return err
	}
	begun := time.Now()
	locked, err := a.c.ports.terraform.Lock(ctx, a.current.task, driver.LockOptions{
		RunID: a.e.run.ID, Operation: "OperationTypeApply", Waiting: a.waitingForLock, Claim: a.claim, Abort: a.c.o.Abort,
	})
	if !a.slot.held {
		a.record.LockWait += time.Since(begun).Seconds()
	}
	if err != nil {
		return err
	}
	defer locked.Unlock()
	if err := a.takeSlot(ctx); err != nil {
		return err
	}

	// The waits may have been long.
	if err := a.read(ctx); err != nil {
		return err
	}
	request, err := a.request(ctx)
	if err != nil {
		return err
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	a.showRunning()

	a.outcome, err = locked.Apply(a.c.o.Interrupt, request)
	a.absorb()
	if err != nil {
		if a.outcome.Started && !a.destroying() {
			a.memory.Applied.Cover(a.reading.Summary())
		}
		return err
	}
	if a.destroying() {
		return a.finishDestroy(ctx, locked)
	}
	a.applied, a.memory.Applied = &a.input.Snapshot, a.reading.Summary()
	if !request.SkipRefresh || a.nextDrift.IsZero() {
		a.scheduleDrift()
	}
	return nil
}

func (a *attempt) request(ctx context.Context) (r driver.Request, err error) {
	task, run := a.current.task, &a.e.run
	a.input.Task = task
	if a.input.Snapshot, err = a.reading.Snapshot(); err != nil {
		return r, err
	}
	if a.input.Providers, err = a.c.ports.resolve(ctx, a.current.providers); err != nil {
		return r, err
	}
	hasChanges := a.reading.Digest != a.memory.Applied.Digest
	var before snapshot.Snapshot
	if a.applied != nil {
		before = *a.applied
	}
	deltas, expected := snapshot.Diff(before, a.input.Snapshot)
	if a.applied != nil || a.memory.Applied.Digest == "" {
		run.Trigger.Deltas = deltas
	} else if !hasChanges {
		expected = 0 // after a restart, the data is known to be the same and no more
	}
	if hasChanges {
		a.memory.OutOfStep = earliest(a.memory.OutOfStep, run.Trigger.At, run.Start)
	}

	// With refresh = "drift", a check that changes keep putting off is made up for here.
	overdue := task.Drift.Action == "repair" && reached(a.nextDrift.Add(task.Drift.Interval), time.Now())
	routine := (run.Trigger.Kind == state.TriggerChange || run.Trigger.Kind == state.TriggerSchedule) && !a.retries.failing() && !overdue
	a.record.NoRefresh = routine && (task.Refresh == "drift" || a.lag.hidesObjects()) || a.retries.skipRefresh(hasChanges)
	a.record.Parallelism = a.retries.parallelism()

	r = driver.Request{
		Input: a.input, InputDigest: a.reading.Digest, Output: a.e.output,
		Destroy: a.destroying(), SkipRefresh: a.record.NoRefresh, Parallelism: a.record.Parallelism, ExpectedChanges: expected,
		Review:    a.review(),
		Recovered: func(dead state.Run) error { return a.recovered(a.c.o.Interrupt, dead) },
		Applying: func() {
			a.e.quiet = false
			a.showRunning()
		},
	}
	if approval := a.memory.Approval; approval != nil && approval.Plan == "" && approval.Code != failure.InputsUntrusted {
		r.State, run.ApprovedBy = approval.State, approval.By
	}
	r.ReplaceTainted = a.memory.MayReplaceTainted()
	return r, nil
}

// absorb adds what Terraform did to the run.
func (a *attempt) absorb() {
	out, run := a.outcome, &a.e.run
	a.record.Engine += out.Engine.Seconds()
	run.Counts = run.Counts.Plus(out.Counts)
	run.Changes = slices.Concat(run.Changes, out.Changes[:min(len(out.Changes), state.MaxChanges-len(run.Changes))])
	run.Adopted = slices.Concat(run.Adopted, out.Adopted)
	for _, doubt := range out.InDoubt {
		if !slices.Contains(run.InDoubt, doubt) {
			run.InDoubt = append(slices.Clip(run.InDoubt), doubt)
		}
	}
	if a.e.heldPlan = out.Plan; out.Checkpoint != "" {
		run.Checkpoint = out.Checkpoint
	}
	if out.Started {
		a.memory.Approval = nil // it is spent, and so is one that a hold has carried
		if hold := a.memory.Hold; hold != nil {
			a.memory.Hold = new(*hold)
			a.memory.Hold.ReplaceTainted = false
		}
	}
}
