package controller

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
)

// Outside a cluster, a task may run on one host after another: CI's runners, and a daemon beside them.
// So each leaves the task's memory beside its state, and adopts any newer one: as it starts, and again under the lock.

// shareLimit bounds a wait for Consul during which the task hears no request.
const shareLimit = 2 * time.Second

// sharedMemory is what this host knows of one task's copy in Consul. The task's loop, its attempt and its neighbours' attempts all use it.
type sharedMemory struct {
	mu     sync.Mutex
	stamp  state.Stamp          // of the folder's memory
	latest time.Time            // the latest Acted of any host's
	acting bool                 // from just before an apply until its outcome is stored
	save   workspace.SaveMemory // nil until the task has a key to seal it with
	unsent *state.Memory        // the last, if Consul has not taken it
	// isShown means that the task's neighbours' progress comes from a memory as new as any that Consul had.
	isShown bool
}

func (s *sharedMemory) withLock(edit func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit()
}

// knowsOf reports whether the task has made or recalled the change to its device that has some stamp's Acted.
func (s *sharedMemory) knowsOf(acted time.Time) (knows bool) {
	s.withLock(func() { knows = !acted.After(s.stamp.Acted) || !acted.After(s.latest) })
	return knows
}

// stamped returns a memory as it is to be saved.
func (t *taskLoop) stamped(memory state.Memory) state.Memory {
	s := t.shared
	if t.controller.owners.shared() {
		memory.Stamp = state.Stamp{}
		return memory
	}
	s.withLock(func() {
		if memory.Stamp.After(s.stamp) { // it is another host's
			s.stamp = memory.Stamp
		}
		if s.acting {
			s.stamp.ByJob = t.report != nil
		}
		if s.acting && s.latest.After(s.stamp.Acted) {
			s.stamp.Acted = s.latest
		}
		s.stamp = s.stamp.Next(time.Now(), s.acting, memory.Applied.Contents != t.saved)
		memory.Stamp, s.unsent = s.stamp, &memory
	})
	return memory
}

// shareMemory sends Consul the latest that was saved. No run fails for that: what Consul has is as after a crash.
func (t *taskLoop) shareMemory() (err error) {
	s := t.shared
	var save workspace.SaveMemory
	var memory *state.Memory
	s.withLock(func() { save, memory = s.save, s.unsent })
	if save == nil || memory == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(t.saveCtx, shareLimit)
	defer cancel()
	if err = save(ctx, *memory); err == nil || failure.CodeOf(err) == failure.ACLDenied { // of which the driver warns
		s.withLock(func() { s.unsent = nil })
		return nil
	}
	return err
}

// shareLastMemory sends the memory to Consul as the owner leaves. -once waits out an election, since the next job has no other copy.
func (t *taskLoop) shareLastMemory() {
	err := t.shareMemory()
	if err != nil && t.report != nil {
		err = consul.RetryDuringOutage(t.saveCtx, t.shareMemory)
	}
	if err != nil {
		t.log.Warn("the task's memory did not reach Consul, so another host would go by an earlier one", "error", t.controller.maskedError(err, failure.HostError))
	}
}

// startFrom returns the memory that the task goes on with, given the folder's.
func (t *taskLoop) startFrom(own state.Memory) state.Memory {
	s, d := t.shared, t.mailbox.latest().Definition
	s.withLock(func() { s.stamp, s.acting = own.StampOrLastSuccess(), false })
	if d == nil || t.controller.owners.shared() {
		return own
	}
	ctx, wanted := t.claim.ctx, wantedAfter(own)
	if t.report == nil { // a daemon has requests to hear, and keeps its own timers and holds
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, shareLimit)
		defer cancel()
		wanted = func(left state.Stamp) bool { return left.ActedAfter(own.StampOrLastSuccess()) }
	}
	found, err := t.controller.ports.terraform.Recall(ctx, d.Task, wanted)
	if err == nil {
		err = t.useRecalled(ctx, found)
	}
	if err != nil || found.Memory == nil { // the run tries again under the lock, and says what is wrong
		return own
	}
	return own.CaughtUpWith(*found.Memory)
}

