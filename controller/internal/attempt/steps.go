package attempt

import (
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// Step is something that the controller is to do. Each says which parts of a StepResult it fills in.
type Step interface{ step() }

// These steps end early if the run is called off.
type (
	// AwaitConsul waits for Consul to serve reads, but for no longer than Limit.
	AwaitConsul struct{ Limit time.Duration }

	// Read gives the newest Reading, and the Constraints and Missing as they are known here. It waits out an outage until Deadline.
	Read struct{ Deadline time.Time }

	// CheckTrust asks whether what the latest Reading lacks of a baseline is really gone. It gives the
	// Baseline with what it has learnt, or Stale if Consul turns out to have newer data.
	CheckTrust struct {
		Baseline snapshot.Summary
		Reread   bool // make every query again first
		Deadline time.Time
	}

	// Lock takes a turn at the devices, a slot, and the workspace. It gives what is Recalled.
	Lock struct {
		Borrow    bool // wait for none of them, and give way to any run that needs one
		Finishing bool // go on even if the run is called off
	}

	// AwaitLock lets other tasks run for a time, while Terraform can't have its backend's own lock.
	AwaitLock struct {
		Why   *failure.Error
		Pause time.Duration
	}

	// ReadConstraints asks Consul for the Constraints. It also gives Missing, and the newest Reading if there is one.
	ReadConstraints struct {
		Reread []string // services to ask the dependencies' queries for again first, since their answers may be behind the task's own
	}

	// ShowIntent tells the tasks that this one is ordered with what it is about to do.
	ShowIntent struct{ Progress *state.Progress }

	// ReadSecrets gives the Providers, and TooNew.
	ReadSecrets struct{}
)

// These steps end early only if the run is interrupted. Those of the workspace give a Result.
type (
	// Open readies the workspace and gives its Facts. It changes no resource.
	Open struct {
		Spec    workspace.Spec
		Options workspace.OpenOptions
	}

	// ReadOutputs gives the Outputs of the task's dependencies, and the Constraints as they are known here.
	ReadOutputs struct{}

	// Repair brings a dead run's work into the state, and puts that run on record.
	Repair struct{ Spec workspace.Spec }

	// Plan gives a Plan, without its text.
	Plan struct {
		Spec    workspace.Spec
		Options workspace.Options
		Purpose workspace.Purpose
	}

	// AskPolicy runs the guard's command on a plan, and gives its Objection.
	AskPolicy struct{ Plan *state.Plan }

	// Describe gives up the latest Plan, and gives it with its text.
	Describe struct{}

	// Apply changes the device, and then reads again what it has reason to doubt.
	Apply struct {
		Spec    workspace.Spec
		Options workspace.Options
		Planned bool // apply the latest Plan; or else one process both plans and applies
	}

	// Remove deletes the state, the folder and the task, if the state is empty.
	Remove struct{}

	// Hooks runs after_apply and the commits, in the task's turn.
	Hooks struct{ Providers []config.Provider }
)

// Nothing cuts these steps short.
type (
	// Unlock releases the workspace.
	Unlock struct{}

	// ShowProgress tells the tasks that this one is ordered with what its device has. A task may
	// get a dependent at any time, so this follows every apply.
	ShowProgress struct{ Progress *state.Progress }

	// Print adds to the run's output.
	Print struct{ Text string }

	// Prepared reports the input, just before Terraform starts. It gives the latest Reading, if there is one.
	Prepared struct {
		Digest      string
		Deltas      []snapshot.Delta
		SkipRefresh bool
		Touched     map[string]state.Touch // if it is applied
	}

	// Changing reports that every question is answered, and Terraform is about to change things. It fails unless that is stored.
	Changing struct {
		ApprovedBy    string
		Instances     roster.Instances     // that the device is to have
		OnlyInstances bool                 // the module and its other input are as they were
		Device        state.Device         // with those touched
		Unreturned    map[string]time.Time // as in state.Timers
	}

	// Applied reports what Terraform has done. It is stored before the unlock, and so before any hook runs, or another task is shown it.
	Applied struct{ Outcome }

	// Done is the last step.
	Done struct {
		Outcome Outcome
		Err     *failure.Error
	}
)

func (AwaitConsul) step()     {}
func (Read) step()            {}
func (CheckTrust) step()      {}
func (Lock) step()            {}
func (AwaitLock) step()       {}
func (ReadConstraints) step() {}
func (ShowIntent) step()      {}
func (ReadSecrets) step()     {}
func (Open) step()            {}
func (ReadOutputs) step()     {}
func (Repair) step()          {}
func (Plan) step()            {}
func (AskPolicy) step()       {}
func (Describe) step()        {}
func (Apply) step()           {}
func (Remove) step()          {}
func (Hooks) step()           {}
func (Unlock) step()          {}
func (ShowProgress) step()    {}
func (Print) step()           {}
func (Prepared) step()        {}
func (Changing) step()        {}
func (Applied) step()         {}
func (Done) step()            {}

// StepResult is what has come of a step. Its errors have their secrets masked.
type StepResult struct {
	Err *failure.Error
	// CalledOff, with any step, is why the run is to begin nothing more.
	CalledOff *failure.Error

	Reading     Reading
	Constraints roster.Constraints
	Missing     map[string]time.Time // the machine's timers: during a wait, instances may have come back, and gone again
	Baseline    snapshot.Summary
	Stale       bool

	// Recalled is the memory of another host that has changed the device since that of the Params.
	Recalled *state.Memory

	Providers []config.Provider
	TooNew    bool // one of their credentials may not work yet

	Result    workspace.Result
	Facts     workspace.Facts
	Outputs   workspace.Outputs
	Plan      *state.Plan
	Objection *failure.Error
}

// Reading is one complete answer from Consul for a task.
type Reading interface {
	roster.Answer
	Summary() snapshot.Summary
	Instances() (count int, watched bool)
	Omission() *failure.Error // what the module will not get of it
}
