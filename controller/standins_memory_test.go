package controller

import (
	"context"
	"sync/atomic"
	"syscall"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/state/store"
)

// A script has one host at a time, so a memory is shared only as it moves to a new one.

func (w *world) Recall(_ context.Context, task config.Task, wanted func(state.Stamp) bool) (found workspace.Recalled, _ error) {
	w.change(func() {
		if left, isLeft := w.leftByLastHost[task.Name]; isLeft && wanted(left.Stamp) {
			found.Stamp, found.Memory = left.Stamp, &left
		}
	})
	return found, nil
}

func (w *fakeWorkspace) Recall(ctx context.Context, wanted func(state.Stamp) bool) (workspace.Recalled, error) {
	return w.world.Recall(ctx, w.task, wanted)
}

func (*fakeWorkspace) ShareMemory(context.Context) workspace.SaveMemory { return nil }

// disk is a host's store, which can be full.
type disk struct {
	kv.Store
	isFull atomic.Bool
}

func (d *disk) Commit(ctx context.Context, writes ...kv.Pair) error {
	if d.isFull.Load() {
		return syscall.ENOSPC
	}
	return d.Store.Commit(ctx, writes...)
}

// moveToNewHost is for a daemon that has been stopped.
func (s *script) moveToNewHost() {
	s.running.Wait()
	left := map[string]state.Memory{}
	for name := range s.tasks {
		memory, err := s.store.Memory(s.t.Context(), name)
		testenv.Must(s.t, err)
		left[name] = memory
	}
	s.world.change(func() { s.world.leftByLastHost = left })
	s.newDisk.Store = &kv.Memory{}
	s.store = store.New(&s.newDisk, 50)
}
