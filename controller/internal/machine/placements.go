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
	seen            roster.Seen        // that consul has
	appliedOf       *snapshot.Snapshot // that applied has
	// passed has the latest of the instances that left Consul without having been applied. It never changes: a new one replaces it.
	passed []snapshot.Instance
}

func (p *pools) update(seen roster.Seen, applied *snapshot.Snapshot) {
	if applied != p.appliedOf {
		p.applied, p.appliedOf = placement.NewPool(func() *snapshot.Snapshot { return applied }), applied
	}
	if seen.Digests == p.seen.Digests {
		return
	}
	p.notePassed(seen)
	p.consul, p.seen = nil, seen
	if seen.Answer != nil {
		p.consul = placement.NewPool(func() *snapshot.Snapshot {
			whole, _ := seen.WithData() // a run says what is wrong with it
			return whole.Data
		})
	}
}

// notePassed keeps those that the next answer lacks, since no history will have them, and a deploy that is rolled back waits to see them gone.
func (p *pools) notePassed(next roster.Seen) {
	const mostKept = 200
	if p.seen.Answer == nil || next.Answer == nil {
		return
	}
	stays := next.Answer.InstanceKeys()
	for key := range p.seen.Answer.InstanceKeys() {
		if _, isApplied := p.applied.Instance(key); !stays[key] && !isApplied {
			instance, _ := p.consul.Instance(key)
			p.passed = append(slices.Clip(p.passed[max(len(p.passed)-mostKept, 0):]), instance)
		}
	}
}

// placements takes why the task fails or is held, if it does.
func (t *Task) placements(trouble *failure.Error) placement.Table {
	table := placement.Table{
		Consul: t.pools.consul, Applied: t.pools.applied, Device: t.memory.Device, Standings: t.desired.Roster.Standings,
		Passed: t.pools.passed, Cause: t.causeOfDelay(trouble), InStep: t.hasApplied(), UsesWeights: t.memory.Basis.UsesWeights,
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
