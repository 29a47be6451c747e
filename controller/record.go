package controller

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/notify"
	"github.com/lockstep-sync/lockstep/state"
)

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
	next := &state.Hold{Reason: reason, Since: time.Now(), Plan: plan, Input: l.tried.Digest, ReplaceTainted: l.memory.MayReplaceTainted()}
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
	l.c.ports.notify(e)
}
