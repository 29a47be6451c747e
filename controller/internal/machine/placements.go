package machine

import (
	"slices"

	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/controller/placement"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// pools keeps a task's data for its placements from step to step, so that each is indexed at most once.
type pools struct {
	consul, applied *placement.Pool
	seen            roster.Seen        // what the pool consul was made from
	appliedOf       *snapshot.Snapshot // what the pool applied was made from
	// neverApplied has the latest of the instances that left Consul without having been applied. It never changes: a new one replaces it.
	neverApplied []snapshot.Instance
}

func (p *pools) update(seen roster.Seen, applied *snapshot.Snapshot) {
	if applied != p.appliedOf {
		p.applied, p.appliedOf = placement.NewPool(func() *snapshot.Snapshot { return applied }), applied
	}
	if seen.Digests == p.seen.Digests {
		return
	}
	p.noteNeverApplied(seen)
	p.consul, p.seen = nil, seen
	if seen.Answer != nil {
		p.consul = placement.NewPool(func() *snapshot.Snapshot {
			whole, _ := seen.WithData() // a run says what is wrong with it
			return whole.Data
		})
	}
}

// noteNeverApplied keeps the unapplied instances that the next answer lacks. No history will have them,
// and a deploy that is rolled back waits to see them gone.
func (p *pools) noteNeverApplied(next roster.Seen) {
	const mostKept = 200
	if p.seen.Answer == nil || next.Answer == nil {
		return
	}
	stays := next.Answer.InstanceKeys()
	for key := range p.seen.Answer.InstanceKeys() {
		if _, isApplied := p.applied.Instance(key); !stays[key] && !isApplied {
			instance, _ := p.consul.Instance(key)
			p.neverApplied = append(slices.Clip(p.neverApplied[max(len(p.neverApplied)-mostKept, 0):]), instance)
		}
	}
}

// placements returns where each instance is. trouble is why the task fails or is held, if it does.
func (t *Task) placements(trouble *failure.Error) placement.Table {
	table := placement.Table{
		Consul: t.pools.consul, Applied: t.pools.applied, Device: t.memory.Device, Standings: t.desired.Roster.Standings,
		NeverApplied: t.pools.neverApplied, Cause: t.causeOfDelay(trouble), InStep: t.hasApplied(), UsesWeights: t.memory.Basis.UsesWeights,
	}
	table.Device.Untraced = table.Device.Untraced || t.stateDoubt != nil
	if r := t.run; r != nil {
		table.Planned, table.Replacing = r.planned, r.replacing && r.phase == applying
		if t.desired.Gate != nil { // what the run has decided on is past it
			table.Standings = slices.DeleteFunc(slices.Clone(table.Standings), func(s state.Standing) bool {
				_, isPlanned := r.planned[s.Key]
				return isPlanned && s.Kind == state.Gated
			})
		}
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
	case t.desired.Blocked && !isRunning:
		cause = state.Standing{Kind: state.Gated, Reason: gate.Reason.Message, Until: gate.Until}
	case trouble != nil && !trouble.Has(failure.Quarantined):
		cause.Reason = trouble.Message
	case isRunning && r.phase == afterApply && t.memory.HooksDue != nil:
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
