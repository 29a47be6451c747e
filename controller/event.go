package controller

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/notify"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// event is a run in the making.
type event struct {
	run    state.Run
	output *state.Output
	// quiet marks another look at a held task. It is shown and kept only if it
	// comes to something new.
	quiet       bool
	announced   bool
	destroyPlan string
	heldPlan    *state.Plan
}

func (l *loop) newEvent(trigger state.Trigger) *event {
	return &event{output: &state.Output{}, run: l.describe(state.Run{
		ID: uuid.Must(uuid.NewV7()).String(), Task: l.name, Trigger: trigger, Start: time.Now(), Result: state.Running,
	})}
}

// describe adds what a run's record says of its task.
func (l *loop) describe(run state.Run) state.Run {
	task := l.current.task
	run.Module, run.Providers, run.Services = l.c.o.Redactor.String(task.Module), append([]string{}, task.Providers...), task.ServiceNames()
	if run.Attempts = []state.Attempt{}; l.c.o.Cluster != nil {
		run.Member = l.c.o.Cluster.Self().ID
	}
	return run
}

// runEvent makes up to three attempts, and records what came of them.
func (l *loop) runEvent(ctx context.Context, trigger state.Trigger, requests []request) {
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	l.mu.Lock()
	if l.giveUp = giveUp; l.def != l.current {
		giveUp(errRedefined)
	}
	l.mu.Unlock()

	trigger.At = earliest(trigger.At, l.memory.OutOfStep)
	e := l.newEvent(trigger)
	e.quiet = trigger.Kind == state.TriggerRetry && l.memory.Hold != nil && l.once == nil
	if e.run.Drifted = trigger.Kind == state.TriggerDrift; e.run.Drifted {
		l.tell(notify.Drifted, e.run)
	}
	for _, req := range requests {
		if e.destroyPlan = req.plan; req.approval != nil {
			l.memory.Approval = req.approval
			l.saveMemory(ctx)
		}
	}
	if trigger.Kind == state.TriggerChange || trigger.Kind == state.TriggerConfig || trigger.Kind == state.TriggerDrift {
		l.memory.OutOfStep = earliest(l.memory.OutOfStep, trigger.At, e.run.Start)
	}
	if trigger.Kind != state.TriggerRetry && l.once == nil {
		l.retries.unknown, l.retries.stalled = 0, 0 // each trigger gets its three attempts
	}
	l.due, l.buffer = "", buffer{}
	if reached(l.nextTick, time.Now()) {
		l.scheduleTick()
	}

	err := l.attempts(ctx, e)
	if err != nil && ctx.Err() != nil && !e.announced {
		// It was called off while it waited, so there is nothing to record.
		l.show(func(s *Status) { s.Current, s.Queued = nil, false })
		e.output.Close()
		l.requeue(requests)
		return
	}
	l.closeEvent(ctx, e, err)
	answer(requests, e.run, nil)
}

func (l *loop) attempts(ctx context.Context, e *event) *failure.Error {
	policy := l.current.task.Retry
	for {
		err := l.attempt(ctx, e)
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil, e.quiet, !l.retries.worthAnother(len(e.run.Attempts)), l.once != nil && l.retries.exhausted(policy):
			return err
		case e.run.Trigger.Kind == state.TriggerRetry && l.retries.stalled >= maxAttempts:
			return err // the pauses are long now, so each attempt is an event
		}
		pause := l.pause()
		l.log.Warn("the attempt failed, and will be repeated", "run", e.run.ID, "in", pause.Round(time.Millisecond), "code", err.Code, "error", err.Message)
		fmt.Fprintf(e.output, "Lockstep: attempt %d failed: %v\n", len(e.run.Attempts), err)
		l.publish(e)
		l.show(func(s *Status) { s.Phase, s.Detail, s.Error, s.NextRetry = Retrying, "", err, time.Now().Add(pause) })
		if !sleep(ctx, pause, l.nudge) {
			return err
		}
		if consul.Outage(err) { // an election must not use up the attempts
			l.c.o.Watcher.AwaitService(ctx, min(electionLimit, policy.Timeout))
		}
	}
}

