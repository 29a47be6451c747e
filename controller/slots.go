package controller

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"
)

// slots enforces max_parallel_tasks, first come first served. A drift check
// only borrows a slot, and is cancelled when a run needs it.
type slots struct {
	free *semaphore.Weighted

	mu       sync.Mutex
	borrowed map[*slot]context.CancelFunc
}

func newSlots(n int) *slots {
	return &slots{free: semaphore.NewWeighted(int64(n)), borrowed: map[*slot]context.CancelFunc{}}
}

// slot is one task's hold on a slot. Taking or freeing it twice does nothing.
type slot struct {
	of   *slots
	held bool
}

// take calls queued if it has to wait.
func (s *slot) take(ctx context.Context, queued func()) error {
	s.held = s.held || s.of.free.TryAcquire(1)
	if s.held {
		return nil
	}
	queued()
	s.of.mu.Lock()
	for borrower, cancel := range s.of.borrowed {
		delete(s.of.borrowed, borrower)
		cancel()
		break
	}
	s.of.mu.Unlock()
	if s.held = s.of.free.Acquire(ctx, 1) == nil; !s.held {
		return context.Cause(ctx)
	}
	return nil
}

// borrow takes a slot that nobody is waiting for.
func (s *slot) borrow(cancel context.CancelFunc) bool {
	s.of.mu.Lock()
	defer s.of.mu.Unlock()
	if s.held = s.of.free.TryAcquire(1); s.held {
		s.of.borrowed[s] = cancel
	}
	return s.held
}

func (s *slot) free() {
	if s.held {
		s.of.mu.Lock()
		defer s.of.mu.Unlock()
		delete(s.of.borrowed, s)
		s.of.free.Release(1)
		s.held = false
	}
}