func wantedAfter(own state.Memory) func(state.Stamp) bool {
	return func(left state.Stamp) bool { return left.After(own.StampOrLastSuccess()) }
}

// useRecalled takes the stamp and the key of what was recalled, and publishes the progress of the task and its neighbours.
// The caller tells the machine.
func (t *taskLoop) useRecalled(ctx context.Context, found workspace.Recalled) (err error) {
	s := t.shared
	s.withLock(func() {
		s.latest = found.Stamp.Acted
		if found.Save != nil && s.save == nil {
			s.save, s.unsent = found.Save, nil
		}
		if found.Memory != nil {
			err = t.controller.progress.Publish(ctx, t.claim.store, roster.ProgressOf(t.mailbox.name, *found.Memory))
		}
		s.isShown = err == nil
	})
	if err != nil || found.Memory == nil && t.report == nil { // with no memory, this daemon is the one that runs the tasks
		return err
	}
	links, _ := t.controller.progress.View(t.mailbox.name)
	return errors.Join(wait.Map(links.Neighbours(), Parallelism(t.controller.Config()), func(name string) error { return t.controller.showRecalled(ctx, name) })...)
}

// showRecalled publishes the progress that a task has made on another host, before it has run on this one.
func (c *Controller) showRecalled(ctx context.Context, name string) error {
	w, unknown := c.worker(name)
	if unknown != nil {
		return nil //nolint:nilerr // a task that is gone keeps none back
	}
	s, isShown := &w.shared, false
	s.withLock(func() { isShown = s.isShown })
	if isShown {
		return nil
	}
	memory, isNewer, err := c.newestMemory(ctx, w.task())
	s.withLock(func() {
		if err == nil && isNewer && !s.isShown {
			err = c.progress.Publish(ctx, c.options.Store, roster.ProgressOf(name, memory))
		}
		s.isShown = s.isShown || err == nil
	})
	return err
}

// newestMemory returns the memory that a run would use, and whether that is another host's. It stores nothing.
func (c *Controller) newestMemory(ctx context.Context, task config.Task) (_ state.Memory, isNewer bool, err error) {
	own, err := c.memoryOf(ctx, task)
	if err != nil || c.Config().HighAvailability != nil {
		return own, false, err
	}
	found, err := c.ports.terraform.Recall(ctx, task, wantedAfter(own))
	if err != nil || found.Memory == nil {
		return own, false, err
	}
	return own.CaughtUpWith(*found.Memory), true, nil
}

// recall is called under the lock. It returns the memory of a host that has changed the device since this one last knew, or nil.
func (s *runSteps) recall() (*state.Memory, error) {
	if s.loop.controller.owners.shared() {
		return nil, nil
	}
	var own state.Stamp
	s.loop.shared.withLock(func() { own = s.loop.shared.stamp })
	if s.params.Memory.Stamp.After(own) { // it was recalled, and is not saved yet
		own = s.params.Memory.Stamp
	}
	found, err := s.workspace.Recall(s.waitCtx, func(left state.Stamp) bool { return left.ActedAfter(own) })
	if err == nil {
		err = s.loop.useRecalled(s.waitCtx, found)
	}
	if err != nil {
		s.closeWorkspace()
		return nil, err
	}
	if found.Memory != nil {
		s.send(machine.Recalled{Memory: *found.Memory})
	}
	return found.Memory, nil
}

// beginActing has the saves from here to endActing outrank those of any other host.
func (s *runSteps) beginActing() {
	shared, isActing := s.loop.shared, false
	shared.withLock(func() { isActing = shared.acting })
	if !isActing && !s.loop.controller.owners.shared() {
		save := s.workspace.ShareMemory(s.workCtx)
		shared.withLock(func() { shared.save, shared.acting = save, true })
	}
}

func (s *runSteps) endActing() { s.loop.shared.withLock(func() { s.loop.shared.acting = false }) }

// stopSharing ends the saves to Consul, for a task whose state is about to be deleted.
func (s *runSteps) stopSharing() { s.loop.shared.withLock(func() { s.loop.shared.save = nil }) }
