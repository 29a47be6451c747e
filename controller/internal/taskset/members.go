package taskset

import (
	"cmp"
	"iter"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/state"
)

// This file has the tasks that a task_set makes.

// TasksOf returns the task of each member that the configuration's sets still take.
// A task of the files takes its place if it has that name, with the service's part in any case.
func TasksOf(cfg *config.Config, members map[string]state.SetMember) map[string]config.Task {
	tasks := map[string]config.Task{}
	for _, set := range cfg.TaskSets {
		inFiles := map[string]bool{}
		for _, task := range cfg.Tasks {
			if strings.HasPrefix(task.Name, set.Name+"-") {
				inFiles[strings.ToLower(task.Name)] = true
			}
		}
		formerNames := map[string]string{} // by service
		for m := range formerMembersOf(set, members) {
			formerNames[m.Service] = m.Task
		}
		for m := range membersOf(set, members) {
			if !m.Dropped.IsZero() || inFiles[strings.ToLower(m.Task)] {
				continue
			}
			task := cfg.NamedTaskOf(set, m.Task, m.Service, m.SkipsProxies)
			task.RenamedFrom = cmp.Or(formerNames[m.Service], task.RenamedFrom)
			if task.RenamedFrom != "" && isOfFiles(cfg, task.RenamedFrom) {
				task.RenamedFrom = ""
			}
			tasks[m.Task] = task
		}
	}
	return tasks
}

// HasMember reports whether a set has taken a service, and not dropped it.
func HasMember(set config.TaskSet, members map[string]state.SetMember, service string) bool {
	for m := range membersOf(set, members) {
		if m.Dropped.IsZero() && strings.EqualFold(m.Service, service) {
			return true
		}
	}
	return false
}

// isOfFiles reports whether the state of some name is that of a task in the files, which no set may take over.
func isOfFiles(cfg *config.Config, name string) bool {
	return slices.ContainsFunc(cfg.Tasks, func(t config.Task) bool { return t.Name == name || t.RenamedFrom == name })
}

// formerMembersOf is membersOf for the name that a set is renamed from.
func formerMembersOf(set config.TaskSet, members map[string]state.SetMember) iter.Seq[state.SetMember] {
	former, isRenamed := set.BeforeRename()
	if !isRenamed {
		members = nil
	}
	return membersOf(former, members)
}

// membersOf yields those, dropped or not, that a set has made and whose services its regexp still matches.
func membersOf(set config.TaskSet, members map[string]state.SetMember) iter.Seq[state.SetMember] {
	return func(yield func(state.SetMember) bool) {
		pattern := set.Pattern()
		for name, m := range members {
			if m.Set == set.Name && pattern.MatchString(m.Service) && set.HasNamed(name, m.Service) && !yield(m) {
				return
			}
		}
	}
}

// SetMembers replaces the sets' members, and names the tasks that have come or gone.
func (s *Set) SetMembers(members map[string]state.SetMember) (changed []string) {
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
		s.redefine(name)
	}
	return changed
}

// OldestInSet returns the other tasks that have been in a task's set for longest, but no more than n.
func (s *Set) OldestInSet(task config.Task, n int) (tasks []config.Task) {
	var oldest []state.SetMember // in order
	for name, m := range s.members {
		if d := s.definitions[name]; d == nil || d.Task.Set != task.Set || name == task.Name {
			continue
		}
		place, _ := slices.BinarySearchFunc(oldest, m, func(a, b state.SetMember) int {
			return cmp.Or(cmp.Compare(a.Index, b.Index), cmp.Compare(a.Task, b.Task))
		})
		oldest = slices.Insert(oldest, place, m)[:min(n, len(oldest)+1)]
	}
	for _, m := range oldest {
		tasks = append(tasks, s.definitions[m.Task].Task)
	}
	return tasks
}

// WasDestroyed reports whether a set's task has gone together with its state.
func (s *Set) WasDestroyed(name string) bool { return s.members[name].Destroyed }
