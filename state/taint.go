package state

import "time"

// Taints says why objects are tainted, by address: Terraform's state keeps no
// reason.
type Taints map[string]Taint

// Taint is what Lockstep knows of an object that its own create left tainted.
type Taint struct {
	Cause   TaintCause `json:"cause"`
	ID      string     `json:"id,omitempty"` // of the object; another object at the address is not ours to judge
	Summary string     `json:"summary,omitempty"`
	RunID   string     `json:"run_id"`
	At      time.Time  `json:"at"`
	Input   string     `json:"input,omitempty"` // the digest of the data at the time
	// Replacements counts the objects in a row that were replaced at this
	// address, only for the new one to end badly too.
	Replacements int `json:"replacements,omitempty"`
	// Seen is set once a read has found the object.
	Seen bool `json:"seen,omitempty"`
	// Adopting is set from just before the taint is lifted until the adoption
	// is known to be safe, so that a crash in between can be undone.
	Adopting bool `json:"adopting,omitempty"`
}

// TaintCause is why a create left its object tainted.
type TaintCause string

// The causes of a taint.
const (
	TaintSettling    TaintCause = "settling"    // it was only slow, and may be adopted
	TaintFailed      TaintCause = "failed"      // it ended badly
	TaintProvisioner TaintCause = "provisioner" // its provisioner failed or never finished
)
