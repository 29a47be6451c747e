package machine

import (
	"cmp"
	"time"

	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// This file has what a task does while a freeze, a pause or a dependency keeps it back.

// nextAtGate starts nothing but what a freeze allows. All other work keeps until the gate opens.
func (t *Task) nextAtGate(hasWork bool, bufferEnd time.Time) decision {
	b := &t.backlog
	isNew := t.consul.digests.Roster != b.tried.Roster
	switch {
	case t.options.Once && (t.desired.Blocked || !b.retries.failing() && !isNew):
		t.emit(GiveUp{t.desired.Gate.Reason.ForTask(t.options.Name)})
		t.ownership = ending
	case t.desired.Blocked && t.memory.Hold != nil:
		return t.waitIn(Held, never)
	case t.desired.Blocked && !hasWork && !b.retries.failing():
		return t.nextAtRest()
	case t.desired.Blocked:
		return t.waitIn(Gated, never)
	case isNew && t.reached(bufferEnd):
		t.beginRunInFreeze(state.TriggerChange)
	case isNew:
		return t.waitIn(Buffering, bufferEnd)
	case t.reached(b.nextRetry):
		t.beginRunInFreeze(state.TriggerRetry)
	case t.memory.Hold != nil:
		return t.waitIn(Held, b.nextRetry)
	default:
		return t.waitIn(Gated, b.nextRetry)
	}
	return lookAgain
}

// beginRunInFreeze applies what a freeze allows, and leaves a whole run due for its end.
func (t *Task) beginRunInFreeze(kind state.TriggerKind) {
	later := t.backlog.due
	later.kind = cmp.Or(later.kind, state.TriggerChange)
	t.beginRun(kind, "")
	t.backlog.due = later
}

// gateBlocks reports whether a run may make no further attempt.
func (t *Task) gateBlocks(r *run) bool {
	passes := r.override && len(t.desired.Gate.NotOverridden(r.overrideIDs)) == 0
	return t.desired.Blocked && !passes && r.destroyed == nil
}

// noteOverrides lets a run pass what any of its requests overrides, and puts that on its record.
func (t *Task) noteOverrides(r *run) {
	gate, passesAll := t.desired.Gate, false
	for _, request := range r.requests {
		if request.Override && !admitsApproval(gate, request) {
			r.override, r.overrideIDs, passesAll = true, append(r.overrideIDs, request.Only...), passesAll || len(request.Only) == 0
		}
	}
	if passesAll {
		r.overrideIDs = nil
	}
	if r.override && gate != nil {
		r.record.Trigger.Overrides = roster.Describe(gate.Causes)
	}
}

// stopAtGate ends a run whose attempt was blocked by a gate, and leaves its work to be done.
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
	case r.Override && len(g.NotOverridden(r.Only)) == 0, admitsApproval(g, r) && r.approval.Code != failure.Frozen:
		return nil
	case r.Override:
		return Refuse("the override of task %q does not name all that holds it now: %s; look at it again", task, roster.Describe(g.NotOverridden(r.Only)))
	}
	return Refuse("task %q is %s: %s; a run, an approval, an upgrade or a destroy goes ahead with -override (in the API, override=true)", task, g.Reason.Code, g.Reason.Message)
}
