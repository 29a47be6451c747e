package machine

import (
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/controller/placement"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// pools keeps a task's data for its placements from step to step, so that each is indexed at most once.
type pools struct {
	consul, applied *placement.Pool
	consulOf        roster.Digests
	appliedOf       *snapshot.Snapshot
}

func (p *pools) update(seen roster.Seen, applied *snapshot.Snapshot) {
	if seen.Digests != p.consulOf {
		p.consul, p.consulOf = nil, seen.Digests
		if seen.Answer != nil {
			p.consul = placement.NewPool(func() *snapshot.Snapshot {
				whole, _ := seen.WithData() // a run says what is wrong with it
				return whole.Data
			})
		}
	}
	if applied != p.appliedOf {
		p.applied, p.appliedOf = placement.NewPool(func() *snapshot.Snapshot { return applied }), applied
	}
}

// placements takes why the task fails or is held, if it does.
func (t *Task) placements(trouble *failure.Error) placement.Table {
	table := placement.Table{
		Consul: t.pools.consul, Applied: t.pools.applied, Device: t.memory.Device, Standings: t.desired.Roster.Standings,
		Cause: t.causeOfDelay(trouble), InStep: t.hasApplied(), UsesWeights: t.memory.Basis.UsesWeights,
	}
	if t.run != nil {
		table.Planned = t.run.planned
	}
	return table
}

// causeOfDelay says why a change that no rule keeps back is not on the device yet.
func (t *Task) causeOfDelay(trouble *failure.Error) state.Standing {
	cause, r, gate := state.Standing{Kind: state.Pending}, t.run, t.desired.Gate
	isRunning := r != nil && r.state == Running
	switch {
	case t.isDisabled() && !isRunning:
		cause.Reason = "the task is disabled"
	case t.desired.Shut && !isRunning:
		cause = state.Standing{Kind: state.Gated, Reason: gate.Reason.Message, Until: gate.Until}
	case trouble != nil && !trouble.Has(failure.Quarantined):
		cause.Reason = trouble.Message
	case isRunning && r.phase == following && t.memory.HooksDue != nil:
		cause.Reason = "after_apply has yet to end"
	case isRunning:
		cause.Reason = "a run is under way"
	case t.memory.Drift != nil:
		cause.Reason = "the device was changed outside Terraform, and no run has repaired that"
	case t.state == Buffering:
		cause.Reason = "the task waits out its buffer period"
	default:
		cause.Reason = "it waits for the task's next run"
	}
	return cause
}

// doubtDrifted has the device's record cover the drift that was found.
func (t *Task) doubtDrifted() {
	if applied := t.memory.Applied.Data(); applied != nil {
		keys, traced := roster.Trace(t.memory.Drift.Addresses(), applied.Services, nil)
		t.memory.Device = roster.Doubt(t.now, t.memory.Device, keys, applied.Services)
		t.memory.Device.Untraced = t.memory.Device.Untraced || !traced
	}
}
