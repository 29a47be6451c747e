package state

import (
	"cmp"
	"time"
)

// Outside a cluster, each host has a task's memory in its working folder, and leaves
// a copy beside the state for whichever host runs the task next. This file has the rules for that.

// Stamp orders the memories that several hosts have of one task. Each time in it
// is after any that its writer had seen, so the hosts' clocks need not agree.
type Stamp struct {
	// Acted is when a host last changed the device, or was about to. One that only watches never moves it on.
	Acted time.Time `json:"acted,omitzero"`
	// ByJob means that it was -once that acted.
	ByJob bool      `json:"by_job,omitempty"`
	Saved time.Time `json:"saved,omitzero"`
	// Applied is the Saved of the first memory that had this one's Applied.Contents.
	Applied time.Time `json:"applied,omitzero"`
}

// After reports whether a memory is newer than another.
func (s Stamp) After(other Stamp) bool {
	return cmp.Or(s.Acted.Compare(other.Acted), s.Saved.Compare(other.Saved)) > 0
}

// ActedAfter reports whether a memory knows of work on the device that another does not.
func (s Stamp) ActedAfter(other Stamp) bool { return s.Acted.After(other.Acted) }

// Next returns the stamp of the following save.
func (s Stamp) Next(now time.Time, acts, appliedIsNew bool) Stamp {
	for _, seen := range []time.Time{s.Acted, s.Saved} {
		if !now.After(seen) {
			now = seen.Add(time.Nanosecond)
		}
	}
	s.Saved = now.Round(0) // as it is stored, with no monotonic reading
	if acts {
		s.Acted = s.Saved
	}
	if appliedIsNew {
		s.Applied = s.Saved
	}
	return s
}

// StampOrLastSuccess is the memory's stamp. A release or a cluster that keeps none may have run the task last.
func (m Memory) StampOrLastSuccess() Stamp {
	if m.Stamp.Acted.IsZero() {
		return Stamp{Acted: m.LastSuccess}
	}
	return m.Stamp
}

// ForOtherHosts leaves out what an operator has told this daemon. An approval is used once, and can be withdrawn only here.
func (m Memory) ForOtherHosts() Memory {
	m.Approvals, m.Removal = nil, nil
	if m.Hold != nil && m.Hold.Upgrade != nil {
		m.Hold = nil
	}
	return m
}

// CaughtUpWith returns another host's newer memory, with what an operator has told this daemon.
func (m Memory) CaughtUpWith(newer Memory) Memory {
	newer.Approvals, newer.Removal = m.Approvals, m.Removal
	if hold := m.Hold; hold != nil && (hold.Upgrade != nil || hold.RejectedBy != "" || len(m.Approvals) > 0) {
		newer.Hold = hold
	}
	return newer
}
