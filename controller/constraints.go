package controller

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/order"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/controller/internal/taskset"
	"github.com/lockstep-sync/lockstep/state"
)

// constraintSource gathers a task's constraints. Its worker and its attempt both use it.
type constraintSource struct {
	pauses   *pauses
	progress *order.Tracker
	shared   *dependencyWatches

	mu      sync.Mutex
	watched map[taskset.Dependency]*dependencyWatch
}

// now returns the constraints as far as they are known here.
func (s *constraintSource) now(task config.Task) roster.Constraints {
	links, progress := s.progress.View(task.Name)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watchOnly(links.Dependencies)
	watches := map[string]map[string]bool{}
	for d, w := range s.watched {
		watches[d.Name] = w.instances()
	}
	constraints := constraintsOf(links, progress, watches)
	constraints.Pauses = s.pauses.of(task)
	if own, linked := progress[task.Name]; linked {
		constraints.Progress = &own
	}
	return constraints
}

// constraintsOf returns the constraints that a task's neighbours put on it. watches has the keys of each one's instances.
func constraintsOf(links taskset.Links, progress map[string]state.Progress, watches map[string]map[string]bool) (constraints roster.Constraints) {
	for _, d := range links.Dependencies {
		p := progress[d.Name]
		constraints.Dependencies = append(constraints.Dependencies, roster.Dependency{Name: d.Name, Watches: watches[d.Name], Has: p.Instances, Evicts: p.Evicts})
		if p.Outputs != "" {
			constraints.Outputs, constraints.WithOutputs = constraints.Outputs+p.Outputs, append(constraints.WithOutputs, d.Name)
			constraints.Unsettled = constraints.Unsettled || p.Unsettled
		}
		if !p.Ready {
			constraints.Unready = append(constraints.Unready, d.Name)
		}
	}
	for _, name := range links.Dependents {
		constraints.Dependents = append(constraints.Dependents, roster.Dependent{Name: name, Has: progress[name].Instances})
	}
	return constraints
}

func (s *constraintSource) watchOnly(dependencies []taskset.Dependency) {
	for _, d := range dependencies {
		if s.watched[d] == nil && d.Definition != nil {
			s.watched[d] = s.shared.acquire(d)
		}
	}
	for d := range s.watched {
		if !slices.Contains(dependencies, d) {
			s.shared.release(d)
			delete(s.watched, d)
		}
	}
}

// fresh asks Consul before it returns the constraints, for an attempt that is about to act on them.
func (s *constraintSource) fresh(ctx context.Context, task config.Task) (roster.Constraints, error) {
	err := errors.Join(s.pauses.read(ctx), s.progress.Refresh(ctx, task.Name))
	return s.now(task), err
}

// reread asks the dependencies' queries for some services again. Their answers may be behind the task's own.
func (s *constraintSource) reread(ctx context.Context, services []string) {
	s.mu.Lock()
	watched := slices.Collect(maps.Values(s.watched))
	s.mu.Unlock()
	for _, w := range watched {
		w.reread(ctx, services)
	}
}

func (s *constraintSource) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watchOnly(nil)
}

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

// instances returns the keys of the instances that the dependency watches, or nil while they are not known.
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
		_ = reading.Refresh(ctx, services...) // the watch's own answer then stands
	}
}
