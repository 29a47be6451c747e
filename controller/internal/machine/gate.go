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
