package attempt

import (
	"maps"
	"slices"

	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// This file finds out whether the module acts on the status "draining".

// checkDrains finds out, after an apply, for which instances the status "draining" has changed nothing. Most modules ignore it.
func (a *Attempt) checkDrains() {
	device, given := &a.Memory.Device, a.outcome.Snapshot.Services
	undrained, asServing := map[string]state.Presence{}, maps.Clone(given)
	var told []string
	for key, instance := range given {
		_, isTouched := device.Touched[key]
		switch known, isUndrained := device.Undrained[key]; {
		case instance.Status != snapshot.Draining:
		case isTouched || device.Untraced || known == state.Unsure:
			instance.Status = "passing"
			told, asServing[key] = append(told, key), instance
		case isUndrained:
			undrained[key] = known
		}
	}
	if len(told) > 0 {
		heeded, known := a.changedByDraining(told, asServing, given)
		for _, key := range told {
			if !known {
				undrained[key] = state.Unsure
			} else if !slices.Contains(heeded, key) {
				undrained[key] = state.Live
			}
		}
	}
	device.Undrained = undrained
}

// changedByDraining returns those of some instances whose objects would differ if they were not draining.
func (a *Attempt) changedByDraining(told []string, asServing, given roster.Instances) (heeded []string, known bool) {
	asBefore := a.planFromState(asServing)
	if asBefore.Err != nil || !asBefore.Plan.Counts.Any() {
		return nil, asBefore.Err == nil
	}
	asGiven := a.planFromState(given) // which has what changes in every run
	if asGiven.Err != nil || asGiven.Plan.Same(asBefore.Plan) {
		return nil, asGiven.Err == nil
	}
	differing := asBefore.Plan.Addresses()
	if heeded, _ = roster.Trace(differing, nil, given); slices.ContainsFunc(told, func(key string) bool { return slices.Contains(heeded, key) }) {
		return heeded, true
	}
	hasOtherObjects := a.facts.Objects > len(differing) // or else the built-in ones are all that acts on the device
	if hasOtherObjects && len(slices.DeleteFunc(differing, roster.IsBuiltinResource)) == 0 {
		return nil, true
	}
	return told, true
}
