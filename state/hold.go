package state

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/internal/failure"
)

// Hold is why nothing is applied for a task.
type Hold struct {
	// ID changes with whatever an approval would answer: the code, the plan, the data or the conflict.
	ID     string         `json:"id,omitempty"`
	Reason *failure.Error `json:"reason"`
	Since  time.Time      `json:"since"`
	Plan   *Plan          `json:"plan,omitempty"`
	Input  string         `json:"input,omitempty"` // the digest of the data that was held
	// Next has the other questions about the plan, which are asked once this one is answered.
	Next       []*failure.Error `json:"next,omitempty"`
	RejectedBy string           `json:"rejected_by,omitempty"`
	// Resources is how many there were before any additions went in past this hold.
	Resources int `json:"resources,omitempty"`
	// Swapped has the keys of instances that take each other's addresses, which the device has refused. The plan only takes them off.
	Swapped []string `json:"swapped,omitempty"`
	// Upgrade has the versions that an operator has asked for, which the task adopts if the hold
	// is lifted. Until then it keeps its own.
	Upgrade *Versions `json:"upgrade,omitempty"`
}

// NewID works out the hold's ID. New data changes it only where the data is what is held.
func (h *Hold) NewID() string {
	subject := h.Reason.Subject
	switch {
	case h.Plan != nil:
		subject += cmp.Or(h.Plan.ChangesDigest, h.Plan.ID)
	case h.Reason.Code == failure.InputsUntrusted:
		subject = h.Input
	}
	sum := sha256.Sum256(fmt.Appendln(nil, h.Reason.Code, subject, h.Since.UnixNano()))
	return fmt.Sprintf("%x", sum[:8])
}

// Approval is an operator's decision to let a held run go ahead.
type Approval struct {
	By    string       `json:"by"`
	Code  failure.Code `json:"code"`            // of the hold that it lifts
	Plan  string       `json:"plan,omitempty"`  // the ID of the plan that was approved
	Input string       `json:"input,omitempty"` // the digest of the data that was approved
	State Choice       `json:"state,omitempty"`

	Hold          string    `json:"hold,omitempty"`    // the ID of the hold that it answers
	ChangesDigest string    `json:"essence,omitempty"` // of the plan
	Subject       string    `json:"subject,omitempty"` // of the hold's reason
	Expires       time.Time `json:"expires,omitzero"`
}

// Choice settles a state_conflict.
type Choice string

// The ways to settle a state_conflict.
const (
	// Restore writes Lockstep's copy to the backend: errored.tfstate if there
	// is one, or else the private copy of the last state.
	Restore Choice = "restore"
	// Fresh goes on with whatever the backend holds, and archives the copy.
	Fresh Choice = "fresh"
)

// ApprovalLifetime is how long an approval waits for a run that can use it.
const ApprovalLifetime = time.Hour

// Removal is the rest of an approved removal of instances that takes several runs.
type Removal struct {
	Keys     []string  `json:"keys"`     // of its instances, in order
	Destroys int       `json:"destroys"` // the objects that it may still destroy
	By       string    `json:"by"`
	Expires  time.Time `json:"expires"` // unless a run goes on with it first
}

// Has reports whether there is a removal, and an instance is in it.
func (r *Removal) Has(key string) bool {
	if r == nil {
		return false
	}
	_, found := slices.BinarySearch(r.Keys, key)
	return found
}
