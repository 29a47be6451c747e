package state

import "time"

// Moves are what one apply did to a task's instances.
type Moves struct {
	Task        string     `json:"task"`
	Run         string     `json:"run"`
	Time        time.Time  `json:"time"`
	Since       time.Time  `json:"since,omitzero"` // when the task saw the change
	By          string     `json:"by,omitempty"`   // who asked for the run
	ApprovedBy  string     `json:"approved_by,omitempty"`
	Instances   []Movement `json:"instances"`
	Interrupted bool       `json:"interrupted,omitempty"` // the run was killed, so these are only what it set out to do
	// RenamedFrom marks a record with no instances, before which the task had that name.
	RenamedFrom string `json:"renamed_from,omitempty"`
}

// Movement is what happened to one instance. Its fields are short, since there may be thousands.
type Movement struct {
	Key      string   `json:"k"`
	ID       string   `json:"i"`
	Service  string   `json:"s"`
	Node     string   `json:"n"`
	Kind     MoveKind `json:"m"`
	Endpoint string   `json:"e"`
	Was      string   `json:"w,omitempty"` // its endpoint before, if that was another
	// Since is when the instance began to wait for stable_for, if it has waited.
	Since time.Time `json:"t,omitzero"`
}

// MoveKind is one thing that can happen to an instance.
type MoveKind string

// The kinds of move.
const (
	MoveAdded    MoveKind = "came"
	MoveFound    MoveKind = "found" // it is not known whether an earlier run had it
	MoveChanged  MoveKind = "changed"
	MoveDraining MoveKind = "draining"
	MoveKept     MoveKind = "kept" // it was to drain, which changed nothing
	MoveRemoved  MoveKind = "left"
)
