package controller

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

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
	s.watchOnly(links.After)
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

// constraintsOf returns those that come from the tasks at the ends of some links. watches has the keys of each one's instances.
func constraintsOf(links taskset.Links, progress map[string]state.Progress, watches map[string]map[string]bool) (constraints roster.Constraints) {
	for _, d := range links.After {
		p := progress[d.Name]
		constraints.After = append(constraints.After, roster.Dependency{Name: d.Name, Watches: watches[d.Name], Has: p.Instances, Evicts: p.Evicts})
		if p.Outputs != "" {
			constraints.Outputs, constraints.Giving = constraints.Outputs+p.Outputs, append(constraints.Giving, d.Name)
			constraints.Unsettled = constraints.Unsettled || p.Unsettled
		}
		if !p.Ready {
			constraints.Unready = append(constraints.Unready, d.Name)
		}
	}
	for _, name := range links.Before {
		constraints.Before = append(constraints.Before, roster.Dependent{Name: name, Has: progress[name].Instances})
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
	err := errors.Join(s.pauses.read(ctx), s.progress.Freshen(ctx, task.Name))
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
