package state

import (
	"encoding/json"
	"time"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

// Override is what the API has done to a task. It stands until the task's
// block in the configuration files changes.
type Override struct {
	Name        string          `json:"name"`
	BlockDigest string          `json:"block_digest,omitempty"` // of the file's block at the time; empty if there was none
	Task        json.RawMessage `json:"task,omitempty"`         // as the API received it
	Enabled     *bool           `json:"enabled,omitempty"`
	Deleted     bool            `json:"deleted,omitempty"`
	// Configs holds the digest of each member's configuration, where they
	// differed at the time. The override stands for all of them.
	Configs []string `json:"configs,omitempty"`
	// Damage, if set, says why no more than the name could be read.
	Damage string `json:"-"`
}

// Memory is what a task carries from one run to the next.
type Memory struct {
	Applied     snapshot.Summary `json:"applied,omitzero"` // the input of the last successful run
	LastSuccess time.Time        `json:"last_success,omitzero"`
	OutOfStep   time.Time        `json:"out_of_step,omitzero"` // since when
	Hold        *Hold            `json:"hold,omitempty"`
	Approval    *Approval        `json:"approval,omitempty"`
	Drift       *Plan            `json:"drift,omitempty"`     // found and not repaired
	HooksDue    *Run             `json:"hooks_due,omitempty"` // the run whose after-apply steps have not succeeded yet
	Announced   string           `json:"announced,omitempty"` // the condition in the last notification
	Timers      Timers           `json:"timers,omitzero"`
	Basis       Basis            `json:"basis,omitzero"`
}

// MayReplaceTainted reports whether an operator has agreed to that.
func (m Memory) MayReplaceTainted() bool {
	return m.Approval != nil && m.Approval.Code == failure.ResourceTainted || m.Hold != nil && m.Hold.ReplaceTainted
}

// Hold is why nothing is applied for a task.
type Hold struct {
	// ID changes with whatever an approval would answer: the code, the plan, the data or the conflict.
	ID     string         `json:"id,omitempty"`
	Reason *failure.Error `json:"reason"`
	Since  time.Time      `json:"since"`
	Plan   *Plan          `json:"plan,omitempty"`
	Input  string         `json:"input,omitempty"` // the digest of the data that was held
	// ReplaceTainted carries an approval over to the guard that then held its plan.
	ReplaceTainted bool   `json:"replace_tainted,omitempty"`
	Taints         string `json:"taints,omitempty"` // that approval's Subject
	RejectedBy     string `json:"rejected_by,omitempty"`
	// Resources is how many there were before any additions went in past this hold.
	Resources int `json:"resources,omitempty"`
	// Upgrade has the versions that an operator has asked for, which the task takes up if the hold
	// is lifted. Until then it keeps its own.
	Upgrade *Versions `json:"upgrade,omitempty"`
}

// Approval is an operator's decision to let a held run go ahead.
type Approval struct {
	By    string       `json:"by"`
	Code  failure.Code `json:"code"`            // of the hold that it lifts
	Plan  string       `json:"plan,omitempty"`  // the ID of the plan that was approved
	Input string       `json:"input,omitempty"` // the digest of the data that was approved
	State Choice       `json:"state,omitempty"`

	// The first release has none of these.
	Hold    string    `json:"hold,omitempty"`    // the ID of the hold that it answers
	Essence string    `json:"essence,omitempty"` // of the plan
	Subject string    `json:"subject,omitempty"` // of the hold's reason
	Expires time.Time `json:"expires,omitzero"`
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
