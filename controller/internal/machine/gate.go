package machine

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// This file keeps what the task is to apply up to date, and has it wait while a gate is shut.

// basis is what the last decision was made from, as far as that can be compared cheaply.
type basis struct {
	definition *roster.Definition
	digests    roster.Digests
	data       *snapshot.Snapshot
	applied    *snapshot.Contents
}

func (t *Task) basis() basis {
	return basis{t.current, t.consul.seen.Digests, t.consul.seen.Data, t.memory.Applied.Contents}
}

func (t *Task) desiredIsStale() bool {
	return t.decidedFrom != t.basis() || t.reached(t.desired.Next)
}

// forgetDesired is for a change that basis does not show.
func (t *Task) forgetDesired() { t.decidedFrom = basis{} }

func (t *Task) decide() {
	t.desired, t.decidedFrom = roster.Decide(t.now, t.current, t.memory, t.consul.seen, t.constraints, roster.Options{Unbuffered: t.options.Once, Once: t.options.Once}), t.basis()
	if was := t.consul.digests.Trigger; was != "" && was != t.desired.Digests.Trigger {
		t.burst.note(t.now, t.policy().BufferPeriod.Min)
	}
	t.consul.digests = t.desired.Digests
	if t.consul.digests.Trigger != t.backlog.tried.Trigger && !t.checkIsOverdue() {
		t.yieldDriftCheck()
	}

	if t.removalIsUndone() {
		t.lapseRemoval("one of its instances is back")
	}

	was, now := t.memory.Timers, t.desired.Roster.Timers
	t.memory.Timers = now
	if !maps.Equal(was.Waiting, now.Waiting) || !maps.Equal(was.Missing, now.Missing) || !maps.Equal(was.Unreturned, now.Unreturned) ||
		!maps.Equal(was.Quarantined, now.Quarantined) || !maps.EqualFunc(was.Evicted, now.Evicted, slices.Equal) {
		t.saveMemory()
	}
	if !t.desired.Roster.Has(state.Gated, state.Ordered) {
		t.keptBack = never
	} else if t.keptBack.IsZero() {
		t.keptBack = t.now
	}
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

// nextAtGate starts nothing but what a freeze allows. All other work keeps until the gate opens.
func (t *Task) nextAtGate(hasWork bool, bufferEnd time.Time) decision {
	b := &t.backlog
	isNew := t.consul.digests.Roster != b.tried.Roster
	switch {
	case t.options.Once && (t.desired.Shut || !b.retries.failing() && !isNew):
		t.emit(GiveUp{t.desired.Gate.Reason.ForTask(t.options.Name)})
		t.ownership = ending
	case t.desired.Shut && t.memory.Hold != nil:
		return t.waitIn(Held, never)
	case t.desired.Shut && !hasWork && !b.retries.failing():
		return t.nextAtRest()
	case t.desired.Shut:
		return t.waitIn(Gated, never)
	case isNew && t.reached(bufferEnd):
		t.beginPartialRun(state.TriggerChange)
	case isNew:
		return t.waitIn(Buffering, bufferEnd)
	case t.reached(b.nextRetry):
		t.beginPartialRun(state.TriggerRetry)
	case t.memory.Hold != nil:
		return t.waitIn(Held, b.nextRetry)
	default:
		return t.waitIn(Gated, b.nextRetry)
	}
	return lookAgain
}

// beginPartialRun applies what a freeze allows, and leaves a whole run due for its end.
func (t *Task) beginPartialRun(kind state.TriggerKind) {
	later := t.backlog.due
	later.kind = cmp.Or(later.kind, state.TriggerChange)
	t.beginRun(kind, "")
	t.backlog.due = later
}

// isShutFor reports whether a run may make no further attempt.
func (t *Task) isShutFor(r *run) bool {
	passes := r.override && len(t.desired.Gate.Beyond(r.only)) == 0
	return t.desired.Shut && !passes && r.destroyed == nil
}

// noteOverrides lets a run pass what any of its requests overrides, and puts that on its record.
func (t *Task) noteOverrides(r *run) {
	gate, passesAll := t.desired.Gate, false
	for _, request := range r.requests {
		if request.Override && !admitsApproval(gate, request) {
			r.override, r.only, passesAll = true, append(r.only, request.Only...), passesAll || len(request.Only) == 0
		}
	}
	if passesAll {
		r.only = nil
	}
	if r.override && gate != nil {
		r.record.Trigger.Overrides = roster.Describe(gate.Causes)
	}
}

// stopAtGate ends a run whose attempt has found the gate shut, and leaves its work to be done.
func (t *Task) stopAtGate(r *run) {
	r.calledOff = true
	if !r.destroys() {
		t.backlog.due.kind = cmp.Or(t.backlog.due.kind, state.TriggerRetry)
	}
}

// admitsApproval reports whether a request approves a plan of just what a freeze allows.
func admitsApproval(g *roster.Gate, r Request) bool {
	return g != nil && g.HasAllowedChange && r.Kind == AskApprove
}

// gateRefusal returns why a request can't pass a gate, or nil.
func gateRefusal(g *roster.Gate, r Request, task string) error {
	switch {
	case g == nil, r.Kind == AskReject, r.Kind == AskCancel:
		return nil
	case g.Reason.Code == failure.AwaitsDependency && r.Kind == AskDestroy:
		return nil
	case g.Reason.Code == failure.AwaitsDependency:
		return Refuse("task %q can't run yet: %s", task, g.Reason.Message)
	case r.Override && len(g.Beyond(r.Only)) == 0, admitsApproval(g, r) && r.approval.Code != failure.Frozen:
		return nil
	case r.Override:
		return Refuse("the override of task %q does not name all that holds it now: %s; look at it again", task, roster.Describe(g.Beyond(r.Only)))
	}
	return Refuse("task %q is %s: %s; a run, an approval, an upgrade or a destroy goes ahead with -override (in the API, override=true)", task, g.Reason.Code, g.Reason.Message)
}

// noteDelivery follows an apply whose hooks have succeeded too: only now does the device act on it.
func (t *Task) noteDelivery(r *run) {
	if t.memory.Drift != nil && r.attempt.NoRefresh && !t.backlog.retries.refreshed { // so it has not seen the drift
		t.doubtDrifted()
	} else {
		t.memory.Drift = nil
	}
	if data := t.memory.Applied.Data(); data != nil && t.policy().Instances.Drain > 0 {
		t.memory.Timers = roster.StartDraining(t.now, t.memory.Timers, data.Services)
		t.forgetDesired()
	}
}