// pause is the time until the next attempt. In -once, the last comes at retry.timeout.
func (l *loop) pause() time.Duration {
	policy := l.current.task.Retry
	if l.once != nil {
		return max(min(l.retries.pause(policy), time.Until(l.retries.since.Add(policy.Timeout))), 0)
	}
	return l.retries.pause(policy)
}

// publish shows the run as it stands.
func (l *loop) publish(e *event) {
	if e.quiet {
		return
	}
	run := e.run
	run.Attempts = slices.Clone(run.Attempts)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.status.Current, l.output, l.status.OutOfStep, l.status.NextRetry = &run, e.output, l.memory.OutOfStep, time.Time{}
}

// announce logs why a run has begun, once.
func (l *loop) announce(e *event) {
	if e.quiet || e.announced {
		return
	}
	e.announced = true
	args := []any{"run", e.run.ID, "trigger", e.run.Trigger.Kind}
	if changes := snapshot.Describe(e.run.Trigger.Deltas); changes != "" {
		args = append(args, "changes", changes)
	}
	if e.run.Trigger.By != "" {
		args = append(args, "by", e.run.Trigger.By)
	}
	l.log.Info("run started", args...)
}

// closeEvent decides what happens next, and records the run.
func (l *loop) closeEvent(ctx context.Context, e *event, err *failure.Error) {
	run, now := &e.run, time.Now()
	run.End, run.Error = now, err
	var condition string
	switch {
	case err == nil:
		run.Result = state.Succeeded
		l.memory.LastSuccess, l.memory.OutOfStep, l.memory.Hold, l.memory.Approval, l.memory.Drift = now, time.Time{}, nil, nil, nil
		l.retries, l.nextRetry = retries{}, time.Time{}
	case run.Trigger.Kind == state.TriggerDestroy:
		// Neither destroying nor building again is for Lockstep to decide.
		run.Result, condition, l.retries = state.Failed, notify.Failed, retries{}
		if l.nextRetry = (time.Time{}); run.Counts.Any() {
			l.memory.OutOfStep = earliest(l.memory.OutOfStep, run.Start)
		}
	case err.Code.Class() == failure.Held:
		run.Result, condition = state.Held, notify.Held
		l.nextRetry = now.Add(holdPause(err.Code, l.current.task.Policy))
		if same := l.hold(err, e.heldPlan); same && e.quiet {
			l.saveMemory(ctx)
			return
		}
	default:
		if run.Result, condition = state.Failed, notify.Failed; ctx.Err() != nil && err.Code == failure.Interrupted {
			run.Result, condition = state.Interrupted, l.memory.Announced
		}
		if l.retries.failing() {
			l.nextRetry = now.Add(l.pause())
		}
		if e.quiet {
			return // the hold stands until a look gets far enough to say otherwise
		}
		l.memory.Hold = nil
	}
	if err != nil && run.Trigger.Kind != state.TriggerDestroy {
		l.memory.OutOfStep = earliest(l.memory.OutOfStep, run.Trigger.At, run.Start)
	}
	l.tell(condition, *run)
	l.record(ctx, e)
}

// hold notes why the task is held, and reports whether it already was, for just that.
func (l *loop) hold(reason *failure.Error, plan *state.Plan) (same bool) {
	next := &state.Hold{Reason: reason, Since: time.Now(), Plan: plan, Input: l.tried.Digest}
	if was := l.memory.Hold; was != nil && was.Reason.Code == reason.Code {
		if next.Since, same = was.Since, planID(was.Plan) == planID(plan); same {
			next.RejectedBy = was.RejectedBy
		}
	}
	l.memory.Hold, l.memory.Approval = next, nil
	return same
}

func planID(plan *state.Plan) string {
	if plan == nil {
		return ""
	}
	return plan.ID
}

