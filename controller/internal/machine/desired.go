package machine

import (
	"maps"
	"slices"

	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// This file keeps what the task is to apply up to date.

// decisionInputs is what a decision is made from, as far as that can be compared cheaply.
type decisionInputs struct {
	definition *roster.Definition
	digests    roster.Digests
	data       *snapshot.Snapshot
	applied    *snapshot.Contents
}

func (t *Task) decisionInputs() decisionInputs {
	return decisionInputs{t.current, t.consul.seen.Digests, t.consul.seen.Data, t.memory.Applied.Contents}
}

func (t *Task) desiredIsStale() bool {
	return t.decidedFrom != t.decisionInputs() || t.reached(t.desired.Next)
}

// invalidateDesired forces a new decision, after a change that decisionInputs does not show.
func (t *Task) invalidateDesired() { t.decidedFrom = decisionInputs{} }

func (t *Task) decide() {
	if t.endRemovalsOfReturned() {
		t.saveMemory()
	}
	t.desired = roster.Decide(t.now, t.current, t.memory, t.consul.seen, t.constraints, roster.Options{Unbuffered: t.options.Once, Once: t.options.Once})
	t.decidedFrom = t.decisionInputs()
	if was := t.consul.digests.Trigger; was != "" && was != t.desired.Digests.Trigger {
		t.burst.note(t.now, t.policy().BufferPeriod.Min)
	}
	t.consul.digests = t.desired.Digests
	if t.consul.digests.Trigger != t.backlog.tried.Trigger && !t.checkIsOverdue() {
		t.yieldDriftCheck()
	}

	if t.removalIsUndone() {
		t.abortRemoval("one of its instances is back")
	}

	was, now := t.memory.Timers, t.desired.Roster.Timers
	t.memory.Timers = now
	if !maps.Equal(was.Waiting, now.Waiting) || !maps.Equal(was.Missing, now.Missing) || !maps.Equal(was.Unreturned, now.Unreturned) ||
		!maps.Equal(was.Quarantined, now.Quarantined) || !maps.EqualFunc(was.Evicted, now.Evicted, slices.Equal) {
		t.saveMemory()
	}
	if !t.desired.Roster.Has(state.Gated, state.Ordered) {
		t.gatedSince = never
	} else if t.gatedSince.IsZero() {
		t.gatedSince = t.now
	}
}

// endRemovalsOfReturned reports whether any instance has come back while it was being removed. The attempt does not hear of that.
func (t *Task) endRemovalsOfReturned() bool {
	back := roster.BackFromRemoval(t.memory.Device, t.consul.seen)
	if len(back) == 0 {
		return false
	}
	t.memory.Device = roster.EndRemovals(t.memory.Device, back)
	if t.run != nil {
		t.run.returned = append(t.run.returned, back...)
	}
	return true
}

// hasApplied reports whether the last successful run had the data that a run would have now.
func (t *Task) hasApplied() bool {
	switch now := t.consul.digests; {
	case now.Roster != "":
		return !t.desired.Roster.Pending && t.consul.seen.Rest == t.memory.Basis.Rest && !t.constraints.HasNewOutputs(t.memory.Basis)
	case now.KeepsMissing:
		return !t.desired.Roster.Pending && t.desired.Rest == t.memory.Basis.Rest
	default: // a run during a blip has the digest of data that it did not apply in full
		return now.All == t.memory.Applied.Digest && !t.desired.Roster.Pending
	}
}
