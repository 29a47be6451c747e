// Package wait holds the two ways in which Lockstep's loops pause and are woken.
package wait

import (
	"context"
	"time"
)

// Sleep reports whether it lasted for d. The end of ctx cuts it short.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// Wake tells the reader of a channel with room for one to look again. It never
// blocks: wake-ups that have not been read yet count as one.
func Wake(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}
