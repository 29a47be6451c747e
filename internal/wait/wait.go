// Package wait holds the ways in which Lockstep's goroutines pause, are woken and are waited for.
package wait

import (
	"context"
	"sync"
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

// Either returns a context that ends with ctx or with other, and has the cause of the first.
func Either(ctx, other context.Context) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	unhook := context.AfterFunc(other, func() { cancel(context.Cause(other)) })
	return ctx, func() { unhook(); cancel(nil) }
}

// InBackground starts work. stop ends its context, and waits for it.
func InBackground(work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var working sync.WaitGroup
	working.Go(func() { work(ctx) })
	return func() {
		cancel()
		working.Wait()
	}
}

// Map returns what work gives for each item, in their order. It works on up to limit at once.
func Map[In, Out any](items []In, limit int, work func(In) Out) []Out {
	results, turns := make([]Out, len(items)), make(chan struct{}, limit)
	var working sync.WaitGroup
	for i, item := range items {
		turns <- struct{}{}
		working.Go(func() {
			defer func() { <-turns }()
			results[i] = work(item)
		})
	}
	working.Wait()
	return results
}
