package roster

import (
	"crypto/sha256"
	"fmt"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// This file has the inputs of Decide.

// Definition is what a task is to be. It never changes: a new one replaces it.
type Definition struct {
	Task      config.Task
	Providers []config.Provider // with their templates unresolved
	Freezes   []config.Freeze   // that cover the task
	Broken    *failure.Error    // why a stored task no longer fits the configuration
	HasHooks  bool              // something follows each apply
	Module    string            // with any credential masked
}

// Digest sums up what, besides Consul's data, decides what a run makes.
func (d *Definition) Digest() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q", d.Task.Module, d.Task.Version, d.Task.Providers, d.Task.WrittenVariables()))
	return fmt.Sprintf("%x", sum[:8])
}

// Digests identify a task's data.
type Digests struct {
	All     string // of all that the task watches
	Trigger string // of the part that triggers a run
	Weights string // of the instances in that part, for a module that takes them

	// Decide fills these in for a task that handles instances one by one. Trigger then covers its roster.
	Roster  string
	Input   string // All, with the roster in place of Consul's instances
	Outputs string // of its dependencies
	// Unsettled is set by an attempt that may have read other outputs than those.
	Unsettled bool

	// Decide fills these in for any task during a blip.
	KeepsMissing bool
	Overdue      uint64 // as in Blip
}

// Seen is one complete answer from Consul.
type Seen struct {
	Digests Digests
	Answer  Answer
	// The rest is filled in by WithData. Most tasks go without, since it is a copy of every instance; see HandlesInstances.
	Data *snapshot.Snapshot
	// Rest and RestTrigger are the Digests of all but the module's instances.
	Rest, RestTrigger string
	InstancesTrigger  bool
}

// Answer gives the data behind some Digests. It never changes.
type Answer interface {
	Digests() Digests
	InstanceKeys() map[string]bool
	Snapshot() (snapshot.Snapshot, error)
	DigestsWithoutInstances() (rest, restTrigger string, instancesTrigger bool)
}

// SeenIn returns an answer without its data.
func SeenIn(answer Answer) Seen { return Seen{Digests: answer.Digests(), Answer: answer} }

// WithData fills in all that a roster is made from. Data stays nil if no module could take it.
func (s Seen) WithData() (Seen, error) {
	if s.Data != nil {
		return s, nil
	}
	s.Rest, s.RestTrigger, s.InstancesTrigger = s.Answer.DigestsWithoutInstances()
	data, err := s.Answer.Snapshot()
	if err == nil {
		s.Data = &data
	}
	return s, err
}

// Constraints are what bears on a task from outside, besides Consul's data. They never change: new ones replace them.
type Constraints struct {
	Pauses       []state.Pause // that cover the task
	Dependencies []Dependency
	Dependents   []Dependent
	Progress     *state.Progress // what the task itself has published; nil if it is ordered with none
	Unready      []string        // the dependencies that have never succeeded
	Outputs      string          // sums up the dependencies' outputs
	WithOutputs  []string        // the dependencies that have outputs
	// Unsettled means that one of those is changing, so that its state may have other outputs.
	Unsettled bool
}

// HasNewOutputs reports whether a module would get other outputs than it last had.
func (c Constraints) HasNewOutputs(applied state.Basis) bool {
	return applied.UsesOutputs && (applied.Dependencies != c.Outputs || applied.Unsettled && !c.Unsettled)
}
