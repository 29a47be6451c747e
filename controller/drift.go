package controller

import (
	"context"
	"fmt"
	"time"

	"github.com/lockstep-sync/lockstep/driver"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/notify"
	"github.com/lockstep-sync/lockstep/state"
)

// driftPostponement is the longest pause before a check that had to yield is tried again.
const driftPostponement = 10 * time.Second

// scheduleDrift sets the next check, a tenth either side of the interval, so
// that tasks that started together drift apart.
func (l *loop) scheduleDrift() {
	interval := l.current.task.Drift.Interval
	if l.nextDrift = (time.Time{}); interval > 0 && l.once == nil {
		l.nextDrift = time.Now().Add(interval - interval/10 + l.c.ports.jitter(interval/5+1))
	}
}

// checkDrift plans the data last applied against the real infrastructure, so
// that whatever the plan shows is drift. It yields to any real work, and leaves
// no trace in the history unless it finds something new.
func (l *loop) checkDrift(ctx context.Context) {
	e := l.newEvent(state.Trigger{Kind: state.TriggerDrift})
	plan, err := l.planDrift(ctx, e)
	if failure.CodeOf(err) == failure.Interrupted || failure.CodeOf(err) == failure.LockHeld {
		l.nextDrift = time.Now().Add(min(l.current.task.Drift.Interval, driftPostponement))
		return
	}
	l.scheduleDrift()

	run := &e.run
	run.End, run.Result = time.Now(), state.Succeeded
	run.Error = l.c.o.Redactor.Error(failure.From(err, failure.HostError))
	run.Attempts = []state.Attempt{{Start: run.Start, End: run.End, Error: run.Error}}
	wasFailing, was := l.memory.Announced == notify.Failed, l.memory.Drift
	switch {
	case failure.CodeOf(err).Class() == failure.Held:
		l.due = state.TriggerRetry // a run finds the same, and knows how to hold
	case err != nil && wasFailing:
		l.log.Warn("the drift check failed again", "code", run.Error.Code, "error", run.Error.Message)
	case err != nil:
		run.Result = state.Failed
		l.tell(notify.Failed, *run)
		l.record(ctx, e)
	case !plan.Counts.Any():
		if l.log.Debug("no drift"); was != nil || wasFailing {
			l.memory.Drift, l.memory.OutOfStep = nil, time.Time{}
			l.tell("", *run)
			l.record(ctx, e)
		}
	case l.current.task.Drift.Action == "repair" || planID(was) != plan.ID || wasFailing:
		l.log.Warn("the infrastructure has drifted", "plan", plan.ID, "repair", plan.Counts.String(), "action", l.current.task.Drift.Action)
		l.memory.Drift, l.memory.OutOfStep = plan, earliest(l.memory.OutOfStep, run.Start)
		if l.current.task.Drift.Action == "repair" {
			l.due = state.TriggerDrift
			return
		}
		run.Drifted = true
		fmt.Fprint(e.output, plan.Text)
		l.tell(notify.Drifted, *run)
		l.record(ctx, e)
	}
}

func (l *loop) planDrift(ctx context.Context, e *event) (*state.Plan, error) {
	ctx, yield := context.WithCancel(ctx)
	defer yield()
	l.mu.Lock()
	if l.yield = yield; len(l.woken) > 0 {
		yield()
	}
	l.mu.Unlock()
	yielded := failure.New(failure.Interrupted, "the drift check yielded")

	slot := &slot{of: l.c.slots}
	if l.lag.hidesObjects() || !slot.borrow(yield) {
		return nil, yielded
	}
	defer slot.free()
	plan, err := l.planApplied(ctx, e)
	if ctx.Err() != nil {
		return nil, yielded
	}
	return plan, err
}

func (l *loop) planApplied(ctx context.Context, e *event) (*state.Plan, error) {
	in := driver.Input{Task: l.current.task, Snapshot: *l.applied}
	in.Task.Lock.Timeout = 0
	var err error
	if in.Providers, err = l.c.ports.resolve(ctx, l.current.providers); err != nil {
		return nil, err
	}
	locked, err := l.c.ports.terraform.Lock(ctx, in.Task, driver.LockOptions{RunID: e.run.ID, Operation: "OperationTypePlan", Claim: l.claim, Abort: l.c.o.Abort})
	if err != nil {
		return nil, err
	}
	defer locked.Unlock()
	return locked.Plan(ctx, driver.Request{Input: in, Output: e.output, Recovered: func(dead state.Run) error { return l.recovered(ctx, dead) }})
}
