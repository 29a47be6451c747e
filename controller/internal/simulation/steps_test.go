package simulation

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-sync/lockstep/controller/internal/attempt"
	"github.com/lockstep-sync/lockstep/controller/internal/guard"
	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// longestStep is the most that one step takes, unless it hangs.
const longestStep = 3 * time.Second

var (
	errUnreachable  = failure.New(failure.ConsulUnreachable, "no answer")
	errQueryFails   = failure.New(failure.ConsulNoLeader, "no answer from another datacenter")
	errDenied       = failure.New(failure.ACLDenied, "refused")
	errNotText      = failure.New(failure.InputInvalid, "a key is not text")
	errUntrusted    = failure.New(failure.InputsUntrusted, "ACLs may be hiding some")
	errMoving       = failure.New(failure.Interrupted, "the task is moving")
	errDied         = failure.New(failure.Interrupted, "the run died")
	errSessionLost  = failure.New(failure.SessionInvalidated, "the session is gone")
	errLocked       = failure.New(failure.LockHeld, "a person has it")
	errVault        = failure.New(failure.VaultUnreachable, "sealed")
	errHook         = failure.New(failure.AfterApplyFailed, "the commit failed")
	errPolicy       = failure.New(failure.GuardTripped, "the guard's command refuses the plan")
	errUnexplained  = failure.New(failure.ApplyFailed, "unknown")
	errCredentials  = failure.New(failure.ProviderAuth, "lasting")
	errInUse        = failure.New(failure.ObjectInUse, "another task has the object")
	errPair         = failure.New(failure.AlreadyExists, "another object has that address")
	errTakenAlong   = failure.New(failure.NotConverged, "an object is missing")
	errProviderDied = failure.New(failure.ProviderUnreachable, "the plugin did not respond")
	errNotEmpty     = failure.New(failure.ApplyFailed, "the state still holds resources")

	terraformFaults = []*failure.Error{
		failure.New(failure.ProviderUnreachable, "passing"), failure.New(failure.RateLimited, "passing"),
		failure.New(failure.EventualConsistency, "passing"), errUnexplained, errCredentials, errDenied,
	}
)

// job carries out the steps of one attempt, and lets time pass between them.
type job struct {
	*owner
	params  attempt.Params
	attempt *attempt.Attempt
	folder  *folder  // while it has the lock
	input   *reading // the latest that it has read
	trusted *reading // the latest that has passed a check
	lease   machine.Lease
	notes   jobNotes // the judge's

	calledOff, interrupted *failure.Error
	finishing              bool // it goes on though it is called off
}

func (o *owner) start(params attempt.Params) {
	j := &job{owner: o, params: params, attempt: attempt.New(params), lease: pick(o.world, machine.NoLease, machine.OldLease, machine.NewLease)}
	o.judge.checkUnread(params)
	j.notes, o.job = o.judge.notesFor(o), j
	j.after(time.Millisecond, func() { j.next(attempt.StepResult{}) })
}

func (o *owner) abandonJob() {
	if o.job != nil {
		o.job.attempt.Close()
		o.job = nil
	}
}

// after goes on within some time, unless the daemon dies first.
func (j *job) after(limit time.Duration, goOn func()) {
	j.later(j.upTo(limit), func() {
		if j.job == j {
			goOn()
		}
	})
}

// next gives the attempt a step's result, and begins the step that follows.
func (j *job) next(last attempt.StepResult) {
	last.CalledOff = j.calledOff
	step := j.attempt.Next(j.now, last)
	j.noteStepOfAttempt(last, step)
	switch step := step.(type) {
	case attempt.Done:
		j.finish(step)
	case attempt.Lock:
		j.lock(step)
	case attempt.Apply:
		j.apply(step)
	case attempt.Open, attempt.Repair, attempt.Plan, attempt.AskPolicy, attempt.Describe, attempt.Remove, attempt.Hooks:
		j.work(func() { j.next(j.inWorkspace(step)) })
	case attempt.AwaitLock:
		j.tell(machine.Waiting{Lock: step.Why})
		j.later(step.Pause, func() { j.after(1, func() { j.next(attempt.StepResult{}) }) })
	default:
		j.after(pick(j.world, 10*time.Millisecond, 10*time.Millisecond, 300*time.Millisecond), func() { j.next(j.inController(step)) })
	}
}

