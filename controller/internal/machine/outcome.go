package machine

import (
	"cmp"
	"slices"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/notify"
	"github.com/lockstep-sync/lockstep/state"
)

// This file puts what Terraform has done into the run and the memory.

// noteOutcome takes in what an apply or a destroy did.
func (t *Task) noteOutcome(r *run, f Finished) {
	r.addOutcome(f.Outcome)
	t.noteApproval(r, f.ApprovedBy)
	t.backlog.tried = cmp.Or(f.Tried, t.backlog.tried)
	t.memory.Applied = f.Baseline
	if hold := t.memory.Hold; f.Outcome.ConflictSettled && hold != nil && hold.Reason.Code == failure.StateConflict {
		t.memory.Hold, r.state = nil, Running // a later loss is another hold, whatever comes of this run
	}
	if (f.Outcome.Started || f.Outcome.ConflictSettled) && t.hasGrant() {
		t.spendGrant()
		t.saveMemory() // or a kill before the run's end would bring it back
	}

	switch {
	case r.destroys() && f.Err == nil:
		r.destroyed = f.Snapshot
		t.noteMoves(r, f.Baseline, nil)
	case r.destroys():
	case f.Err == nil:
		t.noteMoves(r, f.Baseline, f.Snapshot.Services)
		t.memory.Applied = f.Summary.WithData(f.Snapshot)
		t.memory.Basis = f.Basis
		t.noteQuarantines(f.Quarantined)
		if !r.attempt.NoRefresh || t.nextDrift.IsZero() {
			t.scheduleDriftCheck()
		}
	case f.Outcome.Started:
		t.notePartialApply(r, f)
	}
	if f.Err == nil {
		t.oweHooks(r.record)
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
func (t *Task) notePartialApply(r *run, f Finished) {
	t.memory.Applied.Cover(f.Summary)
	switch {
	case f.Reached != nil:
		data := *f.Snapshot
		data.Services = f.Reached
		t.noteMoves(r, f.Baseline, f.Reached)
		t.memory.Applied = t.memory.Applied.WithData(&data)
	case !t.outlook.Gate.isPartial() || r.override: // so no freeze can tell an addition from a removal
		t.memory.Basis.Definition = ""
	}
}

// noteQuarantines has the next failure announced if it is about another instance.
func (t *Task) noteQuarantines(now map[string]state.Quarantine) {
	for key := range now {
		if _, known := t.memory.Timers.Quarantined[key]; !known && t.memory.Announced == notify.Failed {
			t.memory.Announced = ""
		}
	}
	t.memory.Timers.Quarantined = now
}

func (r *run) addOutcome(out Outcome) {
	record := &r.record
	r.outcome = out
	r.attempt.Engine += out.Engine.Seconds()
	r.attempt.Timing = r.attempt.Plus(out.Timing)
	if r.attempt.Parallelism > 0 { // the operator's own limit may be lower still
		r.attempt.Parallelism = cmp.Or(out.Parallelism, r.attempt.Parallelism)
	}
	if len(out.ProviderUse) > 0 {
		record.ProviderUse = out.ProviderUse
	}
	r.noteUpgrade(out)
	record.Versions = cmp.Or(out.Versions, record.Versions)
	record.Checkpoint = cmp.Or(out.Checkpoint, record.Checkpoint)
	record.Counts = record.Counts.Plus(out.Counts)
	record.Changes = slices.Concat(record.Changes, out.Changes[:min(len(out.Changes), state.MaxChanges-len(record.Changes))])
	record.Adopted = slices.Concat(record.Adopted, out.Adopted)
	for _, address := range out.Settled {
		own := len(record.InDoubt)
		record.InDoubt = slices.DeleteFunc(slices.Clone(record.InDoubt), func(doubt state.Doubt) bool { return doubt.Address == address })
		if len(record.InDoubt) == own && !slices.Contains(record.Settled, address) {
			record.Settled = append(slices.Clip(record.Settled), address)
		}
	}
	for _, doubt := range out.InDoubt {
		if !slices.Contains(record.InDoubt, doubt) {
			record.InDoubt = append(slices.Clip(record.InDoubt), doubt)
		}
	}
}

// oweHooks makes the hooks due for a run that has applied. They stay due, in
// the store, until they succeed, and the changes of later runs are added to theirs.
func (t *Task) oweHooks(record state.Run) {
	if !t.current.HasHooks {
		t.memory.HooksDue = nil
		return
	}
	record.End, record.Result, record.Approved = t.now, state.Succeeded, nil
	if earlier := t.memory.HooksDue; earlier != nil && earlier.ID != record.ID {
		record.Counts = record.Counts.Plus(earlier.Counts)
		record.Changes = slices.Concat(earlier.Changes[:min(len(earlier.Changes), state.MaxChanges)], record.Changes)
	}
	t.memory.HooksDue = &record
	t.saveMemory()
}
