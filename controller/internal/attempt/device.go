package attempt

import (
	"maps"
	"slices"

	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// This file keeps a.Memory.Device true from step to step. The machine stores it before
// each apply, after the last, and at the attempt's end.

// noteOpening takes in what the workspace says of the device.
func (a *Attempt) noteOpening(err *failure.Error) {
	device := &a.Memory.Device
	switch {
	case err.Has(failure.StateConflict), a.outcome.Result.ConflictSettled:
		device.Untraced = true
	case a.facts.DeadRun:
		a.mustInspect = true
	case err == nil && a.previous == nil && a.facts.Empty && a.Memory.HooksDue == nil:
		device.BeganEmpty = true
	}
}

// touchedBy returns the device's record from the moment that some data may be applied.
func (a *Attempt) touchedBy(data *snapshot.Snapshot) state.Device {
	return roster.Touch(a.now, a.Memory.Device, a.applied(), a.instancesAfter(data), a.facts.Twins)
}

// changesModule reports whether the module, its variables or a provider is not as in the last success, so that any object may be replaced.
func (a *Attempt) changesModule() bool {
	was := a.Memory.Basis
	return was.Definition != "" && was.Definition != a.Definition.Digest() ||
		was.Versions != "" && a.facts.Versions != nil && was.Versions != a.facts.Versions.ID
}

// afterFailure brings the record up to date as an attempt ends without a success.
func (a *Attempt) afterFailure() {
	if o := &a.outcome; o.Reached != nil && !a.Definition.HasHooks {
		a.Memory.Device = roster.Settle(a.Memory.Device, a.applied(), o.Reached, o.Snapshot.Services)
	}
	if a.mustInspect && !a.Memory.Device.Untraced && a.previous != nil {
		a.inspect()
	}
}

// doubt touches the instances that some resources name, and reports whether those are all that they concern.
func (a *Attempt) doubt(addresses []string) (traced bool) {
	wanted := a.instancesAfter(a.desired.Data)
	keys, traced := roster.Trace(addresses, a.applied(), wanted)
	a.Memory.Device = roster.Doubt(a.now, a.Memory.Device, keys, a.applied(), wanted)
	return traced
}

// inspect is for a failure that names no instance, as none does with one list of them all.
// It compares the device with what was last applied, so that the others stay live.
func (a *Attempt) inspect() {
	device := &a.Memory.Device
	device.Untraced = true
	if a.last.CalledOff != nil || a.facts.DeadRun {
		return
	}
	failed, failedData := a.outcome.Result.Failure, a.spec.Data
	a.spec.Data = a.previous
	if a.openAsItIs() == nil && !a.facts.DeadRun {
		a.do(Print{"Lockstep: comparing the device with what was last applied, to tell which instances it still has\n"})
		if read := a.terraform(Plan{Spec: a.spec, Purpose: workspace.ToCheck}); read.Err == nil {
			device.Untraced = !a.doubt(read.Plan.Addresses())
		}
	}
	a.spec.Data = failedData
	_ = a.openAsItIs() // so that `lockstep terraform` finds the folder with what has failed
	a.outcome.Result.Failure = failed
}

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
		heeded, known := a.heededOf(told, asServing, given)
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

// heededOf returns those of some instances whose objects would differ if they were not draining.
func (a *Attempt) heededOf(told []string, asServing, given roster.Instances) (heeded []string, known bool) {
	asBefore := a.count(asServing)
	if asBefore.Err != nil || !asBefore.Plan.Counts.Any() {
		return nil, asBefore.Err == nil
	}
	asGiven := a.count(given) // which has what changes in every run
	if asGiven.Err != nil || asGiven.Plan.Same(asBefore.Plan) {
		return nil, asGiven.Err == nil
	}
	if heeded, _ = roster.Trace(asBefore.Plan.Addresses(), nil, given); slices.ContainsFunc(told, func(key string) bool { return slices.Contains(heeded, key) }) {
		return heeded, true
	}
	return told, true
}
