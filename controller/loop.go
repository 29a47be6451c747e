package controller

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hashicorp/cronexpr"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/lease"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/watch"
	"github.com/lockstep-sync/lockstep/state"
)

// loop is what a task's goroutine knows. Nothing else touches it.
type loop struct {
	*runner
	claim *lease.Lock // nil for a single daemon
	store *state.Store
	once  *Report // set in -once

	current *definition
	watches subscription // nil while the task is disabled
	memory  state.Memory

	due     state.TriggerKind  // a run that is owed whatever the data
	tried   digested           // by the latest run, whatever came of it
	applied *snapshot.Snapshot // by the latest run that succeeded
	buffer  buffer
	retries retries
	lag     lag
	blocked *failure.Error // why Consul's data can't be read
	since   time.Time      // when that began

	nextRetry, nextTick, nextDrift time.Time
}

func newLoop(r *runner, claim *lease.Lock) *loop {
	return &loop{runner: r, claim: claim, store: r.c.o.Store.Fenced(claim)}
}

func (l *loop) load(ctx context.Context) (err error) {
	if l.memory, err = l.store.Memory(ctx, l.name); err != nil {
		return err
	}
	runs, err := l.store.Runs(ctx, l.name, recentRuns)
	if err != nil {
		return err
	}
	l.show(func(s *Status) {
		for _, run := range runs {
			s.addRun(run)
		}
		s.remember(l.memory)
	})
	return nil
}

func (l *loop) close() {
	if l.watches != nil {
		l.watches.Close()
		l.watches = nil
	}
}

// wait returns when the task is woken, or at the given time if there is one.
func (l *loop) wait(ctx context.Context, until time.Time) {
	var timeout <-chan time.Time
	if !until.IsZero() {
		timeout = time.After(time.Until(until))
	}
	select {
	case <-ctx.Done():
	case <-l.woken:
	case <-timeout:
	}
}

// step looks at the task once, and runs it if a run is due. It returns when to
// look again, or the zero time if only a wake-up can make a difference.
func (l *loop) step(ctx context.Context) time.Time {
	if l.takeDefinition(); l.current == nil {
		return time.Now() // it was deleted before its first look
	}
	task := l.current.task
	if !task.Enabled && !l.wantsDestroy() {
		l.close()
		if requests := l.takeRequests(); l.definition() == l.current && !slices.ContainsFunc(requests, isDestroy) {
			answer(requests, state.Run{}, refuse("task %q is disabled", l.name))
		} else {
			l.requeue(requests) // it has only just been enabled, or asked to destroy
		}
		l.showPhase(Disabled, "")
		return time.Time{}
	}
	if l.watches == nil {
		l.watches = l.c.ports.watches.Subscribe(task, l.wake)
	}

	reading, err := l.readWatches()
	if err != nil {
		return l.blockedBy(ctx, err)
	}
	l.unblock()

	now := time.Now()
	changed := reading.Trigger != l.tried.Trigger ||
		// A task that is held or failing may be freed by any of its data.
		reading.Digest != l.tried.Digest && (l.memory.Hold != nil || l.retries.failing())
	if changed || l.due != "" {
		l.buffer.note(reading.Trigger, now)
	} else {
		l.buffer = buffer{} // the data is back to what it was
	}

	requests := l.settleRejections(ctx, l.takeRequests())
	trigger := state.Trigger{At: l.buffer.first}
	switch {
	case len(requests) > 0:
		trigger.Kind, trigger.By = requests[0].kind, requests[0].by
	case l.due != "" && (!l.buffer.applies || reached(l.buffer.end(task.BufferPeriod), now)):
		trigger.Kind = l.due
	case l.due != "":
	case reached(l.nextTick, now):
		trigger.Kind = state.TriggerSchedule
	case changed && (l.once != nil || reached(l.buffer.end(task.BufferPeriod), now)):
		trigger.Kind = state.TriggerChange
	case reached(l.nextRetry, now) && (!changed || l.memory.Hold == nil):
		trigger.Kind = state.TriggerRetry
	}
	if trigger.Kind != "" {
		l.runEvent(ctx, trigger, requests)
		return now
	}

	if !l.buffer.first.IsZero() {
		l.show(func(s *Status) {
			s.Phase, s.Detail, s.OutOfStep = Buffering, "", earliest(l.memory.OutOfStep, l.buffer.first)
		})
		if l.due != "" || l.memory.Hold != nil {
			return l.buffer.end(task.BufferPeriod)
		}
		return earliest(l.buffer.end(task.BufferPeriod), l.nextRetry, l.nextTick)
	}
	l.noteIndexes(ctx, reading)
	l.showRest()
	if l.applied == nil || l.memory.Hold != nil || l.retries.failing() {
		return earliest(l.nextRetry, l.nextTick)
	}
	if reached(l.nextDrift, now) {
		l.checkDrift(ctx)
		return now
	}
	return earliest(l.nextTick, l.nextDrift)
}

