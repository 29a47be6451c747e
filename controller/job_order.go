package controller

import (
	"cmp"
	"context"
	"maps"

	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// This file has a job's part in depends_on. See board for why it is enough.

// look decides what to apply, and asks the gate again: the waits may have been long.
func (j *job) look(ctx context.Context) (err error) {
	if j.seen, err = seenIn(j.reading).WithData(); err != nil {
		return err
	}
	for reread, shownIntent := false, false; !shownIntent; {
		if j.around, err = j.surroundings.fresh(ctx, j.Definition.Task); err != nil {
			return err
		}
		if j.beforeIntent != nil { // the job's own intent has added nothing yet
			j.around.Shown = j.beforeIntent.Instances
		}
		j.awaitTheVanished()
		j.outlook = j.lookAfresh(j.seen, j.around)
		if j.outlook.Shut {
			j.result.Gated = true
			return failure.New(failure.Interrupted, "%s", j.outlook.Gate.Reason.Message).Advise("The task runs when that is over.")
		}
		j.outlook.Data = cmp.Or(j.outlook.Data, j.seen.Data)
		if !reread && j.addsUnwatched() {
			j.surroundings.reread(ctx)
			reread = true
		} else if shownIntent, err = j.showIntent(ctx); err != nil {
			return err
		}
	}
	j.result.Tried = j.outlook.Digests
	return nil
}

// addsUnwatched reports whether the job would add an instance that some dependency seems not to watch.
func (j *job) addsUnwatched() bool {
	for _, d := range j.around.After {
		for key := range j.outlook.Data.Services {
			if _, had := j.applied()[key]; !had && !d.Watches[key] {
				return true
			}
		}
	}
	return false
}

// awaitTheVanished has an instance that has left since the job read it count as one that the
// dependencies watch. Their newer answers can't tell whether they would have.
func (j *job) awaitTheVanished() {
	if len(j.around.After) == 0 {
		return
	}
	var present map[string]bool
	if latest, err := j.watches.Read(); err == nil {
		present = latest.InstanceKeys()
	}
	for i, d := range j.around.After {
		if d.Watches == nil {
			continue
		}
		watches := maps.Clone(d.Watches)
		for key := range j.seen.Data.Services {
			watches[key] = watches[key] || !present[key]
		}
		j.around.After[i].Watches = watches
	}
}

// showIntent reports whether the others could see already all that the job is about to do.
func (j *job) showIntent(ctx context.Context) (shownBefore bool, err error) {
	name, next := j.Definition.Task.Name, j.outlook.Data.Services
	_, progress := j.surroundings.board.view(name)
	own, linked := progress[name]
	if !linked {
		return true, j.showProgress(ctx, &state.Progress{Task: name})
	}
	if j.Kind == machine.Destroy {
		next = nil
	}
	intended := own
	if intended.Instances = roster.Intended(own.Instances, next); maps.Equal(intended.Instances, own.Instances) {
		return true, nil
	}
	j.beforeIntent = cmp.Or(j.beforeIntent, &own)
	return false, j.showProgress(ctx, &intended)
}

// showResult follows an apply. If its device has yet to act on it, the hooks call showDelivery.
func (j *job) showResult(err error) {
	var unshown error
	switch {
	case err == nil && j.Kind == machine.Apply && !j.HasSequel:
		unshown = j.showDelivery(j.result.Snapshot, j.result.Basis)
	case err != nil && j.result.Reached != nil && !j.HasSequel && len(j.around.After)+len(j.around.Before) > 0:
		reached := progressOf(j.Definition.Task.Name, j.result.Snapshot, j.Basis)
		reached.Instances = roster.Intended(roster.Delivered(j.result.Reached), j.result.Snapshot.Services)
		_ = j.showProgress(j.abort, reached) // or else the others wait until the next success
	case err != nil && !j.result.Outcome.Started && j.beforeIntent != nil:
		_ = j.showProgress(j.abort, j.beforeIntent) // likewise
	}
	j.result.Omission = cmp.Or(j.result.Omission, j.redactor.Error(failure.From(unshown, failure.HostError)))
}

func (j *job) showDelivery(data *snapshot.Snapshot, basis state.Basis) error {
	if len(j.around.After)+len(j.around.Before) == 0 {
		return nil
	}
	return j.showProgress(j.abort, progressOf(j.Definition.Task.Name, data, basis))
}

func (j *job) showProgress(ctx context.Context, p *state.Progress) error {
	return j.surroundings.board.show(ctx, j.claim.store, p)
}

// checkOmissions holds a plan that leaves instances out for a dependency, unless it only adds.
// Where it is not known what was applied, an earlier run may have made something of them.
func (j *job) checkOmissions(plan *state.Plan) *failure.Error {
	if awaited := j.unsafeOmission(); awaited != nil && plan.Counts.Change+plan.Counts.Destroy > 0 {
		return awaited.With("it is not known here what the task has applied, and the plan without that instance has %s", plan.Counts)
	}
	return nil
}

func (j *job) unsafeOmission() *failure.Error {
	if j.Previous != nil {
		return nil
	}
	return machine.Awaited(j.outlook.Roster.Standings, false)
}

// dependencies reads the outputs that the module takes. Those that have vanished are unknown, and not empty.
func (j *job) dependencies(ctx context.Context) (map[string]map[string]state.OutputValue, error) {
	outputs, err := j.ports.dependencies(j.Definition.Task)(ctx)
	if err != nil {
		return nil, err
	}
	for _, name := range j.surroundings.now(j.Definition.Task).Giving {
		if len(outputs[name]) == 0 {
			return nil, failure.New(failure.AwaitsDependency, "the state of task %q has lost its outputs", name).
				Advise("Run `lockstep task run %s`, which says what is wrong with that state.", name)
		}
	}
	return outputs, nil
}
