package state

import (
	"cmp"
	"time"

	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

// Presence is how a device has an instance.
type Presence string

// The kinds of presence.
const (
	Absent     Presence = "absent"
	Live       Presence = "live"
	IsDraining Presence = "draining"
	Unsure     Presence = "unsure"
)

// Device says where a task's device may differ from the data that was last applied. With that data, it is
// the one record of what the device has. It is stored before a run touches an instance, and cleared only
// once the apply and its hooks have succeeded. The maps never change: new ones replace them.
type Device struct {
	Touched map[string]Touch `json:"touched,omitempty"` // by key
	// Untraced means that any instance may differ, as when the state is lost.
	Untraced bool `json:"untraced,omitempty"`
	// BeganEmpty stands in for the data before a first success: the state had no object.
	BeganEmpty bool `json:"began_empty,omitempty"`
	// Undrained has the instances that were applied as draining, where that is not seen to have changed anything.
	Undrained map[string]Presence `json:"undrained,omitempty"`
	// HasDoubts means that a create was in doubt when the workspace was last opened.
	HasDoubts bool `json:"has_doubts,omitempty"`
	// State names the version of Terraform's state that all this describes. Any other has been written by somebody else.
	State string `json:"state,omitempty"`
}

// Touch is an instance that a run may have added, changed or removed.
type Touch struct {
	ID        string    `json:"id"`
	Service   string    `json:"service"`
	Endpoints []string  `json:"endpoints"` // at which the device may have it
	Since     time.Time `json:"since"`
	// Begun is what the latest apply was to do with it, while it is not known how far that got. To drain it counts as Delete.
	Begun Action `json:"begun,omitempty"`
	// TakesOff means that what is begun is to remove it, with no drain.
	TakesOff bool `json:"takes_off,omitempty"`
	// Sent is its latest change in an apply that the device is not known to have refused. It is zero if there was none.
	Sent SentChange `json:"sent,omitzero"`
	// SentTo is the endpoint that it had in the latest such apply to have it, changed or not.
	SentTo string `json:"sent_to,omitempty"`
	// InDoubt means that it waits for an answer about a create in doubt. No apply or hook makes it sure.
	InDoubt bool `json:"in_doubt,omitempty"`
}

// WasRefused reports whether the device is known to have carried out no part of the instance's change.
func (t Touch) WasRefused() bool { return t.Sent.Since.IsZero() }

// SentChange is a change that every apply after some time has had, leaving out those that were refused.
type SentChange struct {
	Since       time.Time `json:"since"`
	Fingerprint uint64    `json:"fingerprint"` // of the instance; zero for a removal
}

// IsKnown reports whether the device can have no other instances than the applied and the touched. applied may be nil.
func (d Device) IsKnown(applied *snapshot.Snapshot) bool {
	return !d.Untraced && (applied != nil || d.BeganEmpty)
}

// Presence returns how the device has an instance. applied is nil if it is not known.
func (d Device) Presence(applied *snapshot.Snapshot, key string) Presence {
	if _, touched := d.Touched[key]; touched || !d.IsKnown(applied) {
		return Unsure
	}
	if applied == nil {
		return Absent
	}
	switch instance, has := applied.Services[key]; {
	case !has:
		return Absent
	case instance.Status == snapshot.Draining:
		return cmp.Or(d.Undrained[key], IsDraining)
	}
	return Live
}