// record stores a finished run, and only then shows it.
func (l *loop) record(ctx context.Context, e *event) {
	run := e.run
	args := []any{"run", run.ID, "took", run.End.Sub(run.Start).Round(time.Millisecond)}
	if err := run.Error; err != nil {
		fmt.Fprintf(e.output, "Lockstep: %v\n", err)
		args = append(args, "code", err.Code, "error", err.Message, "evidence", err.Evidence, "advice", err.Advice)
	}
	args = append(args, "added", run.Counts.Add, "changed", run.Counts.Change, "destroyed", run.Counts.Destroy)
	if err := l.store.SaveRun(context.WithoutCancel(ctx), run, e.output.Bytes(), l.memory); err != nil {
		l.log.Error("the run could not be saved", "run", run.ID, "error", err)
	}
	l.show(func(s *Status) {
		s.addRun(run)
		s.Current = nil
	})
	l.showRest()
	e.output.Close()
	l.observe(run)

	switch run.Result {
	case state.Succeeded:
		l.log.Info("run succeeded", args...)
	case state.Failed:
		l.log.Error("run failed", args...)
	default:
		l.log.Warn("run "+string(run.Result), args...)
	}
}

func (l *loop) observe(run state.Run) {
	for _, doubt := range run.InDoubt {
		l.log.Warn("in doubt after an interrupted run", "run", run.ID, "address", doubt.Address, "id", doubt.ID, "reason", doubt.Reason, "command", doubt.Command)
	}
	if l.once != nil {
		l.once.add(run)
	}
	if l.c.o.RunEnded != nil {
		l.c.o.RunEnded(run)
	}
}

// recovered records a run that died, which the driver has found.
func (l *loop) recovered(ctx context.Context, run state.Run) error {
	if _, err := l.store.Run(ctx, l.name, run.ID); err == nil && len(run.InDoubt) == 0 {
		return nil // it did end; only the last line of its journal was lost
	}
	run = l.describe(run)
	run.Member, run.Trigger = "", state.Trigger{Kind: state.TriggerRecovered}
	l.log.Warn("an earlier run was interrupted", "run", run.ID, "code", run.Error.Code, "error", run.Error.Message, "evidence", run.Error.Evidence)
	if err := l.store.SaveRun(ctx, run, nil, l.memory); err != nil {
		return err
	}
	l.show(func(s *Status) { s.addRun(run) })
	l.observe(run)
	return nil
}

// tell sends a notification if the task's condition has changed. The empty
// condition is a task that is well.
func (l *loop) tell(condition string, run state.Run) {
	was := l.memory.Announced
	if l.memory.Announced = condition; condition == was || condition == "" && was == notify.Drifted {
		return
	}
	e := notify.Event{Kind: cmp.Or(condition, notify.Recovered), Task: l.name, RunID: run.ID, Message: "The task is in step again."}
	if run.Error != nil {
		e.Code, e.Message, e.Advice = run.Error.Code, run.Error.Message, run.Error.Advice
	} else if drift := l.memory.Drift; condition == notify.Drifted {
		e.Message = "The infrastructure was changed outside Terraform. A repair means " + drift.Counts.String() + "."
		e.Advice = "Run `lockstep task run " + l.name + "` to repair it."
		if l.current.task.Drift.Action == "repair" {
			e.Advice = "Lockstep is repairing it. Find out what made the change."
		}
	}
	l.c.o.Notifier.Send(e)
}

// settleRejections answers the requests that need no run, and returns the rest.
func (l *loop) settleRejections(ctx context.Context, requests []request) []request {
	return slices.DeleteFunc(requests, func(req request) bool {
		if req.kind != "" {
			return false
		}
		if l.memory.Hold == nil || planID(l.memory.Hold.Plan) != req.plan {
			req.done <- result{err: refuse("task %q is no longer held for plan %s", l.name, req.plan)}
			return true
		}
		hold := *l.memory.Hold
		hold.RejectedBy = req.by
		l.memory.Hold, l.memory.Approval = &hold, nil
		l.saveMemory(ctx)
		l.showRest()
		l.log.Info("the held plan was rejected", "plan", req.plan, "by", req.by)
		req.done <- result{}
		return true
	})
}
