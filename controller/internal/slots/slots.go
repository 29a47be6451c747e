// Package slots decides how many attempts go on at once: max_parallel_tasks gives each a Slot, and
// provider_limit a Turn. A Watchdog keeps an attempt that hangs from blocking the others.
package slots

import (
	"context"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/limit"
)

// Pool enforces max_parallel_tasks, first come first served. A drift check
// only borrows a slot, and is cancelled when a run needs it.
//
// A run that hangs first stands aside, and then counts only against the tasks of
// its own kind, so that a slow device gathers no more runs. In the end it gives up
// its slot, since tasks of one kind may have different devices. See Watchdog.
type Pool struct {
	size   int
	queues *limit.Limiter
}

// NewPool returns a pool of n slots.
func NewPool(n int) *Pool { return &Pool{size: n, queues: limit.New()} }

// NewSlot returns a slot that has not been taken yet.
func (p *Pool) NewSlot() *Slot { return &Slot{pool: p} }

// kindOf is equal for tasks that are likely to use the same device.
func kindOf(task config.Task) string {
	if len(task.Providers) == 0 {
		return "module " + task.Module
	}
	return "providers " + strings.Join(slices.Sorted(slices.Values(task.Providers)), " ")
}

// Slot is one task's hold on a slot. Taking or freeing it twice does nothing.
type Slot struct {
	pool  *Pool
	taken bool // and not freed, though it may have been given up for a time
	yield func()

	amongAll, amongKind place
}

// place is a share of one of a limiter's queues.
type place struct {
	limits  limit.Limits
	release func() // nil unless it is held
}

func (p *place) leave() {
	if p.release != nil {
		p.release()
		p.release = nil
	}
}

// Taken reports whether the slot has been taken and not freed.
func (s *Slot) Taken() bool { return s.taken }

// Take waits for the slot.
func (s *Slot) Take(ctx context.Context, task config.Task, options limit.WaitOptions) (err error) {
	if s.taken {
		return nil
	}
	s.amongKind.limits = limit.Limits{{Provider: kindOf(task), Tasks: s.pool.size}}
	s.amongAll.limits = limit.Limits{{Provider: "all", Tasks: s.pool.size}}
	for _, p := range []*place{&s.amongKind, &s.amongAll} {
		if p.release, err = s.pool.queues.Run(ctx, p.limits, options); err != nil {
			s.giveUp()
			return err
		}
	}
	s.taken, s.yield = true, options.Yield
	return nil
}

// standAside lets a task of another kind run, unless the operator has asked for one at a time.
func (s *Slot) standAside() {
	if s.pool.size > 1 {
		s.amongAll.leave()
	}
}

// giveUp lets any task run.
func (s *Slot) giveUp() {
	s.amongAll.leave()
	s.amongKind.leave()
}

// reclaim has a run count again that has stood aside or given up. It can't be made
// to wait, so there may be too many runs for a time, and no other begins meanwhile.
func (s *Slot) reclaim() {
	for _, p := range []*place{&s.amongKind, &s.amongAll} {
		if s.taken && p.release == nil {
			p.release = s.pool.queues.Overbook(p.limits, s.yield)
		}
	}
}

// Free lets another task have the slot.
func (s *Slot) Free() {
	s.giveUp()
	s.taken, s.yield = false, nil
}

// Turn is one task's place among the runs that provider_limit allows at once.
// It is taken before a slot, so that a task holds no slot while it waits for a
// device. Taking or freeing it twice does nothing.
type Turn struct {
	limiter *limit.Limiter
	place
}

// NewTurn returns a turn that has not been taken yet.
func NewTurn(limiter *limit.Limiter) *Turn { return &Turn{limiter: limiter} }

// Take waits for the turn.
func (t *Turn) Take(ctx context.Context, task config.Task, providers []config.Provider, options limit.WaitOptions) (err error) {
	if t.release != nil {
		return nil
	}
	t.limits = limit.Of(providers...)
	if !task.HostsProviders() {
		t.limits = t.limits.Unhosted()
	}
	t.release, err = t.limiter.Run(ctx, t.limits, options)
	return err
}

// Free lets another task have the turn.
func (t *Turn) Free() { t.leave() }
