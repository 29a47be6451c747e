package attempt

import (
	"fmt"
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
	if err == nil && !a.facts.DeadRun {
		device.HasDoubts = a.facts.InDoubt != nil
	}
	switch {
	case err.Has(failure.StateConflict), a.outcome.Result.ConflictSettled, a.facts.Restored:
		device.Untraced = true
	case a.facts.DeadRun:
		a.mustInspectDevice = true
	case err == nil && a.lastApplied == nil && a.facts.Empty && a.Memory.HooksDue == nil:
		device.BeganEmpty = true
	}
}

// touchedBy returns the device's record from the moment that some data may be applied.
func (a *Attempt) touchedBy(data *snapshot.Snapshot) state.Device {
	return roster.Touch(a.now, a.Memory.Device, a.appliedInstances(), a.instancesAfter(data), a.facts.Twins)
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
		a.mustInspectDevice = true
	} else {
		device.Untraced = true
	}
}

// forgetDeparted takes the unsure instances that have left Consul for gone, once the state is found with no object, as when
// another host has destroyed the task. To drain or keep one would put it back. It reports whether that changes the roster.
func (a *Attempt) forgetDeparted() bool {
	if !a.facts.Empty || !a.Memory.Basis.HadObjects || a.facts.InDoubt != nil || a.Destroy != nil || a.hasBegunApply {
		return false
	}
	staying := maps.Clone(a.appliedInstances())
	maps.DeleteFunc(staying, func(key string, was snapshot.Instance) bool {
		_, mayBeLive := a.Memory.Timers.Unreturned[key]
		hasLeft := !mayBeLive && a.seen.Data.Services[key].Endpoint() != was.Endpoint()
		return hasLeft && a.Memory.Device.Presence(a.lastApplied, key) == state.Unsure
	})
	if len(staying) == len(a.appliedInstances()) {
		return false
	}
	// lastApplied still has them, so that the apply is on record as their removal, should it never end.
	data := a.lastApplied.WithServices(staying)
	a.Memory.Applied, a.outcome.Baseline = a.Memory.Applied.WithData(data), a.outcome.Baseline.WithData(data)
	return a.decideAgain()
}

// changesOnlyInstances reports whether the module and all its other input are as in the last success.
func (a *Attempt) changesOnlyInstances() bool {
	was, now := a.Memory.Basis, a.outcome.Basis
	return now.Definition == was.Definition && now.Rest == was.Rest && (a.facts.Versions == nil || a.facts.Versions.ID == was.Versions)
}

// noteFailedApply works out what the device has after an apply that began to change things, and failed.
func (a *Attempt) noteFailedApply(unfinished []string, err *failure.Error) {
	if a.changesOnlyInstances() && a.Destroy == nil && !err.Has(failure.NotConverged) { // whose resources are not those of the changes
		if reached, certain := roster.Reached(unfinished, a.appliedInstances(), a.spec.Data.Services); certain {
			a.outcome.Reached = reached
		} else {
			a.mayHaveReached = reached
		}
	}
	a.mustInspectDevice = !a.markUnsure(unfinished) || a.mayHaveReached != nil || a.mustInspectDevice
}

// noteMissing marks as unsure the unchanged instances whose objects a held plan would create, since the device lacks those.
func (a *Attempt) noteMissing(plan *state.Plan) {
	named, _ := roster.Trace(plan.Addresses(state.Create), a.appliedInstances(), a.spec.Data.Services)
	unchanged := slices.DeleteFunc(named, func(key string) bool { return !a.appliedInstances()[key].Equal(a.spec.Data.Services[key]) })
	a.Memory.Device = roster.MarkUnsure(a.now, a.Memory.Device, unchanged, a.appliedInstances())
}

// afterFailure brings the record up to date as an attempt ends without a success.
func (a *Attempt) afterFailure() {
	if a.mustInspectDevice && !a.Memory.Device.Untraced && a.lastApplied != nil {
		a.inspectDevice()
	}
	if !a.Definition.HasHooks {
		a.confirmReached()
	}
}

// confirmReached clears the marks of the instances that a failed apply has certainly finished with.
func (a *Attempt) confirmReached() {
	switch o := &a.outcome; {
	case a.withheldInstances != nil:
		a.Memory.Device = roster.ConfirmAll(a.Memory.Device)
	case o.Reached != nil:
		a.Memory.Device = roster.ConfirmReached(a.Memory.Device, a.appliedInstances(), o.Reached, o.Snapshot.Services)
	}
}

// markUnsure marks the instances that some resources are for, and reports whether those are all that they concern.
func (a *Attempt) markUnsure(addresses []string) (traced bool) {
	wanted := a.instancesAfter(a.desired.Data)
	keys, traced := roster.Trace(addresses, a.appliedInstances(), wanted)
	a.Memory.Device = roster.MarkUnsure(a.now, a.Memory.Device, keys, a.appliedInstances(), wanted)
	return traced
}

// inspectDevice reads the device after a failure that names no instance for certain, as with one list of them all. It compares
// the device with what that should still have, so that those instances stay live. Extra objects take nothing from them.
func (a *Attempt) inspectDevice() {
	o, device := &a.outcome, &a.Memory.Device
	device.Untraced = true
	if a.lastStep.CalledOff != nil || a.facts.DeadRun {
		return
	}
	failed, failedData := o.Result.Failure, a.spec.Data
	a.spec.Data = a.lastApplied
	if reached := firstKnown(o.Reached, a.mayHaveReached); reached != nil {
		a.spec.Data = a.lastApplied.WithServices(reached)
	}
	if a.openWithoutRepair() == nil && !a.facts.DeadRun {
		a.do(Print{"Lockstep: reading the device, to tell which instances it still has\n"})
		if read := a.doInWorkspace(Plan{Spec: a.spec, Purpose: workspace.ToCheck}); read.Err == nil {
			a.markUnsure(read.Plan.Addresses(state.Delete))
			device.Untraced = !a.markUnsure(read.Plan.Addresses(state.Create, state.Update, state.Replace))
			if differs := slices.DeleteFunc(read.Plan.Addresses(), roster.IsBuiltinResource); len(differs) == 0 {
				o.Reached, *device = firstKnown(o.Reached, a.mayHaveReached), roster.WithNothingBegun(*device)
			}
		}
	}
	a.spec.Data = failedData
	_ = a.openWithoutRepair() // so that `lockstep terraform` finds the folder with what has failed
	o.Result.Failure = failed
}

func firstKnown(a, b roster.Instances) roster.Instances {
	if a != nil {
		return a
	}
	return b
}
