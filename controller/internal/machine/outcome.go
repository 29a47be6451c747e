package machine

import (
	"cmp"
	"slices"

	"github.com/lockstep-sync/lockstep/controller/internal/attempt"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/notify"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// This file puts what Terraform has done into the run and the memory.

// noteOutcome records what an apply or a destroy did.
func (t *Task) noteOutcome(r *run, o attempt.Outcome) {
	t.restoreApprovals(r)
	wasApplying := r.phase == applying // so the store has it as begun, even if Terraform has changed nothing
	r.phase, r.outcome, r.planned, r.intendedMoves = afterApply, o, nil, state.Moves{}
	t.noteUnreturned(o.Timers.Unreturned)
	if o.Gated {
		t.stopAtGate(r)
		return
	}
	r.addResult(o.Result)
	t.noteApproval(r, o.ApprovedBy)
	t.backlog.tried = cmp.Or(o.Tried, t.backlog.tried)
	t.memory.Applied, t.memory.Device = o.Baseline, roster.EndRemovals(*o.Device, r.returned)
	if !r.removalEnded {
		t.memory.Removal = o.Removal
	}
	if o.Result.ConflictSettled && t.memory.Hold != nil && t.memory.Hold.Reason.Has(failure.StateConflict) {
		t.memory.Hold, r.state = nil, Running // a later loss is another hold, whatever comes of this run
	}
	t.spendApprovals(o.Result)
	if o.RemovedBlindly {
		t.log(Warn, "it is not known here what the task had applied, so objects were destroyed with no drain and before its dependents ran")
	}

	switch {
	case r.destroys() && o.Err == nil:
		r.destroyed = o.Snapshot
		t.noteMoves(r, o.Baseline, nil)
	case r.destroys():
	case o.Err == nil:
		t.noteMoves(r, o.Baseline, o.Snapshot.Services)
		t.memory.Applied, t.memory.Basis = o.Summary.WithData(o.Snapshot).WithKept(o.Baseline), o.Basis
		t.noteQuarantines(o.Timers)
		if !r.attempt.NoRefresh || t.nextDrift.IsZero() {
			t.scheduleDriftCheck()
		}
	case o.Result.Started, o.Reached != nil:
		t.notePartialApply(r, o)
	}
	if o.Err == nil || o.HooksDueDespiteErr {
		t.markHooksDue(r)
	}
	if o.Err != nil && (o.Plan != nil || o.Err.Has(failure.CreateInDoubt)) && !r.destroys() { // or else the answer would meet another plan, or a failure
		t.noteQuarantines(o.Timers)
	}
	if o.Err == nil || o.Result.Started || wasApplying { // before a hook or another task acts on it
		t.saveMemory()
	}
}

// noteApproval keeps with a run who has approved it, if anybody, and what they were shown.
func (t *Task) noteApproval(r *run, by string) {
	r.record.ApprovedBy = cmp.Or(by, r.record.ApprovedBy)
	if hold := t.memory.Hold; by != "" && hold != nil && r.record.Approved == nil {
		r.record.Approved = hold.Plan
	}
}

// notePartialApply keeps what is remembered of the device true after an apply that failed part of the way.
func (t *Task) notePartialApply(r *run, o attempt.Outcome) {
	t.memory.Applied.AddPartial(o.Summary)
	if o.Reached != nil {
		t.noteMoves(r, o.Baseline, o.Reached)
		t.memory.Applied = t.memory.Applied.WithData(o.Snapshot.WithServices(o.Reached))
	}
	isKnown := o.Reached != nil && r.changing.OnlyInstances
	if !isKnown && (!t.desired.Gate.IsPartial() || r.override) { // so no freeze can tell an addition from a removal
		t.memory.Basis.Definition = ""
	}
}

// noteQuarantines keeps an attempt's quarantines and evictions, and has the next failure announced if it is about another instance.
func (t *Task) noteQuarantines(now state.Timers) {
	for key := range now.Quarantined {
		if _, known := t.memory.Timers.Quarantined[key]; !known && t.memory.Announced == notify.Failed {
			t.memory.Announced = ""
		}
	}
	t.memory.Timers.Quarantined, t.memory.Timers.Evicted = now.Quarantined, now.Evicted
	t.invalidateDesired()
}

// addResult adds an attempt's result to the run's record.
func (r *run) addResult(out workspace.Result) {
	r.attempt.Engine, r.attempt.Timing = out.Engine.Seconds(), out.Timing
	if r.attempt.Parallelism > 0 { // the operator's own limit may be lower still
		r.attempt.Parallelism = cmp.Or(out.Parallelism, r.attempt.Parallelism)
	}
	r.noteUpgrade(out)
	sum, record := r.result.Add(out), &r.record
	sum.Changes = sum.Changes[:min(len(sum.Changes), state.MaxChanges)]
	r.result = sum
	record.Counts, record.Changes, record.Adopted, record.InDoubt, record.Settled = sum.Counts, sum.Changes, sum.Adopted, sum.InDoubt, sum.Settled
	record.ProviderUse, record.Versions, record.Checkpoint = sum.ProviderUse, sum.Versions, sum.Checkpoint
}

// markHooksDue makes the hooks due for a run that has applied. They stay due, in
// the store, until they succeed, and the changes of later runs are added to theirs.
func (t *Task) markHooksDue(r *run) {
	if !t.current.HasHooks {
		t.memory.HooksDue = nil
		return
	}
	t.reportStart(r)
	record := r.record
	record.End, record.Result, record.Approved = t.now, state.Succeeded, nil
	if earlier := t.memory.HooksDue; earlier != nil && earlier.ID != record.ID {
		record.Counts = record.Counts.Plus(earlier.Counts)
		record.Changes = slices.Concat(earlier.Changes[:min(len(earlier.Changes), state.MaxChanges)], record.Changes)
	}
	t.memory.HooksDue = &record
}

// noteFullSuccess is called once an apply and its hooks have succeeded: only now does the device act on it.
func (t *Task) noteFullSuccess(r *run) {
	if t.memory.Drift != nil && r.attempt.NoRefresh && !t.backlog.retries.refreshed { // so it has not seen the drift
		t.markDriftedUnsure()
	} else {
		t.memory.Drift = nil
	}
}

// startDraining is called as an attempt ends. One that is held for a create in doubt may have told the device all the same.
func (t *Task) startDraining() {
	if data := t.memory.Applied.Data(); data != nil && t.policy().Instances.Drain > 0 {
		t.memory.Timers = roster.StartDraining(t.now, t.memory.Timers, t.memory.Device, data.Services)
	}
}

// markReplacedUnsure marks as unsure the unchanged instances that an apply takes off only to put them back.
// The attempt's next record of the device replaces that.
func (t *Task) markReplacedUnsure(r *run, destroys []state.Change) {
	applied := t.memory.Applied.Data()
	if applied == nil {
		return
	}
	if addresses := roster.SharedDestroys(destroys, applied.Services, r.changing.Instances, r.changing.OnlyInstances); len(addresses) > 0 {
		r.replacing, t.memory.Device = true, roster.MarkResourcesUnsure(t.now, t.memory.Device, addresses, applied.Services, r.changing.Instances)
		t.saveMemory()
	}
}

// noteMoves keeps, for `lockstep why`, what a successful apply or destroy has done to each instance.
func (t *Task) noteMoves(r *run, applied snapshot.Summary, now roster.Instances) {
	if moves := t.movesOf(r, applied, now, r.record.Counts.Any()); len(moves.Instances) > 0 {
		t.emit(Moved{moves})
	}
}

func (t *Task) movesOf(r *run, applied snapshot.Summary, now roster.Instances, changes bool) state.Moves {
	var before roster.Instances
	arrival := state.MoveAdded
	if data := applied.Data(); data != nil {
		before = data.Services
	} else if applied.Digest != "" || !changes {
		arrival = state.MoveFound
	}
	moves := state.Moves{Task: t.options.Name, Run: r.record.ID, Time: t.now, Since: r.record.Trigger.At, By: r.record.Trigger.By, ApprovedBy: r.record.ApprovedBy}
	for _, key := range roster.Changes(before, now) {
		was, had := before[key]
		instance, stays := now[key]
		move := state.Movement{Key: key, Kind: state.MoveChanged}
		switch {
		case !stays:
			instance, move.Kind = was, state.MoveRemoved
		case !had:
			move.Kind, move.Since = arrival, t.memory.Timers.Waiting[key]
		case instance.Status == snapshot.Draining && t.memory.Device.Undrained[key] == state.Live:
			move.Kind = state.MoveKept
		case instance.Status == snapshot.Draining:
			move.Kind = state.MoveDraining
		case was.Endpoint() != instance.Endpoint():
			move.Was = was.Endpoint()
		}
		move.ID, move.Service, move.Node, move.Endpoint = instance.ID, instance.Name, instance.Node, instance.Endpoint()
		moves.Instances = append(moves.Instances, move)
	}
	return moves
}
