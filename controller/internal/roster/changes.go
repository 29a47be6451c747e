package roster

import (
	"maps"
	"slices"

	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/sorted"
)

// This file compares two sets of instances.

// Changes returns the keys at which two rosters differ: the removals first, and each kind sorted.
func Changes(applied, wanted Instances) []string {
	var removals, others []string
	for key, was := range applied {
		if now, stays := wanted[key]; !stays || now.Status == snapshot.Draining && was.Status != snapshot.Draining {
			removals = append(removals, key)
		} else if !now.Equal(was) {
			others = append(others, key)
		}
	}
	for key := range wanted {
		if _, had := applied[key]; !had {
			others = append(others, key)
		}
	}
	slices.Sort(removals)
	slices.Sort(others)
	return append(removals, others...)
}

// WithChanges returns what was applied, with only some of the changes made.
func WithChanges(applied, wanted Instances, changes []string) Instances {
	result := make(Instances, len(applied)+len(changes))
	maps.Copy(result, applied)
	for _, key := range changes {
		if instance, stays := wanted[key]; stays {
			result[key] = instance
		} else {
			delete(result, key)
		}
	}
	return result
}

// Merged returns some instances with others added, or put in their place.
func Merged(instances, others Instances) Instances {
	return WithChanges(instances, others, slices.Collect(maps.Keys(others)))
}

// Removals returns the keys of the instances that leave or begin to drain.
func Removals(applied, wanted Instances) []string {
	return slices.DeleteFunc(Changes(applied, wanted), func(key string) bool {
		instance, stays := wanted[key]
		return stays && instance.Status != snapshot.Draining
	})
}

// WithoutRemovals returns what is wanted, with every instance that would leave or drain as it was.
func WithoutRemovals(applied, wanted Instances) Instances {
	return WithChanges(wanted, applied, Removals(applied, wanted))
}

// Reached returns what a device seems to have after an apply that left some resources unfinished, and whether that is
// certain. It is nil unless each of those names a changed instance: any change may have been waiting for one that does not.
func Reached(unfinished []string, applied, wanted Instances) (_ Instances, certain bool) {
	unmade := Blame(unfinished, applied, wanted)
	if applied == nil || len(unmade) == 0 {
		return nil, false
	}
	named, traced := Trace(unfinished, applied, wanted)
	return WithChanges(wanted, applied, unmade), traced && slices.Equal(named, unmade)
}

// WithheldInstances returns the instances that some withheld resources are for. It is nil
// unless each certainly names one: a pool or a commit keeps back any change.
func WithheldInstances(withheld []string, applied, wanted Instances) []string {
	all := nameIndexOfAll(applied, wanted)
	var keys []string
	for _, address := range withheld {
		named := all.certainMatches(address)
		if len(named) == 0 {
			return nil
		}
		keys = append(keys, named...)
	}
	return sorted.Set(keys)
}

// Bisect finds the first of n changes with which a plan fails. try plans with so many of them, and may
// not come to know. Nothing is found then, nor if the plan fails with none, or does not with all.
func Bisect(n int, try func(count int) (fails, known bool)) (culprit int, found bool) {
	passing, failing := 0, n // both are assumed until they have moved
	for failing-passing > 1 {
		middle := (passing + failing) / 2
		switch fails, known := try(middle); {
		case !known:
			return 0, false
		case fails:
			failing = middle
		default:
			passing = middle
		}
	}
	if passing == 0 {
		if fails, known := try(0); fails || !known {
			return 0, false
		}
	}
	if failing == n {
		if fails, known := try(n); !fails || !known {
			return 0, false
		}
	}
	return passing, true
}
