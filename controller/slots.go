package controller

import (
	"context"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/limit"
)

// slots enforces max_parallel_tasks, first come first served. A drift check
// only borrows a slot, and is cancelled when a run needs it.
//
// A run that hangs first stands aside, and then counts only against the tasks of
// its own kind, so that a slow device gathers no more runs. In the end it gives up
// its slot, since tasks of one kind may have different devices. See progress.
type slots struct {
	size   int
	queues *limit.Limiter
}

func newSlots(n int) *slots { return &slots{size: n, queues: limit.New()} }

// kindOf is equal for tasks that are likely to use the same device.
func kindOf(task config.Task) string {
	if len(task.Providers) == 0 {
		return "module " + task.Module
	}
	return "providers " + strings.Join(slices.Sorted(slices.Values(task.Providers)), " ")
}

// slot is one task's hold on a slot. Taking or freeing it twice does nothing.
type slot struct {
	of    *slots
	taken bool // and not freed, though it may have been given up for a time
	yield func()

	amongAll, amongKind place
}

// place is a slot's share of one queue.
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

func (s *slot) take(ctx context.Context, task config.Task, options limit.WaitOptions) (err error) {
	if s.taken {
		return nil
	}
	s.amongKind.limits = limit.Limits{{Provider: kindOf(task), Tasks: s.of.size}}
	s.amongAll.limits = limit.Limits{{Provider: "all", Tasks: s.of.size}}
	for _, p := range []*place{&s.amongKind, &s.amongAll} {
		if p.release, err = s.of.queues.Run(ctx, p.limits, options); err != nil {
			s.giveUp()
			return err
		}
	}
	s.taken, s.yield = true, options.Yield
	return nil
}

// standAside lets a task of another kind run, unless the operator has asked for one at a time.
func (s *slot) standAside() {
	if s.of.size > 1 {
		s.amongAll.leave()
	}
}

// giveUp lets any task run.
func (s *slot) giveUp() {
	s.amongAll.leave()
	s.amongKind.leave()
}

// reclaim has a run count again that has stood aside or given up. It can't be made
// to wait, so there may be too many runs for a time, and no other begins meanwhile.
func (s *slot) reclaim() {
	for _, p := range []*place{&s.amongKind, &s.amongAll} {
		if s.taken && p.release == nil {
			p.release = s.of.queues.Overbook(p.limits, s.yield)
		}
	}
}

func (s *slot) free() {
	s.giveUp()
	s.taken, s.yield = false, nil
}
