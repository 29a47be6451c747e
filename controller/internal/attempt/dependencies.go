package attempt

import (
	"cmp"
	"maps"
	"slices"

	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// This file has an attempt's part in depends_on. A task shows what it intends, and only then looks at
// the others. So of two that would act against each other, at least one sees that, on whichever members they run.

// decideWithOthers decides what to apply, until the other tasks can see all of that.
func (a *Attempt) decideWithOthers() *failure.Error {
	for next, hasReread := (ReadConstraints{}), false; ; {
		read := a.do(next)
		if read.Err != nil {
			return read.Err
		}
		a.takeConstraints(read)
		a.desired, a.decidedAt = a.decide(a.seen, a.constraints), a.now
		if a.desired.Blocked {
			a.outcome.Gated = true
			return failure.New(failure.Interrupted, "%s", a.desired.Gate.Reason.Message).Advise("The task runs when that is over.")
		}
		if unwatched := a.addsUnwatched(); len(unwatched) > 0 && !hasReread {
			next.Reread, hasReread = unwatched, true
			continue
		}
		next.Reread = nil
		if shownBefore, err := a.showIntent(read.Constraints.Progress); shownBefore || err != nil {
			a.outcome.Tried = a.desired.Digests
			return err
		}
	}
}

func (a *Attempt) takeConstraints(read StepResult) {
	a.constraints, a.Memory.Timers.Missing = read.Constraints, read.Missing
	a.progressAtStart = cmp.Or(a.progressAtStart, a.constraints.Progress)
	if len(a.constraints.Dependencies) == 0 {
		return
	}

	// An instance that has left since it was read counts as one that the dependencies
	// watch. Their newer answers can't tell whether they would have.
	var present map[string]bool
	if read.Reading != nil {
		present = read.Reading.InstanceKeys()
	}
	a.constraints.Dependencies = slices.Clone(a.constraints.Dependencies)
	for i, dependency := range a.constraints.Dependencies {
		if dependency.Watches == nil {
			continue
		}
		watches := make(map[string]bool, len(a.seen.Data.Services))
		for key := range a.seen.Data.Services {
			watches[key] = dependency.Watches[key] || !present[key]
		}
		a.constraints.Dependencies[i].Watches = watches
	}
}

// addsUnwatched returns the services with an instance to add that some dependency seems not to watch.
func (a *Attempt) addsUnwatched() []string {
	services := map[string]bool{}
	for _, dependency := range a.constraints.Dependencies {
		for key, instance := range a.desired.Data.Services {
			if _, had := a.appliedInstances()[key]; !had && !dependency.Watches[key] {
				services[instance.Name] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(services))
}

// showIntent reports whether the others could see already all that the attempt is about to do.
func (a *Attempt) showIntent(shown *state.Progress) (shownBefore bool, err *failure.Error) {
	if shown == nil { // the task is ordered with no other
		return true, a.do(ShowIntent{&state.Progress{Task: a.task.Name}}).Err
	}
	intended := *shown
	intended.Instances, intended.Unsettled = a.instancesToShow(a.touchedBy(a.desired.Data), a.lastApplied), shown.Outputs != ""
	for key, endpoint := range shown.Instances { // an intent only ever grows
		if endpoint == "" {
			intended.Instances[key] = ""
		}
	}
	if maps.Equal(intended.Instances, shown.Instances) && intended.Unsettled == shown.Unsettled {
		return true, nil
	}
	return false, a.do(ShowIntent{&intended}).Err
}

// instancesAfter returns the instances that the device has, once the attempt is done with some data.
func (a *Attempt) instancesAfter(data *snapshot.Snapshot) roster.Instances {
	if a.Destroy != nil {
		return nil
	}
	return data.Services
}

// instancesToShow returns the instances to publish. If it is not known what was applied, it keeps those that were published before.
func (a *Attempt) instancesToShow(device state.Device, applied *snapshot.Snapshot) map[string]string {
	instances := roster.ProgressInstances(device, applied)
	if !device.IsKnown(applied) {
		for key := range a.progressAtStart.Instances {
			instances[key] = ""
		}
	}
	return instances
}

// showFailure tells the others what the device has all the same. If they can't be told, they wait until the next success.
func (a *Attempt) showFailure() {
	if a.progressAtStart == nil {
		return
	}
	o, progress, applied := &a.outcome, *a.progressAtStart, a.lastApplied
	if o.Reached != nil {
		applied = o.Snapshot.WithServices(o.Reached)
	}
	progress.Instances = a.instancesToShow(a.Memory.Device, applied)
	progress.Unsettled = progress.Unsettled || o.Result.Started && progress.Outputs != ""
	a.do(ShowProgress{&progress})
}

// readOutputs reads the dependencies' outputs. Any that have vanished are unknown, and not empty.
func (a *Attempt) readOutputs() *failure.Error {
	read := a.do(ReadOutputs{})
	if read.Err != nil {
		return read.Err
	}
	for _, name := range read.Constraints.WithOutputs {
		if len(read.Outputs[name]) == 0 {
			return failure.New(failure.AwaitsDependency, "the state of task %q has lost its outputs", name).
				Advise("Run `lockstep task run %s`, which says what is wrong with that state.", name)
		}
	}
	a.spec.Dependencies = read.Outputs
	// A state can have outputs that its task never shows, if a later apply takes them back. So these are read again.
	a.outcome.Basis.Unsettled = a.constraints.Unsettled || read.Constraints.Unsettled || read.Constraints.Outputs != a.constraints.Outputs
	return nil
}
