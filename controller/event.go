package controller

import (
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
	if trigger.Kind == state.TriggerDestroy {
		defer l.setAside(e)()
	}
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

// setAside clears the way for a destroy. If that destroys nothing, restore
// gives the task back the work that it had pending.
func (l *loop) setAside(e *event) (restore func()) {
	was := *l
	l.retries = retries{}
	return func() {
		if !e.run.Counts.Any() {
			l.tried, l.due, l.buffer, l.retries, l.nextRetry = was.tried, was.due, was.buffer, was.retries, was.nextRetry
		}
	}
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
		select {
		case <-ctx.Done():
			return err
		case <-l.nudge:
			return err
		case <-time.After(pause):
		}
		if consul.Outage(err) { // an election must not use up the attempts
			l.c.ports.watches.AwaitService(ctx, min(electionLimit, policy.Timeout))
		}
	}
}

// pause is the time until the next attempt. In -once, the last comes at retry.timeout.
func (l *loop) pause() time.Duration {
	policy := l.current.task.Retry
	if l.once != nil {
		return max(min(l.retries.pause(policy, l.c.ports.jitter), time.Until(l.retries.since.Add(policy.Timeout))), 0)
	}
	return l.retries.pause(policy, l.c.ports.jitter)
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
