// Package state has the records that Lockstep keeps: what the API has done, each task's
// memory and runs, and the ledger of each Terraform state. Package store says where they live.
package state

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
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
	Device      Device           `json:"device"`
	LastSuccess time.Time        `json:"last_success,omitzero"`
	OutOfStep   time.Time        `json:"out_of_step,omitzero"` // since when
	Hold        *Hold            `json:"hold,omitempty"`
	Approvals   []Approval       `json:"approvals,omitempty"` // given and not used yet, the latest last
	Removal     *Removal         `json:"removal,omitempty"`
	Drift       *Plan            `json:"drift,omitempty"`     // found and not repaired
	HooksDue    *Run             `json:"hooks_due,omitempty"` // the run whose after-apply steps have not succeeded yet
	Announced   string           `json:"announced,omitempty"` // the condition in the last notification
	Timers      Timers           `json:"timers,omitzero"`
	Basis       Basis            `json:"basis,omitzero"`
	Stamp       Stamp            `json:"stamp,omitzero"` // is set as the memory is saved, outside a cluster
}

// ApprovalLifetime is how long an approval waits for a run that can use it.
const ApprovalLifetime = time.Hour

// UnmarshalJSON upgrades the memory of 17abe5a and 426ecca. They kept one approval, and that
// of tainted objects in the next hold; and 17abe5a gave a hold no ID, and an approval no end.
// Neither kept which instances an unfinished change had touched.
func (m *Memory) UnmarshalJSON(data []byte) error {
	type current Memory
	var stored struct {
		current
		Device   *Device   `json:"device"`
		Approval *Approval `json:"approval"`
		Hold     *struct {
			Hold
			ReplaceTainted bool   `json:"replace_tainted"`
			Taints         string `json:"taints"`
		} `json:"hold"`
	}
	if err := json.Unmarshal(data, &stored); err != nil {
		return err
	}
	*m = Memory(stored.current)
	m.Device = *cmp.Or(stored.Device, &Device{Untraced: m.HooksDue != nil || !m.OutOfStep.IsZero()})
	expires := time.Now().Add(ApprovalLifetime)
	if hold := stored.Hold; hold != nil && hold.Reason != nil {
		m.Hold = &hold.Hold
		m.Hold.ID = cmp.Or(m.Hold.ID, m.Hold.NewID())
		if hold.ReplaceTainted {
			m.Approvals = append(m.Approvals, Approval{Code: failure.ResourceTainted, Subject: hold.Taints, Expires: expires})
		}
	}
	if approval := stored.Approval; approval != nil {
		approval.Expires = cmp.Or(approval.Expires, expires)
		m.Approvals = append(m.Approvals, *approval)
	}
	return nil
}

// Removal is what is left of one that an operator has approved, and that takes several runs.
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
	// Upgrade has the versions that an operator has asked for, which the task takes up if the hold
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

// Absence is a task that has left the configuration files. Its records are kept
// for a time, in case that was a slip.
type Absence struct {
	Task  string    `json:"task"`
	Since time.Time `json:"since"`
}
