package controller

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/lockstep-sync/lockstep/controller/internal/taskset"
)

// dependencyWatches say which instances each dependency has to add, wherever it runs. All its dependents here share one.
type dependencyWatches struct {
	controller *Controller

	mu      sync.Mutex
	watches map[taskset.Dependency]*dependencyWatch
}

// acquire returns a watch, which must be released.
func (all *dependencyWatches) acquire(d taskset.Dependency) *dependencyWatch {
	all.mu.Lock()
	defer all.mu.Unlock()
	w := all.watches[d]
	if w == nil {
		w = &dependencyWatch{changed: func(was, now map[string]bool) { all.controller.progress.NoteWatched(d.Name, was, now) }}
		w.mu.Lock() // a first answer may come before Subscribe returns
		w.subscription = all.controller.ports.watches.Subscribe(d.Definition.Task, w.wake)
		w.stale.Store(true)
		w.mu.Unlock()
		all.watches[d] = w
	}
	w.users++
	return w
}

func (all *dependencyWatches) release(d taskset.Dependency) {
	all.mu.Lock()
	defer all.mu.Unlock()
	w := all.watches[d]
	if w.users--; w.users == 0 {
		delete(all.watches, d)
		w.subscription.Close()
		w.reading.Wait()
	}
}

type dependencyWatch struct {
	subscription subscription
	changed      func(was, now map[string]bool)
	users        int // dependencyWatches.mu guards it

	stale   atomic.Bool // Consul has news since the last read
	reading sync.WaitGroup

	mu     sync.Mutex
	digest string
	keys   map[string]bool
}

// wake must not block, so the news is read beside it.
func (w *dependencyWatch) wake() {
	if !w.stale.Swap(true) {
		w.reading.Go(func() { w.instances() })
	}
}

// instances returns the keys of those that the dependency watches, or nil while they are not known.
func (w *dependencyWatch) instances() map[string]bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.stale.Swap(false) {
		return w.keys
	}
	was := w.keys
	if reading, err := w.subscription.Read(); err != nil {
		w.digest, w.keys = "", nil
	} else if digest := reading.Digests().All; digest != w.digest || was == nil {
		w.digest, w.keys = digest, reading.InstanceKeys()
	}
	w.changed(was, w.keys)
	return w.keys
}

// reread asks Consul again what the dependency watches of some services.
func (w *dependencyWatch) reread(ctx context.Context, services []string) {
	if reading, err := w.subscription.Read(); err == nil {
		reading.Refresh(ctx, services...)
	}
}
