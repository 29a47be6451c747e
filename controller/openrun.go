package controller

import (
	"context"
	"time"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// This file keeps a crash from erasing a run.

// openRun is the run in progress, once it has been announced.
type openRun struct {
	id       string
	next     time.Time // when it is stored again
	approved bool      // as it was last stored
	written  int       // of its output
}

// keepEvery grows with a run's age and its output, which is stored whole each time.
func keepEvery(age time.Duration, output int) time.Duration {
	const bytesPerSecond = 100 << 10
	return max(time.Second, age/20, time.Duration(min(output, 1<<20)/bytesPerSecond)*time.Second)
}

// keepOpenRun stores the run in progress, if that is due.
func (t *taskLoop) keepOpenRun() {
	view, now := t.task.View(), time.Now()
	current := view.Current
	if current == nil || current.ID != t.open.id {
		t.open = openRun{}
		return
	}
	approved := current.ApprovedBy != ""
	if now.Before(t.open.next) && approved == t.open.approved {
		return
	}
	t.open.approved = approved
	run, written := *current, t.output.Len()
	run.End = now
	var output []byte
	if written > t.open.written {
		output = t.output.Bytes()
	}
	ctx, cancel := context.WithTimeout(t.claim.ctx, time.Second)
	defer cancel()
	if t.claim.store.SaveOpenRun(ctx, run, view.Intended, output) == nil { // the run's end reports a store that fails
		t.open.written = written
	}
	t.open.next = time.Now().Add(keepEvery(now.Sub(run.Start), written))
}

// endDeadRun is for a run that its daemon never ended.
func endDeadRun(run *state.Run) {
	run.Result, run.Trigger.Kind = state.Interrupted, state.TriggerRecovered
	run.Error = failure.New(failure.Interrupted, "the run ended without a word; this is what was last stored of it").About(run.Task)
}

// withStored completes a dead run, as its journal has it, with what endDeadRun has left.
func withStored(dead, stored state.Run) state.Run {
	dead.Start, dead.Trigger, dead.Member = stored.Start, stored.Trigger, stored.Member
	dead.ApprovedBy, dead.Approved = stored.ApprovedBy, stored.Approved
	if stored.End.After(dead.End) {
		dead.End = stored.End
	}
	return dead
}
