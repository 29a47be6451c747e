package state

import (
	"encoding/json"

	"github.com/zclconf/go-cty/cty"
)

// Progress is what a task shows the tasks that it depends on, and those that depend on it.
type Progress struct {
	Task string `json:"task"`
	// Instances has each that may be on the task's device, by its key. Where it
	// certainly is, and is staying, the value is its endpoint.
	Instances map[string]string `json:"instances"`
	Evicts    []string          `json:"evicts,omitempty"`  // those of them that dependents must drop with no drain
	Ready     bool              `json:"ready,omitempty"`   // the task has succeeded at some time
	Outputs   string            `json:"outputs,omitempty"` // a digest
	// Unsettled means that an apply has begun since, so that the state may have other outputs.
	Unsettled bool `json:"unsettled,omitempty"`
}

// OutputValue is one output of a task's module.
type OutputValue struct {
	Value     json.RawMessage `json:"value,omitempty"`
	Sensitive bool            `json:"sensitive"`
	// Type is what JSON does not say of the value, such as that it is a set. It is cty.NilType if it is not known.
	Type cty.Type `json:"-"`
	// Unknown is set in a preview, if only an apply can give the value or some of its parts.
	// It has the value's shape, with true for each such part.
	Unknown json.RawMessage `json:"-"`
}
