package controller

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/controller/internal/taskset"
)

// surroundings gathers a task's circumstances. Its worker and its job both use it.
type surroundings struct {
	pauses  *pauses
	board   *board
	watches watches
	wake    func()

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
	if digest := digestsOf(reading).All; digest != l.digest {
		l.digest, l.keys = digest, reading.InstanceKeys()
	}
	return l.keys
}

// now returns them as far as they are known here.
func (s *surroundings) now(task config.Task) machine.Circumstances {
	around := machine.Circumstances{Pauses: s.pauses.of(task)}
	links, progress := s.board.view(task.Name)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lookOutFor(links.After)
	around.Shown = progress[task.Name].Instances
	for _, d := range links.After {
		p := progress[d.Name]
		around.After = append(around.After, roster.Dependency{Name: d.Name, Watches: s.lookouts[d].watched(), Has: p.Instances})
		if p.Outputs != "" {
			around.Outputs, around.Giving = around.Outputs+p.Outputs, append(around.Giving, d.Name)
		}
		if !p.Ready {
			around.Unready = append(around.Unready, d.Name)
		}
	}
	for _, name := range links.Before {
		around.Before = append(around.Before, roster.Dependent{Name: name, Has: progress[name].Instances})
	}
	return around
}

func (s *surroundings) lookOutFor(dependencies []taskset.Dependency) {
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

// fresh first asks Consul, for a job that is about to act on them.
func (s *surroundings) fresh(ctx context.Context, task config.Task) (machine.Circumstances, error) {
	err := errors.Join(s.pauses.read(ctx), s.board.freshen(ctx, task.Name))
	return s.now(task), err
}

// reread asks the dependencies' queries again. Their answers may be behind the task's own.
func (s *surroundings) reread(ctx context.Context) {
	s.mu.Lock()
	lookouts := slices.Collect(maps.Values(s.lookouts))
	s.mu.Unlock()
	for _, l := range lookouts {
		if reading, err := l.Read(); err == nil {
			reading.Refresh(ctx)
		}
	}
}

func (s *surroundings) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lookOutFor(nil)
}
