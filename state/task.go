// Package state has the records that Lockstep keeps: what the API has done, each task's
// memory and runs, and the ledger of each Terraform state. Package store says where they live.
package state

import (
	"cmp"
	"encoding/json"
	"time"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

// Override is what the API has done to a task. It applies until the task's
// block in the configuration files changes.
type Override struct {
	Name        string          `json:"name"`
	BlockDigest string          `json:"block_digest,omitempty"` // of the file's block at the time; empty if there was none
	Task        json.RawMessage `json:"task,omitempty"`         // as the API received it
	Enabled     *bool           `json:"enabled,omitempty"`
	Deleted     bool            `json:"deleted,omitempty"`
	// Configs holds the digest of each member's configuration, where they
	// differed at the time. The override applies to all of them.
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

// MisleadsEarlierReleases reports whether a member of one must not run the task. It would remove the
// instances that Consul has lost with its data, or make again an object whose create is in doubt.
func (m Memory) MisleadsEarlierReleases() bool {
	return len(m.Timers.Unreturned) > 0 || m.Device.HasDoubts
}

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

// Absence is a task that has left the configuration files. Its records are kept
// for a time, in case that was a slip.
type Absence struct {
	Task  string    `json:"task"`
	Since time.Time `json:"since"`
}
