package driver

import (
	"context"
	"io"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// Input is what a task's root module is rendered from.
type Input struct {
	Task      config.Task
	Providers []config.Provider // with their templates resolved
	Snapshot  snapshot.Snapshot
	// Dependencies, if set, gives the outputs of each task that this one depends on. It is asked only if the module takes them.
	Dependencies func(context.Context) (map[string]map[string]state.OutputValue, error)
}

// Request asks for a task's infrastructure to be brought in step with its input.
type Request struct {
	Input
	InputDigest string
	Output      io.Writer // gets what Terraform prints, with secrets masked

	Destroy         bool
	SkipRefresh     bool
	Parallelism     int // lowers the task's own, unless it is 0
	ExpectedChanges int // a guess, for checkpoint = "auto"

	Upgrade *Upgrade // nil keeps the versions that the task has

	// Review, if set, judges a saved plan, whose Text is not filled in yet. That
	// plan is applied only if Review returns nil.
	Review func(*state.Plan) error
	// An operator's answers to state_conflict and resource_tainted.
	State          state.Choice
	ReplaceTainted bool
	// Conflict and Taints, if set, are the Subjects of the only holds that those answer.
	Conflict, Taints string
	// Approved, if set, reports whether an operator has agreed to a plan, and TakesOver
	// whether that was in answer to state_shared.
	Approved, TakesOver func(*state.Plan) bool
	// Known is what a cluster last saw of the state. It may be nil.
	Known *state.Mark

	// Recovered stores the record of a run that died. Applying is told when
	// Terraform is about to change things. Both must be set.
	Recovered func(state.Run) error
	Applying  func()
}

// Upgrade asks for the newest module and providers that the task allows.
type Upgrade struct {
	Shown string // the ID of the only versions to take; empty for any
	// To, if set, is taken in the place of the newest.
	To *state.Versions
}

func (r Request) approves(plan *state.Plan) bool { return r.Approved != nil && r.Approved(plan) }

func (r Request) planOptions() engine.PlanOptions {
	return engine.PlanOptions{Destroy: r.Destroy, SkipRefresh: r.SkipRefresh, Parallelism: r.Parallelism}
}

// Outcome is what an apply did, whether or not it succeeded.
type Outcome struct {
	Counts      state.Counts
	Changes     []state.Change
	Adopted     []string
	InDoubt     []state.Doubt
	Settled     []string // addresses that were in doubt, and no longer are
	Failed      []string // the resource of each error, or "" if it concerns none
	Unfinished  []string // the resources whose planned changes did not end well
	Checkpoint  string
	Plan        *state.Plan   // the one that Review refused
	Engine      time.Duration // spent inside Terraform
	Timing      state.Timing
	ProviderUse []state.ProviderUse
	Versions    *state.Versions
	Upgraded    bool // the task keeps the versions of the request's Upgrade from now on
	Parallelism int  // that Terraform was given; 0 for its default

	Mark *state.Mark // of the state that it has left; nil if that was not read, or is lost

	// Of a successful apply: a digest of the module's outputs, and what the module takes.
	Outputs                  string
	UsesOutputs, UsesWeights bool

	ConflictSettled bool // by the request's State
	Started         bool // Terraform got as far as changing resources
	FlakyReads      bool // it did not, because some reads failed while others worked
	Accepted        bool // a provider that failed has carried out other calls
}

// Command is a person's own Terraform command.
type Command struct {
	Args      []string
	Providers []config.Provider
	// Snapshot is asked only if the folder has to be rendered first.
	Snapshot       func() (snapshot.Snapshot, error)
	Dependencies   func(context.Context) (map[string]map[string]state.OutputValue, error) // as in Input
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}