// fault is a failure now and then, until the faults stop.
func (w *world) fault(choices ...*failure.Error) *failure.Error {
	if w.faultRate > 0 && w.oneIn(w.faultRate) {
		return pick(w, choices...)
	}
	return nil
}

// rareFault is for the many small steps.
func (w *world) rareFault(err *failure.Error) *failure.Error {
	if w.oneIn(5) {
		return w.fault(err)
	}
	return nil
}

// waitEnded returns why the job may wait for nothing more, or nil.
func (j *job) waitEnded() *failure.Error {
	if j.finishing {
		return j.interrupted
	}
	return j.calledOff
}

// workEnded returns why Terraform may not go on, or nil.
func (j *job) workEnded() *failure.Error {
	switch {
	case !j.hasClaim():
		return errSessionLost
	case j.params.Kind == attempt.DriftCheck:
		return j.calledOff
	}
	return j.interrupted
}

func (j *job) inController(step attempt.Step) (r attempt.StepResult) {
	switch step := step.(type) {
	case attempt.Read:
		if r.Err = j.consul.outage; r.Err == nil {
			j.input = j.watched()
			if j.trusted != nil && j.trusted.digests == j.input.digests { // an attempt checks the same data only once
				j.input = j.trusted
			}
			j.notes.inputs = append(j.notes.inputs, j.input.digests.All)
			r.Reading, r.Constraints, r.Missing = j.input, j.constraints(), j.view.Missing
		}
	case attempt.CheckTrust:
		if step.Reread {
			j.catchUpWithConsul()
		}
		r.Baseline, r.Stale = step.Baseline, j.watched().digests != j.input.digests
		if !r.Stale && j.input.hidesAnyOf(step.Baseline) {
			r.Err = errUntrusted
		} else if !r.Stale {
			r.Baseline, r.Err = j.input.checkForLoss(j.now, step.Baseline)
		}
		if !r.Stale && r.Err == nil {
			j.trusted = j.input
		}
	case attempt.ReadConstraints:
		r.Reading, r.Constraints, r.Missing, r.Err = j.watched(), j.constraints(), j.view.Missing, cmp.Or(j.waitEnded(), j.consul.outage)
		j.judge.decides(j)
	case attempt.ShowIntent:
		if r.Err = cmp.Or(j.waitEnded(), j.storeFault()); r.Err == nil {
			j.show(step.Progress)
		}
	case attempt.ShowProgress:
		if r.Err = j.storeFault(); r.Err == nil {
			j.show(step.Progress)
		}
	case attempt.ReadSecrets:
		r.Providers, r.TooNew, r.Err = j.params.Definition.Providers, j.lease == machine.NewLease, j.rareFault(errVault)
	case attempt.ReadOutputs:
		r.Outputs, r.Constraints, r.Err = j.readOutputs(), j.constraints(), j.rareFault(errUnreachable)
	case attempt.Unlock:
		j.folder = nil
	case attempt.Prepared:
		j.tell(machine.Prepared(step))
		j.judge.prepared(j)
		r.Reading = j.watched()
		j.notes.seenToLeave = everyInstance &^ j.watched().visible.ids() &^ j.seen.visible.ids()
	case attempt.Changing:
		j.judge.aboutToChange(j)
		j.tell(machine.Changing(step))
		j.judge.changing(j, step)
		j.notes.approvedBy = step.ApprovedBy
		if !j.hasClaim() {
			r.Err = errSessionLost
		}
	case attempt.Applied:
		j.judge.applied(j, step.Outcome)
		j.judge.handsOn(j, step.Outcome)
		j.judge.leftUnread(j, step.Outcome)
		j.tell(machine.Applied(step))
	case attempt.Print:
		j.notes.isSearching = strings.Contains(step.Text, "tried in parts")
	case attempt.AwaitConsul:
	default:
		panic(fmt.Sprintf("there is no step %T here", step))
	}
	return r
}

