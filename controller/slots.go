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
// A run that hangs stands aside, and then counts only against the tasks of its
// own kind. So a dead device neither stops the others, nor gathers ever more runs.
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
	of *slots
	// These release its place among all tasks, and among those of its kind. Each is nil unless that is held.
	amongAll, amongKind func()
}

func (s *slot) held() bool { return s.amongKind != nil }

func (s *slot) take(ctx context.Context, task config.Task, wish limit.Wish) (err error) {
	if s.held() {
		return nil
	}
	if s.amongKind, err = s.of.queues.Run(ctx, limit.Limits{{Provider: kindOf(task), Tasks: s.of.size}}, wish); err != nil {
		return err
	}
	if s.amongAll, err = s.of.queues.Run(ctx, limit.Limits{{Provider: "all", Tasks: s.of.size}}, wish); err != nil {
		s.free()
	}
	return err
}

// standAside lets a task of another kind run, unless the operator has asked for one at a time.
func (s *slot) standAside() {
	if s.amongAll != nil && s.of.size > 1 {
		s.amongAll()
	}
}

func (s *slot) free() {
	for _, release := range []func(){s.amongAll, s.amongKind} {
		if release != nil {
			release()
		}
	}
	s.amongAll, s.amongKind = nil, nil
}
