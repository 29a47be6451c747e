// Package workspace has the values that pass between the driver, which runs Terraform
// in a task's folder, and the rules that decide what it is to run.
package workspace

import (
	"context"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// Spec is what a task's root module is rendered from. What it refers to never changes.
type Spec struct {
	Task         config.Task
	Providers    []config.Provider // with their templates resolved
	Data         *snapshot.Snapshot
	Dependencies Outputs // nil unless the module takes them
}

// Outputs has the outputs of some tasks, by the task's name and then their own.
type Outputs = map[string]map[string]state.OutputValue

// OpenOptions say how a workspace is readied.
type OpenOptions struct {
	InputDigest string   // of Consul's data; a failure that repeats with the same data is judged harder
	Upgrade     *Upgrade // nil keeps the versions that the task has
	// Choice settles a state conflict, if that has the subject Conflict. An empty subject is for any.
	Choice   state.Choice
	Conflict string
	// Elders are the other tasks of the same set. A task that has no versions yet takes theirs.
	Elders []config.Task
	// Tasks may have objects, which this one then does not adopt. It may be nil.
	Tasks Tasks
	// Known is what a cluster last saw of the state. It may be nil.
	Known *state.StateVersion
}

// ChoiceFor returns the operator's choice if it answers the conflict with some subject, or else none.
func (o OpenOptions) ChoiceFor(subject string) state.Choice {
	if o.Conflict != "" && o.Conflict != subject {
		return ""
	}
	return o.Choice
}

// Upgrade asks for other versions of a task's modules and providers. The task keeps them once it applies them.
type Upgrade struct {
	Shown string          // the ID of the only versions to take; empty for any
	To    *state.Versions // nil for the newest
}

// Facts are what opening a workspace has found, with no verdict.
type Facts struct {
	Versions                   *state.Versions
	TakesOutputs, TakesWeights bool // as the module declares

	// DeadRun means that an earlier run has left work, which must be repaired before anything is planned.
	DeadRun bool
	// Restored means that Consul had lost the state or its ledger, and no apply has read the device since.
	Restored bool
	// AwaitsCopy, with a state_conflict, means that a member of the cluster may soon write the state back.
	AwaitsCopy bool

	Empty   bool // the state has no managed object
	Objects int  // those that it has; 0 in a preview
	// Twins means that two objects of the state differ only in their IDs, so they may be one object on the device.
	Twins bool

	Conflict *failure.Error // in a preview, why a run would not go on from the state
	Tainted  *failure.Error // why tainted objects may not just be replaced
	InDoubt  *failure.Error // the question about the creates in doubt
	Doubted  []string       // their addresses
	// OtherDaemon runs, and keeps the same state with another module. IsDaemon means that this Lockstep would too.
	OtherDaemon *state.Owner
	IsDaemon    bool
	Inherited   bool     // as in state.Ledger
	Retyped     []string // the string variables whose text is not what the state was made with
	Substitutes []string // says which modules stand in for those of the last run, which can't be had
	// UpgradeCommand is what takes up the newest modules where there is no daemon.
	UpgradeCommand string
}

// Options vary a plan or an apply.
type Options struct {
	Destroy         bool
	SkipRefresh     bool
	Parallelism     int // lowers the task's own, unless it is 0
	ExpectedChanges int // a guess, for checkpoint = "auto"
	ReplaceTainted  bool
	CreateInDoubt   bool // or else those creates are withheld
	TakeOver        bool // from the OtherDaemon
	// HiddenUntil is until when an object that an earlier run made may not be readable yet.
	HiddenUntil time.Time
	Scope       *Scope // nil to read the whole device
}

// Purpose is what a plan is made for.
type Purpose int

const (
	// ToApply adopts and imports what an apply would, and leaves the plan for one.
	ToApply Purpose = iota
	// ToCheck only compares the device with the spec.
	ToCheck
	// ToCount is ToCheck from the state alone, and prints nothing.
	ToCount
)

// Scope lets a plan read only what it changes. The state must be that of an apply which succeeded, with the same module.
type Scope struct {
	// Before and After have the instances that differ from that apply's, by key.
	Before, After map[string]snapshot.Instance
	OnlyInstances bool // all other input is as it was
	// Drifted, in place of those, has the addresses at which a check of this very input has just found changes.
	Drifted []string
}

// Tasks are all that there are, of any origin, enabled or not.
type Tasks interface {
	All() []config.Task
	// ProvidersOf leaves their templates as they are.
	ProvidersOf(config.Task) []config.Provider
	// Resolve fills in templates. Their secrets are good until release is called.
	Resolve(context.Context, []config.Provider) (resolved []config.Provider, release func(), err error)
}

// SaveMemory leaves a task's memory for other hosts, unless one of them has acted since.
type SaveMemory func(context.Context, state.Memory) error

// Recalled is what hosts have left of a task's memory.
type Recalled struct {
	Stamp  state.Stamp   // zero if they have left none
	Memory *state.Memory // nil unless it was wanted, and can be read
	Save   SaveMemory    // puts another in that one's place; may be nil
}
