package state

import "time"

// Pause stops the tasks that have some labels, or all, until it ends. Several can be on at once.
type Pause struct {
	ID     string            `json:"id"`
	Labels map[string]string `json:"labels,omitempty"`
	Reason string            `json:"reason"`
	By     string            `json:"by"`
	Since  time.Time         `json:"since"`
	Until  time.Time         `json:"until,omitzero"`
}

// Expired reports whether a pause has expired.
func (p Pause) Expired(now time.Time) bool { return !p.Until.IsZero() && !now.Before(p.Until) }