func (j *job) storeFault() *failure.Error {
	if !j.hasClaim() {
		return errSessionLost
	}
	return j.rareFault(errUnreachable)
}

func (j *job) lock(step attempt.Lock) {
	j.finishing = step.Finishing
	take := func(err *failure.Error) {
		if err = cmp.Or(j.waitEnded(), j.workEnded(), err); err == nil {
			j.folder = &folder{task: j.task}
		}
		r := attempt.StepResult{Err: err}
		if err == nil && !step.Finishing {
			r.Recalled = j.recall()
		}
		j.next(r)
	}
	switch {
	case j.fault(errLocked) == nil:
		j.after(50*time.Millisecond, func() { take(nil) })
	case step.Borrow:
		take(pick(j.world, errLocked, machine.ErrYielded))
	case j.oneIn(2):
		j.tell(machine.Waiting{Lock: errLocked})
		j.after(j.params.Definition.Task.Lock.Timeout, func() { take(pick(j.world, nil, errLocked)) })
	default:
		j.tell(machine.Waiting{})
		j.after(10*longestStep, func() {
			j.tell(machine.Resumed{})
			take(nil)
		})
	}
}

// work takes the time of one of Terraform's commands, which now and then hangs.
func (j *job) work(done func()) {
	j.after(pick(j.world, 50*time.Millisecond, longestStep/4, longestStep), func() {
		if j.faultRate == 0 || !j.oneIn(10*j.faultRate) || j.workEnded() != nil {
			done()
			return
		}
		j.tell(machine.Stalled{For: time.Minute})
		j.hang(done, j.oneIn(2))
	})
}

// hang goes on until the job is interrupted, or its task is taken away, unless it wakes first.
func (j *job) hang(done func(), wakes bool) {
	j.after(longestStep, func() {
		if j.leaving { // as a stopping daemon does
			j.interrupted = cmp.Or(j.interrupted, j.calledOff)
		}
		switch {
		case j.workEnded() != nil:
			done()
		case wakes && j.oneIn(3) || j.options.Once && j.calm:
			j.tell(machine.Resumed{})
			done()
		default:
			j.hang(done, wakes)
		}
	})
}

func (j *job) inWorkspace(step attempt.Step) (r attempt.StepResult) {
	if r.Err = j.workEnded(); r.Err != nil {
		return r
	}
	switch step := step.(type) {
	case attempt.Open:
		return j.open(step)
	case attempt.Repair:
		return j.repair()
	case attempt.Plan:
		if r.Err = j.fault(terraformFaults...); r.Err == nil {
			r = j.folder.carryOut(step)
			j.judge.read(step.Purpose, step.Options, r)
		} else {
			r.Result.Failure.FlakyReads = j.oneIn(2)
		}
		if step.Purpose == workspace.ToApply || r.Err != nil {
			j.judge.planned(j, r)
		}
	case attempt.Remove:
		r.Err = j.fault(errUnreachable)
		if len(j.infra.state) > 0 {
			r.Err = errNotEmpty
		} else if r.Err == nil {
			j.delete()
		}
	case attempt.Hooks:
		if r.Err = j.fault(errHook); r.Err == nil {
			j.commit()
		}
	case attempt.Describe:
		j.judge.checkForecast(j, true)
		j.judge.checkShown(j, j.folder.saved)
		if j.params.Kind == attempt.DriftCheck {
			j.judge.checkedForDrift(j.folder.saved)
		}
		return j.folder.carryOut(step)
	default:
		return j.folder.carryOut(step)
	}
	return r
}

// carryOut is for the steps that previews take too.
func (f *folder) carryOut(step attempt.Step) (r attempt.StepResult) {
	switch step := step.(type) {
	case attempt.Plan:
		step.Options.SkipRefresh = step.Options.SkipRefresh || step.Purpose == workspace.ToCount
		return f.plan(step.Spec, step.Options)
	case attempt.AskPolicy:
		if f.saved.offendsPolicy() {
			r.Objection = errPolicy
		}
	case attempt.Describe:
		r.Plan = &f.saved.Plan
	default:
		panic(fmt.Sprintf("there is no step %T here", step))
	}
	return r
}

