// Package attempt decides what one attempt of a run does, step by step. Runs,
// destroys, drift checks and previews take the same steps. It is pure: the
// controller carries out each step, and hands back what has come of it.
//
// This file has a run's attempt from top to bottom, and drift.go and preview.go the other kinds. read.go
// has how it gets its input, apply.go the plan and the apply, partial.go what it does when only some of
// a change can go in (with culprits.go, successors.go and swaps.go), and device.go what it records of the device.
package attempt

import (
	"iter"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// lockPoll is how often a backend that has no way to wait for its lock is tried.
const lockPoll = 2 * time.Second

// Attempt is one attempt in progress. Its rules are written as plain sequences, which
// stop at each call of do until Next is given that step's result.
type Attempt struct {
	Params
	task        *config.Task
	lastApplied *snapshot.Snapshot // what Terraform last applied; nil if that is not known

	resume    func() (Step, bool)
	abandon   func()
	yield     func(Step) bool
	now       time.Time
	decidedAt time.Time // when it decided what to apply
	lastStep  StepResult

	reading         Reading        // the newest that can be trusted
	untrusted       *failure.Error // why a preview's reading can't be, all the same
	seen            roster.Seen
	constraints     roster.Constraints
	desired         roster.Desired
	progressAtStart *state.Progress // what the task had shown the others when the attempt first looked; nil if it is ordered with none

	spec              workspace.Spec
	options           workspace.Options
	facts             workspace.Facts
	credentialTooNew  bool // a credential may not work yet
	hasLock           bool
	hasBegunApply     bool
	hasReadAfterLoss  bool // Consul has been asked afresh, since it was found to have lost data
	repaired          bool // it has recovered a dead run
	hasFoundSwap      bool
	swapped           []string         // the refused instances that may have to leave the device before they can move
	goneAlready       []string         // the instances that a held plan has shown an unfinished run to have removed
	mayHaveReached    roster.Instances // what a failed apply seems to have left, until an inspection shows that
	withheldInstances []string         // the instances that an apply has withheld, if it has finished with all others
	knowsHowFar       bool             // the latest apply has got
	mustInspectDevice bool             // a failure has not been traced to instances
	trials            int              // of parts of a change
	// latestPlan is the last plan that was made to apply, and wholePlan the one that is tried in parts. Either may be nil.
	latestPlan, wholePlan *state.Plan
	// approvedRemoval is the one that an operator has approved with the latest plan, if any.
	approvedRemoval *state.Removal
	// removalDeletes are the addresses that the whole of a removal deletes, if the latest plan is only a part of it.
	removalDeletes []string

	// baselineBeforeApproval is the baseline as it was before an approval replaced it, if one has.
	baselineBeforeApproval *snapshot.Summary
	outcome                Outcome
}

// New returns an attempt that has taken no step yet. It must be closed.
func New(params Params) *Attempt {
	a := &Attempt{Params: params, task: &params.Definition.Task, lastApplied: params.Memory.Applied.Data()}
	a.spec.Task, a.outcome.Removal, a.outcome.Timers = *a.task, params.Memory.Removal, params.Memory.Timers
	a.outcome.Baseline = params.Memory.Applied
	if hold := params.Memory.Hold; hold != nil && params.Destroy == nil && !params.Progressed {
		a.swapped = hold.Swapped
	}
	a.resume, a.abandon = iter.Pull(func(yield func(Step) bool) {
		a.yield = yield
		err := a.takeSteps()
		if a.Kind == Run || a.Kind == AfterChange {
			a.outcome.Device = &a.Memory.Device
		}
		a.do(Done{Outcome: a.outcome, Err: err})
	})
	return a
}

// Next takes the result of the last step, which is empty at first, and returns the next. The last is Done.
func (a *Attempt) Next(now time.Time, last StepResult) Step {
	a.now, a.lastStep = now, last
	step, _ := a.resume()
	return step
}

// Close frees an attempt, at any step.
func (a *Attempt) Close() { a.abandon() }

var errClosed = failure.New(failure.Interrupted, "the attempt was given up")

// do has a step carried out. Once the attempt is closed, every step fails.
func (a *Attempt) do(step Step) StepResult {
	if !a.yield(step) {
		a.lastStep = StepResult{Err: errClosed, CalledOff: errClosed}
	}
	return a.lastStep
}

// doInWorkspace is do for a step of the workspace. It adds the step's result to the outcome.
func (a *Attempt) doInWorkspace(step Step) StepResult {
	done := a.do(step)
	a.outcome.Result = a.outcome.Result.Add(done.Result)
	a.noteState(step, done)
	return done
}

func (a *Attempt) takeSteps() *failure.Error {
	switch a.Kind {
	case AfterChange:
		return a.afterChange(a.Destroyed)
	case DriftCheck:
		return a.checkDrift()
	case Preview:
		return a.preview()
	}
	err := a.applyOrDestroy()
	if a.baselineBeforeApproval != nil && err != nil && !a.outcome.Result.Started { // the approval may yet be withdrawn
		a.outcome.Baseline = *a.baselineBeforeApproval
	}
	a.outcome.Err, a.outcome.Tried.Unsettled, a.outcome.Device = err, a.outcome.Basis.Unsettled, new(a.Memory.Device)
	a.do(Applied{a.outcome})
	a.unlock() // only now, or a host that waits for the lock would take this run for one that has died
	switch {
	case a.outcome.HooksDueDespiteErr:
		a.showFailure()
		if failed := a.do(Hooks{a.spec.Providers}).Err; failed != nil {
			return failed
		}
		a.outcome.HooksRan = true
		a.confirmReached()
		a.showFailure()
		return err
	case err != nil:
		a.showFailure()
		return err
	case a.Destroy != nil && !a.Definition.HasHooks: // so the task is removed already
		return nil
	}
	a.Memory.Applied, a.Memory.Basis, a.Memory.Timers = a.Memory.Applied.WithData(a.outcome.Snapshot), a.outcome.Basis, a.outcome.Timers
	return a.afterChange(a.outcome.Snapshot)
}

// applyOrDestroy reads the data and takes the lock, and tries again while that is worth waiting for. It keeps the lock.
func (a *Attempt) applyOrDestroy() *failure.Error {
	if a.AwaitConsul > 0 {
		a.do(AwaitConsul{a.AwaitConsul})
	}
	if err := a.read(); err != nil {
		return err
	}
	if a.Definition.Broken != nil {
		return a.Definition.Broken
	}
	// A backend other than Consul is locked by Terraform, which can only be tried again.
	for begun := a.now; ; {
		err := a.lock(Lock{})
		if err == nil {
			err = a.changeUnderLock()
		}
		var deadline time.Time
		switch {
		case err.Has(failure.LockHeld):
			deadline = begun.Add(a.task.Lock.Timeout)
		case a.awaitsCopy(err):
			deadline = begun.Add(copyWait)
		}
		if !a.now.Before(deadline) {
			return err
		}
		a.unlock()
		if a.do(AwaitLock{Why: err, Pause: min(lockPoll, deadline.Sub(a.now))}).CalledOff != nil {
			return err
		}
	}
}

func (a *Attempt) lock(step Lock) *failure.Error {
	locked := a.do(step)
	a.hasLock = locked.Err == nil
	if a.hasLock && locked.Recalled != nil {
		a.catchUpWith(*locked.Recalled)
	}
	return locked.Err
}

func (a *Attempt) unlock() {
	if a.hasLock {
		a.hasLock = false
		a.do(Unlock{})
	}
}

func (a *Attempt) underLock(step Lock, work func() *failure.Error) *failure.Error {
	err := a.lock(step)
	if err == nil {
		err = work()
	}
	a.unlock()
	return err
}

func (a *Attempt) changeUnderLock() *failure.Error {
	err := a.prepare()
	switch {
	case err != nil:
	case a.Destroy == nil:
		err = a.applyRoster()
		if a.knowsHowFar { // only now, since until then the roster goes by what was applied before the attempt
			a.Memory.Device = roster.WithNothingBegun(a.Memory.Device)
		}
		if err != nil {
			a.afterFailure()
		}
	default:
		err = a.apply(a.desired.Data, a.newCase())
		if err == nil && !a.Definition.HasHooks { // which would need the folder
			err = a.do(Remove{}).Err
		}
	}
	return err
}

// afterChange runs any hooks of an apply or a destroy, and only then has other tasks rely on that.
// Hooks come after the unlock, so that a command may use `lockstep terraform`.
func (a *Attempt) afterChange(destroyed *snapshot.Snapshot) *failure.Error {
	if a.Kind == Run && a.Definition.HasHooks || a.Kind == AfterChange && a.Memory.HooksDue != nil {
		if a.Kind == AfterChange { // or else a commit must have the credentials of its apply
			if err := a.readSecrets(); err != nil {
				return err
			}
		}
		if err := a.do(Hooks{a.spec.Providers}).Err; err != nil {
			return err
		}
		a.outcome.HooksRan = true
	}
	if a.Destroy == nil {
		a.Memory.Device = roster.ConfirmAll(a.Memory.Device)
		return a.do(ShowProgress{roster.ProgressOf(a.task.Name, a.Memory)}).Err
	}
	// The state is read afresh: what has been made since is not for this run to destroy.
	return a.underLock(Lock{Finishing: true}, func() *failure.Error {
		if a.spec.Providers == nil {
			if err := a.readSecrets(); err != nil {
				return err
			}
		}
		a.spec.Data = destroyed
		if err := a.open(); err != nil {
			return err
		}
		return a.do(Remove{}).Err
	})
}
