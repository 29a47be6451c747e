package controller

import (
	"context"
	"fmt"
	"time"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/runlog"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/state/store"
)

// This file keeps a crash from erasing a run.

// openRun is the run in progress, once it has been announced.
type openRun struct {
	id   string
	next time.Time // when it is looked at again

	// These are as it was last stored.
	storedAt time.Time
	approved bool
	written  int // of its output
	whole    int // of that, in one piece
	parts    int // that were added to that piece
}

// pauseBetweenSaves is the pause after it took some time to store so many bytes. It is a second, unless the store is
// slow or a run floods its output.
func pauseBetweenSaves(took time.Duration, stored int) time.Duration {
	const bytesPerSecond = 256 << 10
	return max(time.Second, 5*took, time.Duration(stored/bytesPerSecond)*time.Second)
}

// saveOpenRun stores the run in progress, if that is due: soon after it has printed anything, and ever less often while it is quiet.
func (t *taskLoop) saveOpenRun() {
	view, now := t.task.View(), time.Now()
	current := view.Current
	if current == nil || current.ID != t.open.id {
		t.open = openRun{}
		return
	}
	wasApproved := current.ApprovedBy != "" && !t.open.approved
	if now.Before(t.open.next) && !wasApproved {
		return
	}
	output, stored := t.open.withOutput(t.output)
	if len(output.Text) > 0 || wasApproved || now.Sub(t.open.storedAt) >= now.Sub(current.Start)/20 {
		run := *current
		run.End, stored.storedAt = now, now
		ctx, cancel := context.WithTimeout(t.claim.ctx, time.Second)
		defer cancel()
		if t.claim.store.SaveOpenRun(ctx, run, view.IntendedMoves, output) == nil { // the run's end reports a store that fails
			t.open = stored
		}
	}
	t.open.approved, t.open.next = current.ApprovedBy != "", time.Now().Add(pauseBetweenSaves(time.Since(now), len(output.Text)))
}

// withOutput returns what the store lacks of a run's output, and the run as it is once that is stored.
func (o openRun) withOutput(output *runlog.Output) (store.OutputPart, openRun) {
	added, end := output.Since(o.written)
	switch {
	case end == o.written:
		return store.OutputPart{}, o
	case o.parts < store.MaxOutputParts && end-o.whole <= store.MaxAddedOutput:
		o.written, o.parts = end, o.parts+1
		return store.OutputPart{Number: o.parts, Text: added}, o
	}
	all, end := output.Since(0)
	o.written, o.whole, o.parts = end, end, 0
	return store.OutputPart{Text: all}, o
}

// endDeadRun marks as interrupted a run that its daemon never ended. It returns the last line of its output.
func endDeadRun(run *state.Run) []byte {
	run.Result, run.Trigger.Kind = state.Interrupted, state.TriggerRecovered
	run.Error = failure.New(failure.Interrupted, "the run ended without a word; this is what was last stored of it").ForTask(run.Task)
	return noteOfMissingOutput("the run was killed", run.End)
}

func noteOfMissingOutput(why string, storedAt time.Time) []byte {
	return fmt.Appendf(nil, "\nLockstep: %s, so whatever it printed after %s is missing\n", why, storedAt.UTC().Format(time.RFC3339))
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
