package state

import (
	"time"
)

// Act is something that an operator has asked of a daemon.
type Act struct {
	ID      string            `json:"id"` // a version 7 UUID
	Time    time.Time         `json:"time"`
	By      string            `json:"by"`
	Role    string            `json:"role,omitempty"`
	Action  string            `json:"action"`
	Task    string            `json:"task,omitempty"`
	Tasks   []string          `json:"tasks,omitempty"`   // that a pause covered when it began or ended
	Labels  map[string]string `json:"labels,omitempty"`  // of the task or the pause, at the time
	Details map[string]string `json:"details,omitempty"` // such as the hold that was approved
	Comment string            `json:"comment,omitempty"`
	Outcome ActOutcome        `json:"outcome"`
	Reason  string            `json:"reason,omitempty"` // for any outcome but Accepted
	Member  string            `json:"member,omitempty"`
	Request string            `json:"request_id,omitempty"`
	// Unrecorded counts the denials before this one that came too fast to be kept.
	Unrecorded int `json:"unrecorded,omitempty"`
}

// ActOutcome is what came of an Act.
type ActOutcome string

// The outcomes.
const (
	Accepted  ActOutcome = "accepted"
	Refused   ActOutcome = "refused" // it could not be done, or has failed
	Forbidden ActOutcome = "denied"  // the caller may not ask for it
)
