package taskset

import (
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/state"
)

// This file has the tasks that a task_set makes.

// TasksOf returns the task of each member that the configuration's sets still take.
// A task of the same name in the files stands in its place.
func TasksOf(cfg *config.Config, members map[string]state.SetMember) map[string]config.Task {
	tasks := map[string]config.Task{}
	for _, set := range cfg.TaskSets {
		pattern := set.Pattern()
		for name, m := range members {
			if m.Set == set.Name && m.Dropped.IsZero() && pattern.MatchString(m.Service) && name == set.TaskName(m.Service) {
				tasks[name] = cfg.TaskOf(set, m.Service)
			}
		}
	}
	for _, task := range cfg.Tasks {
		delete(tasks, task.Name)
	}
	return tasks
}

// Enrol takes up the sets' members, and names the tasks that have come or gone.
func (s *Set) Enrol(members map[string]state.SetMember) (changed []string) {
	s.members = members
	tasks := TasksOf(s.cfg, members)
	for name, task := range s.files {
		if _, stays := tasks[name]; task.Set != "" && !stays {
			delete(s.files, name)
			changed = append(changed, name)
		}
	}
	for name, task := range tasks {
		if s.definitions[name] == nil { // or else it is there already, or the API has made one of that name
			s.files[name] = task
			changed = append(changed, name)
		}
	}
	for _, name := range changed {
		if o, overridden := s.overrides[name]; overridden {
			s.Put(o)
		} else {
			s.Drop(name)
		}
	}
	return changed
}

// WasDestroyed reports whether a set's task has gone together with its state.
func (s *Set) WasDestroyed(name string) bool { return s.members[name].Destroyed }

// Catalog is what Consul says of the services that one set takes.
type Catalog struct {
	Services []string // sorted
	Index    uint64
}

// Follow returns the members that are new, and those of the rest whose records have to change.
func Follow(now time.Time, set config.TaskSet, catalog Catalog, members map[string]state.SetMember) (joined, changed []state.SetMember) {
	for _, service := range catalog.Services {
		name := set.TaskName(service)
		present := state.SetMember{Set: set.Name, Service: service, Task: name, Index: catalog.Index}
		switch m, known := members[name]; {
		case !known || !m.Dropped.IsZero():
			joined = append(joined, present)
		case !m.Gone.IsZero() || m.Index > catalog.Index:
			changed = append(changed, present)
		}
	}
	for _, m := range members {
		if _, present := slices.BinarySearch(catalog.Services, m.Service); m.Set == set.Name && m.Gone.IsZero() && m.Dropped.IsZero() && !present {
			m.Gone = now
			changed = append(changed, m)
		}
	}
	return joined, changed
}
