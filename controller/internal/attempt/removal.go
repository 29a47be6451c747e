package attempt

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/lockstep-sync/lockstep/controller/internal/guard"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/sorted"
	"github.com/lockstep-sync/lockstep/state"
)

// depends_on, a drain and a quarantine spread the removal of instances over several runs, each of which might
// pass a guard that the whole would not. So the first run is judged for all of them, and an
// approval of it is remembered for the rest.

// isLeavingLater reports whether an instance has left Consul, and no run has begun to take it off the device.
func (a *Attempt) isLeavingLater(s state.Standing) bool {
	isDelayed := s.Kind == state.Ordered || s.Kind == state.Missing || s.Kind == state.Draining || s.Kind == state.Quarantined
	return s.Leaving && isDelayed && a.appliedInstances()[s.Key].Status != snapshot.Draining
}

// population counts the instances as Consul has left them, less those that are kept off the device.
func (a *Attempt) population() (p guard.Population) {
	if a.reading == nil {
		return p
	}
	r := a.desired.Roster
	p.Instances, p.Watched = a.reading.Instances()
	if len(r.Standings) == 0 {
		return p
	}
	p = guard.Population{Watched: true, Served: r.Served, Instances: countServing(r.Instances) + len(r.Returning)}
	for _, s := range r.Standings {
		if !a.isLeavingLater(s) {
			continue
		}
		if s.Kind == state.Ordered {
			p.Instances--
		}
		if a.task.Instances.Drain > 0 && r.Drained > 0 && !a.earlierRemoval().Has(s.Key) {
			p.Drained++
		}
	}
	return p
}

func countServing(instances roster.Instances) (count int) {
	for _, instance := range instances {
		if instance.Status != snapshot.Draining {
			count++
		}
	}
	return count
}

// earlierRemoval returns the removal that was approved for an earlier run, unless any of its instances has come back.
func (a *Attempt) earlierRemoval() *state.Removal {
	removal := a.outcome.Removal
	if removal == nil || slices.ContainsFunc(removal.Keys, a.isInConsul) {
		return nil
	}
	return removal
}

// withEarlierRemoval adds to a removal that has just been approved any earlier one of other
// instances. If the two share an instance, their counts overlap, and only the newer counts.
func (a *Attempt) withEarlierRemoval(keys []string, destroys int, by string) *state.Removal {
	if earlier := a.earlierRemoval(); earlier != nil && !slices.ContainsFunc(keys, earlier.Has) {
		keys, destroys = slices.Sorted(slices.Values(slices.Concat(keys, earlier.Keys))), destroys+earlier.Destroys
	}
	return &state.Removal{Keys: keys, Destroys: destroys, By: by}
}

func (a *Attempt) isInConsul(key string) bool {
	_, present := a.seen.Data.Services[key]
	return present
}

// measureRemoval tells the guards of the whole removal that the spec begins or goes on with, and returns its keys.
func (a *Attempt) measureRemoval(c *guard.Case) (keys []string, err *failure.Error) {
	if a.Destroy != nil || !c.LimitsDestroys() {
		return nil, nil
	}
	if c.Removal.Undone, err = a.countUndone(); err != nil {
		return nil, err
	}
	wanted, approved := a.desired.Roster.WithReturning(a.spec.Data.Services), a.earlierRemoval()
	now := roster.Removals(a.appliedInstances(), wanted)
	if len(now) == 0 {
		return nil, nil
	}
	if slices.ContainsFunc(now, approved.Has) {
		c.Removal.Approved = approved.Destroys
	}
	var later []string
	for _, s := range a.desired.Roster.Standings {
		if _, stays := wanted[s.Key]; stays && (a.isLeavingLater(s) || c.Removal.Approved > 0 && approved.Has(s.Key)) {
			later = append(later, s.Key)
		}
	}
	if len(later) == 0 {
		return nil, nil
	}

	keys = sorted.Set(now, later)
	digest := sha256.Sum256(fmt.Appendf(nil, "%q", keys))
	c.Removal.ID, c.Removal.Instances = fmt.Sprintf("%x", digest[:8]), len(keys)
	switch counted := a.planFromState(roster.WithChanges(wanted, nil, later)); {
	case counted.Err == nil:
		c.Removal.Destroys, a.removalDeletes = counted.Plan.Lost(), counted.Plan.Addresses(state.Delete)
	case counted.Err.Has(failure.ModuleInvalid): // as when it can't do without instances
		c.Removal.Destroys = len(keys)
	default:
		return nil, counted.Err
	}
	return keys, nil
}

// countUndone returns how many of the spec's destroys come only from letting go of instances that have moved.
func (a *Attempt) countUndone() (int, *failure.Error) {
	if len(a.desired.Roster.Returning) == 0 {
		return 0, nil
	}
	apart := a.planFromState(a.spec.Data.Services)
	whole := a.planFromState(a.desired.Roster.WithReturning(a.spec.Data.Services))
	if whole.Err.Has(failure.ModuleInvalid) { // so the later run takes away more, and is judged for that
		return 0, apart.Err
	}
	if err := cmp.Or(apart.Err, whole.Err); err != nil {
		return 0, err
	}
	return max(apart.Plan.Lost()-whole.Plan.Lost(), 0), nil
}

// countSpent counts an apply's destroys, but for an object that it has only replaced, as a drain may, and that a later run deletes.
func (a *Attempt) countSpent(applied workspace.Result) int {
	spent, deleted := applied.Counts.Lost()-cmp.Or(a.latestPlan, &state.Plan{}).Harmless, 0
	for _, change := range applied.Changes {
		switch {
		case change.Action == state.Delete:
			deleted++
		case change.Action == state.Replace && slices.Contains(a.removalDeletes, change.Address):
			spent--
		}
	}
	return max(spent, deleted) // a harmless replacement may have been taken off twice, which must hide no delete
}

// spendRemoval keeps what is left of an approved removal, after an apply that has begun.
func (a *Attempt) spendRemoval(destroyed int) {
	removal := a.approvedRemoval
	if removal == nil {
		removal = a.earlierRemoval()
	}
	a.outcome.Removal = nil
	if removal == nil || destroyed >= removal.Destroys && destroyed > 0 {
		return
	}
	if slices.ContainsFunc(removal.Keys, func(key string) bool { _, stays := a.spec.Data.Services[key]; return stays }) || a.lastStep.Err != nil {
		left := *removal
		left.Destroys -= destroyed
		if slices.ContainsFunc(roster.Removals(a.appliedInstances(), a.spec.Data.Services), removal.Has) || left.Expires.IsZero() {
			left.Expires = a.now.Add(a.task.Instances.Drain + state.ApprovalLifetime)
		}
		a.outcome.Removal = &left
	}
}
