package controller

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/controller/internal/taskset"
)

// constraintSource gathers a task's constraints. Its worker and its attempt both use it.
type constraintSource struct {
	pauses   *pauses
	progress *dependencyProgress
	watches  watches
	wake     func()

	mu       sync.Mutex
	lookouts map[taskset.Dependency]*lookout
}

// lookout shares a dependency's watches, to know which instances that has to add.
type lookout struct {
	subscription
	digest string
	keys   map[string]bool
}

// watched is nil while it is not known.
func (l *lookout) watched() map[string]bool {
	if l == nil {
		return nil
	}
	reading, err := l.Read()
	if err != nil {
		return nil
	}
	if digest := reading.Digests().All; digest != l.digest {
		l.digest, l.keys = digest, reading.InstanceKeys()
	}
	return l.keys
}

// now returns them as far as they are known here.
func (s *constraintSource) now(task config.Task) roster.Constraints {
	constraints := roster.Constraints{Pauses: s.pauses.of(task)}
	links, progress := s.progress.view(task.Name)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lookOutFor(links.After)
	if own, linked := progress[task.Name]; linked {
		constraints.Progress = &own
	}
	for _, d := range links.After {
		p := progress[d.Name]
		constraints.After = append(constraints.After, roster.Dependency{Name: d.Name, Watches: s.lookouts[d].watched(), Has: p.Instances})
		if p.Outputs != "" {
			constraints.Outputs, constraints.Giving = constraints.Outputs+p.Outputs, append(constraints.Giving, d.Name)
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

func (s *constraintSource) lookOutFor(dependencies []taskset.Dependency) {
	for _, d := range dependencies {
		if s.lookouts[d] == nil && d.Definition != nil {
			s.lookouts[d] = &lookout{subscription: s.watches.Subscribe(d.Definition.Task, s.wake)}
		}
	}
	for d, l := range s.lookouts {
		if !slices.Contains(dependencies, d) {
			l.Close()
			delete(s.lookouts, d)
		}
	}
}

// fresh first asks Consul, for an attempt that is about to act on them.
func (s *constraintSource) fresh(ctx context.Context, task config.Task) (roster.Constraints, error) {
	err := errors.Join(s.pauses.read(ctx), s.progress.freshen(ctx, task.Name))
	return s.now(task), err
}

// reread asks the dependencies' queries again. Their answers may be behind the task's own.
func (s *constraintSource) reread(ctx context.Context) {
	s.mu.Lock()
	lookouts := slices.Collect(maps.Values(s.lookouts))
	s.mu.Unlock()
	for _, l := range lookouts {
		if reading, err := l.Read(); err == nil {
			reading.Refresh(ctx)
		}
	}
}

func (s *constraintSource) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lookOutFor(nil)
}