// takeDefinition starts afresh if the task has been redefined.
func (l *loop) takeDefinition() {
	l.mu.Lock()
	d, added, buffered := l.def, l.added, l.buffered
	l.mu.Unlock()
	if d == nil || d == l.current {
		return
	}
	l.due = state.TriggerConfig
	if l.current == nil && !added {
		l.due = state.TriggerStart
	}
	// The new watches start before the old ones end, so that those in common stay up.
	old := l.watches
	if l.watches = nil; d.task.Enabled {
		l.watches = l.c.ports.watches.Subscribe(d.task, l.wake)
	}
	if old != nil {
		old.Close()
	}
	l.current, l.retries, l.buffer = d, retries{}, buffer{applies: buffered}
	l.nextRetry = time.Time{}
	l.scheduleTick()
}

func (l *loop) scheduleTick() {
	if l.nextTick = (time.Time{}); l.current.task.Condition.Schedule != nil && l.once == nil {
		l.nextTick = cronexpr.MustParse(l.current.task.Condition.Schedule.Cron).Next(time.Now())
	}
}

// showRest shows the phase of a task that has nothing to do just now.
func (l *loop) showRest() {
	l.show(func(s *Status) {
		s.remember(l.memory)
		s.Phase, s.Detail, s.Queued, s.NextRetry = Idle, "", false, time.Time{}
		if l.memory.Hold != nil {
			s.Phase = Held
		} else if l.retries.failing() {
			s.Phase, s.NextRetry = Retrying, l.nextRetry
		}
	})
}

// blockedBy waits for Consul. An outage is no run, and makes no event. A
// refusal does, once, so that status and notifications tell of it.
func (l *loop) blockedBy(ctx context.Context, err error) time.Time {
	if errors.Is(err, watch.ErrPending) {
		if l.due != "" {
			l.showPhase(Waiting, "for Consul's first answer")
		}
		return time.Time{}
	}
	cause := l.c.o.Redactor.Error(failure.From(err, failure.ConsulUnreachable))
	if l.blocked == nil {
		l.since = time.Now()
	}
	if l.blocked == nil || l.blocked.Code != cause.Code {
		l.log.Warn("waiting for Consul", "code", cause.Code, "error", cause.Message, "evidence", cause.Evidence)
		if cause.Code.Class() == failure.Permanent {
			e := l.newEvent(state.Trigger{Kind: cmp.Or(l.due, state.TriggerChange)})
			e.run.Attempts = []state.Attempt{{Start: e.run.Start, End: e.run.Start, Error: cause}}
			l.closeEvent(ctx, e, cause)
			l.due = cmp.Or(l.due, state.TriggerRetry)
		}
	}
	l.blocked = cause
	l.failRequests(cause)
	l.show(func(s *Status) { s.Phase, s.Detail, s.Error = Waiting, "for Consul", cause })
	return time.Time{}
}

func (l *loop) unblock() {
	if l.blocked != nil {
		l.blocked = nil
		l.show(func(s *Status) { s.remember(l.memory) })
	}
}

// noteIndexes keeps the memory of what was applied in step with a Consul that
// was rebuilt with the same data. Its lower indexes would otherwise cast doubt
// on the next instance that leaves.
func (l *loop) noteIndexes(ctx context.Context, reading digested) {
	if reading.Digest != l.memory.Applied.Digest {
		return
	}
	l.watches.Trust()
	summary := reading.Summary()
	behind := summary.Indexes.Behind(l.memory.Applied.Indexes) || l.memory.Applied.Rewind != nil
	for key, source := range summary.Sources {
		behind = behind || source.Index < l.memory.Applied.Sources[key].Index
	}
	if behind {
		l.memory.Applied = summary
		l.saveMemory(ctx)
	}
}

func (l *loop) saveMemory(ctx context.Context) {
	if err := l.store.SaveMemory(context.WithoutCancel(ctx), l.name, l.memory); err != nil {
		l.log.Error("the task's records could not be saved", "error", err)
	}
}

func reached(t, now time.Time) bool { return !t.IsZero() && !now.Before(t) }

// earliest ignores zero times.
func earliest(times ...time.Time) (first time.Time) {
	for _, t := range times {
		if first.IsZero() || !t.IsZero() && t.Before(first) {
			first = t
		}
	}
	return first
}
