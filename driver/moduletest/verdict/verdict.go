// Package verdict has the rules of `lockstep module test`: which catalogs a module is
// tried with, and what its answers show. It is pure: a Sandbox runs Terraform.
package verdict

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

// Sandbox runs the module against mock providers. Its own errors end the test; the module's are in the Outcome.
type Sandbox interface {
	// Apply applies a catalog to an empty state.
	Apply(snapshot.Snapshot) (Outcome, error)
	// Plan plans a catalog against what an apply has left.
	Plan(applied Outcome, data snapshot.Snapshot) (Outcome, error)
}

// Outcome is what the module did with one catalog.
type Outcome struct {
	Errors  []Error
	Objects []Object // after an apply, in the order of their addresses
	Changes []Change // of a plan
	State   []byte   // for the Sandbox
}

// Object is one instance of a resource.
type Object struct {
	Address   string
	Resource  string            // its address without keys
	Type      string            // of the resource
	Arguments map[string]string // those that the module sets, as text
}

// Change is what a plan does to an object. One that is created has no Arguments, and one that is destroyed has no After.
type Change struct {
	Object
	After    map[string]string
	Destroys bool // or replaces
}

// Error is one that the engine reported, with what the source says of it.
type Error struct {
	Place
	Summary, Detail string
	Expression      string   // the text of the one that failed
	Variables       []string // the module's, that the expression is computed from
	Mocked          string   // a resource or data source with made-up attributes, that it is computed from
	LooksUp         bool     // it looks something of Consul's up in a table that is not
}

// Place is a line of the module. It is zero where none is to blame.
type Place struct {
	File string `json:"file,omitempty"`
	Line int    `json:"line,omitempty"`
}

func (p Place) String() string { return fmt.Sprintf("%s:%d", p.File, p.Line) }

// Module is what the source says.
type Module struct {
	// Takes has the declaration of each variable that Lockstep fills, and whether anything refers to it.
	Takes map[string]Variable
	// MadeUp names the required variables that the operator has given no value for.
	MadeUp      []string
	Resources   map[string]Resource // by address, without keys
	NestedLoops []Place             // that go through all instances for each of them
}

// Variable is a variable's declaration.
type Variable struct {
	Place
	IsUsed bool
}

// Resource is a resource's block.
type Resource struct {
	Place
	Arguments   map[string]Place // with its nested blocks, and its count or for_each
	Provisioner Place
}

// placeOf returns the place of the first of some arguments that the block has, or else the block's.
func (r Resource) placeOf(arguments ...string) Place {
	for _, name := range arguments {
		if place, has := r.Arguments[name]; has {
			return place
		}
	}
	return r.Place
}

// Level says what a finding means for the module. Only a Fault fails it.
type Level string

// The levels.
const (
	Fault     Level = "fault"
	Note      Level = "note"
	NotJudged Level = "not_judged"
)

// Check names a kind of finding. Scripts rely on these names.
type Check string

// The checks.
const (
	CannotPlan    Check = "cannot_plan"
	KeysCollide   Check = "keys_collide"
	OneObject     Check = "one_object"
	SecondRun     Check = "second_run"
	ReplacesOther Check = "replaces_others"
	Draining      Check = "ignores_draining"
	Cost          Check = "cost"
	Coverage      Check = "coverage"
)

// Finding is one thing that the operator should know.
type Finding struct {
	Level   Level  `json:"level"`
	Check   Check  `json:"check"`
	Message string `json:"message"`
	Place
	Detail string `json:"detail,omitempty"`
	Mend   string `json:"mend"`
	// Input says in words what Inputs has. Both are empty where the source alone shows it.
	Input  string             `json:"input,omitempty"`
	Inputs *snapshot.Snapshot `json:"inputs,omitempty"`
}

// Judge takes a module through its catalogs, and returns the findings, faults first.
// given stands in for the made-up data of each variable for which it has any.
func Judge(sandbox Sandbox, module Module, given snapshot.Snapshot) ([]Finding, error) {
	j := &judge{sandbox: sandbox, module: module, given: given}
	j.run()
	if j.err != nil {
		return nil, j.err
	}
	levels := []Level{Fault, Note, NotJudged}
	slices.SortStableFunc(j.findings, func(a, b Finding) int {
		return cmp.Compare(slices.Index(levels, a.Level), slices.Index(levels, b.Level))
	})
	return j.findings, nil
}
