package attempt

import (
	"fmt"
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
	case err.Has(failure.StateConflict), a.outcome.Result.ConflictSettled, a.facts.Restored:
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

// noteState keeps the version of the state that a step has left, and sees if somebody else had written the one that it found.
func (a *Attempt) noteState(step Step, done StepResult) {
	version, device := done.Result.StateVersion, &a.Memory.Device
	if version == nil {
		return
	}
	was := device.State
	device.State = fmt.Sprint(version.Lineage, " ", version.Serial)
	if _, opens := step.(Open); !opens || was == "" || was == device.State {
		return
	}
	if done.Facts.DeadRun || len(device.Touched) > 0 { // so it may have been a run of this task's that never ended
		a.mustInspect = true
	} else {
		device.Untraced = true
	}
}

// changesOnlyInstances reports whether the module and all its other input are as in the last success.
func (a *Attempt) changesOnlyInstances() bool {
	was, now := a.Memory.Basis, a.outcome.Basis
	return now.Definition == was.Definition && now.Rest == was.Rest && (a.facts.Versions == nil || a.facts.Versions.ID == was.Versions)
}

// noteFailedApply follows one that has begun to change things.
func (a *Attempt) noteFailedApply(unfinished []string, err *failure.Error) {
	if a.changesOnlyInstances() && a.Destroy == nil && !err.Has(failure.NotConverged) { // whose resources are not those of the changes
		if reached, certain := roster.Reached(unfinished, a.applied(), a.spec.Data.Services); certain {
			a.outcome.Reached = reached
		} else {
			a.mayHaveReached = reached
		}
	}
	a.mustInspect = !a.doubt(unfinished) || a.mayHaveReached != nil || a.mustInspect
}

// noteMissing follows a plan that is held. Where it would create an instance's object, the device lacks that.
func (a *Attempt) noteMissing(plan *state.Plan) {
	named, _ := roster.Trace(plan.Addresses(state.Create), a.applied(), a.spec.Data.Services)
	unchanged := slices.DeleteFunc(named, func(key string) bool { return !a.applied()[key].Equal(a.spec.Data.Services[key]) })
	a.Memory.Device = roster.Doubt(a.now, a.Memory.Device, unchanged, a.applied())
}

// afterFailure brings the record up to date as an attempt ends without a success.
func (a *Attempt) afterFailure() {
	if a.mustInspect && !a.Memory.Device.Untraced && a.previous != nil {
		a.inspect()
	}
	if !a.Definition.HasHooks {
		a.settle()
	}
}

// settle is sure again of the instances that a failed apply has reached.
func (a *Attempt) settle() {
	switch o := &a.outcome; {
	case a.waiting != nil:
		a.Memory.Device = roster.Deliver(a.Memory.Device)
	case o.Reached != nil:
		a.Memory.Device = roster.Settle(a.Memory.Device, a.applied(), o.Reached, o.Snapshot.Services)
	}
}

// doubt touches the instances that some resources are for, and reports whether those are all that they concern.
func (a *Attempt) doubt(addresses []string) (traced bool) {
	wanted := a.instancesAfter(a.desired.Data)
	keys, traced := roster.Trace(addresses, a.applied(), wanted)
	a.Memory.Device = roster.Doubt(a.now, a.Memory.Device, keys, a.applied(), wanted)
	return traced
}

// inspect is for a failure that names no instance for certain, as none does with one list of them all. It compares
// the device with what that should still have, so that those instances stay live. Objects to spare take nothing from them.
func (a *Attempt) inspect() {
	o, device := &a.outcome, &a.Memory.Device
	device.Untraced = true
	if a.last.CalledOff != nil || a.facts.DeadRun {
		return
	}
	failed, failedData := o.Result.Failure, a.spec.Data
	a.spec.Data = a.previous
	if reached := firstKnown(o.Reached, a.mayHaveReached); reached != nil {
		a.spec.Data = a.previous.WithServices(reached)
	}
	if a.openAsItIs() == nil && !a.facts.DeadRun {
		a.do(Print{"Lockstep: reading the device, to tell which instances it still has\n"})
		if read := a.terraform(Plan{Spec: a.spec, Purpose: workspace.ToCheck}); read.Err == nil {
			a.doubt(read.Plan.Addresses(state.Delete))
			device.Untraced = !a.doubt(read.Plan.Addresses(state.Create, state.Update, state.Replace))
			if differs := slices.DeleteFunc(read.Plan.Addresses(), roster.HoldsNothing); len(differs) == 0 {
				o.Reached = firstKnown(o.Reached, a.mayHaveReached)
			}
		}
	}
	a.spec.Data = failedData
	_ = a.openAsItIs() // so that `lockstep terraform` finds the folder with what has failed
	o.Result.Failure = failed
}

func firstKnown(a, b roster.Instances) roster.Instances {
	if a != nil {
		return a
	}
	return b
}
