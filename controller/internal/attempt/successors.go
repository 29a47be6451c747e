package attempt

import (
	"maps"
	"slices"

	"github.com/lockstep-sync/lockstep/controller/internal/roster"
)

// This file has what an attempt does when an instance can't go in beside one that Consul no longer has in its place.

// pairsWith is roster.Pairs for the instances that linger, and some arrivals.
func (a *Attempt) pairsWith(arrivals []string) []map[string][]string {
	placed := roster.AsLastSent(a.Memory.Device.Touched, a.appliedInstances(), a.seen.Data.Services)
	pairs := roster.Pairs(placed, a.spec.Data.Services, a.desired.Roster.Lingering, arrivals)
	return pairs[:]
}

// evictByPlan answers a plan that fails. It evicts the instances that share one kind of place with an arrival, if that is all it takes.
func (a *Attempt) evictByPlan() bool {
	wanted := a.spec.Data.Services
	for _, pairs := range a.pairsWith(a.arrivals()) {
		if len(pairs) > 0 && a.planFromState(roster.WithChanges(wanted, nil, slices.Collect(maps.Keys(pairs)))).Err == nil {
			return a.evict(pairs)
		}
	}
	return false
}

// evictBySearch answers a plan that fails with one arrival, in a module that is keyed by anything else. It evicts the
// instance in its way, if there is one.
func (a *Attempt) evictBySearch(arrival string) bool {
	applied, wanted := a.appliedInstances(), a.spec.Data.Services
	lingering := slices.DeleteFunc(slices.Clone(a.desired.Roster.Lingering), func(key string) bool { return key == arrival })
	if len(lingering) == 0 {
		return false
	}
	withArrival := roster.WithChanges(applied, wanted, append(roster.Removals(applied, wanted), arrival))
	first, found := roster.Bisect(len(lingering), func(count int) (passes, known bool) {
		tried := a.planFromState(roster.WithChanges(withArrival, nil, lingering[:count]))
		return tried.Err == nil, tried.CalledOff == nil
	})
	return found && a.evict(map[string][]string{lingering[first]: {arrival}})
}

// evictForDevice evicts the instances that share a place with arrivals that the device has refused.
func (a *Attempt) evictForDevice(refused []string) bool {
	for _, pairs := range a.pairsWith(refused) {
		if len(pairs) > 0 {
			return a.evict(pairs)
		}
	}
	return false
}

// removeObstacles takes away what may be in the way of a failure's culprits or, with none, of any arrival. It reports whether to try again.
func (a *Attempt) removeObstacles(culprits []string, failed failedStep) bool {
	switch {
	case !failed.Result.Started:
		return len(culprits) > 0 && a.evictBySearch(culprits[0])
	case len(culprits) == 0:
		return a.evictForDevice(a.arrivals())
	}
	return a.evictForDevice(culprits) || a.noteSwap(culprits, failed.reason)
}

func (a *Attempt) evict(pairs map[string][]string) bool {
	a.Memory.Timers = roster.Evict(a.Memory.Timers, pairs)
	a.do(Print{"Lockstep: trying again with no instance beside the one that has taken its place\n"})
	return a.decideAgain()
}

// arrivals are the instances that the spec adds or moves.
func (a *Attempt) arrivals() []string {
	applied, wanted := a.appliedInstances(), a.spec.Data.Services
	return slices.DeleteFunc(roster.Changes(applied, wanted), func(key string) bool {
		instance, stays := wanted[key]
		return !stays || instance.Endpoint() == applied[key].Endpoint()
	})
}

// moveAtOnce ignores depends_on for the last instances of a service that have moved, if the module can't do without
// them. The tasks would otherwise wait for each other.
func (a *Attempt) moveAtOnce() bool {
	r, emptied := &a.desired.Roster, map[string]bool{}
	moved := roster.Merged(r.Returning, r.Strays)
	for _, instance := range moved {
		emptied[instance.Name] = true
	}
	for _, instance := range r.Instances {
		delete(emptied, instance.Name)
	}
	if len(emptied) == 0 {
		return false
	}
	a.do(Print{"Lockstep: the module can't do without the instances that have moved, so they move at once\n"})
	r.Instances, r.Returning, r.Strays = roster.Merged(r.Instances, moved), nil, nil
	a.desired.Data = a.desired.Data.WithServices(r.Instances)
	return true
}