func (j *job) open(step attempt.Open) attempt.StepResult {
	if err := j.fault(errLocked, errUnreachable); err != nil {
		return attempt.StepResult{Err: err}
	}
	if j.now.Before(j.providerDown) {
		return attempt.StepResult{Err: errProviderDied}
	}
	conflict := j.infra.conflict
	r := j.folder.open(step.Options)
	if r.Result.ConflictSettled {
		j.judge.settledConflict(j, conflict)
	}
	if upgrade := step.Options.Upgrade; upgrade != nil && upgrade.To == nil && r.Err == nil {
		j.judge.fetchedNewest(j)
	}
	return r
}

func (j *job) repair() (r attempt.StepResult) {
	if r.Err = j.fault(terraformFaults...); r.Err != nil {
		return r
	}
	j.tell(machine.Recovered{Run: j.folder.repair()})
	j.infra.journal = ""
	return r
}

func (j *job) apply(step attempt.Apply) {
	r := attempt.StepResult{Err: j.workEnded()}
	if r.Err == nil && !step.Planned {
		if r.Err = j.fault(terraformFaults...); r.Err == nil {
			r = j.folder.plan(step.Spec, step.Options)
			j.judge.read(workspace.ToApply, step.Options, r)
		}
		j.judge.planned(j, r)
	}
	if r.Err != nil {
		j.after(longestStep/4, func() { j.next(r) })
		return
	}
	j.judge.aboutToApply(j, j.folder.saved)
	j.tell(machine.Destroying{Changes: slices.DeleteFunc(slices.Clone(j.folder.saved.Changes), func(c state.Change) bool { return c.Action != state.Delete && c.Action != state.Replace })})
	applying := j.folder.beginApply(j.params.RunID, step.Options)
	j.work(func() {
		switch {
		case !j.hasClaim(): // so the state can't be saved, and the journal stays
			j.next(attempt.StepResult{Err: errSessionLost, Result: applying.result})
		case len(applying.left) > 0 && j.providerDies:
			j.providerDies, j.providerDown = false, j.now.Add(10*time.Second)
			j.next(applying.end(errProviderDied))
		case len(applying.left) > 0:
			j.next(applying.end(cmp.Or(j.interrupted, j.fault(terraformFaults...))))
		default:
			j.next(applying.end(nil))
		}
	})
}

func (j *job) finish(done attempt.Done) {
	j.attempt.Close()
	finished := machine.Finished{Done: done}
	if j.params.Kind == attempt.DriftCheck && j.calledOff != nil {
		finished.Err = machine.ErrYielded
	}
	if finished.Err.Has(failure.ProviderAuth) {
		finished.Lease = j.lease
	}
	j.judge.finished(j, finished)
	j.tell(finished)
}

// preview takes no time and meets no fault. Its parameters are made as the controller makes one.
func (t *task) preview(destroy *guard.Destroy, approvals ...state.Approval) attempt.Done {
	params := attempt.Params{
		Kind: attempt.Preview, Definition: &roster.Definition{Task: t.settings}, Destroy: destroy,
		Memory: t.memory, Approvals: approvals, Roster: roster.Options{Override: true, Unbuffered: true},
	}
	a, scratch := attempt.New(params), &folder{task: t}
	defer a.Close()
	for r := (attempt.StepResult{}); ; {
		step := a.Next(t.now, r)
		r = attempt.StepResult{}
		switch step := step.(type) {
		case attempt.Done:
			return step
		case attempt.Read:
			r.Reading = t.read()
		case attempt.Open:
			r = scratch.open(step.Options)
		case attempt.ReadOutputs:
			r.Outputs = t.readOutputs()
		case attempt.CheckTrust:
			r.Baseline, r.Err = t.read().checkForLoss(t.now, step.Baseline)
		case attempt.Lock, attempt.ReadSecrets, attempt.Prepared, attempt.Unlock:
		default:
			r = scratch.carryOut(step)
		}
	}
}
