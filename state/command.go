package state

import "time"

// LockingCommand is one of Terraform's that may have left the backend's lock behind.
// A lock that Who took between From and Until is that command's.
type LockingCommand struct {
	Who   string    `json:"who"` // user@host, as Terraform writes it into a lock
	From  time.Time `json:"from"`
	Until time.Time `json:"until"`
}
