// Package wait holds the ways in which Lockstep's loops pause and are woken.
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

// Linger returns a context that ends d after ctx does, or at stop.
func Linger(ctx context.Context, d time.Duration) (_ context.Context, stop func()) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	unhook := context.AfterFunc(ctx, func() {
		Sleep(longer, d)
		cancel()
	})
	return longer, func() { unhook(); cancel() }
}
