package taskset

import (
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/failure"
)

// Links are the tasks that one is ordered with.
type Links struct {
	Dependencies []Dependency
	Dependents   []string // its dependents, sorted
	RenamedFrom  string   // the task that this one is renamed from
}

// DependencyNames names the tasks that this one depends on.
func (l Links) DependencyNames() (names []string) {
	for _, d := range l.Dependencies {
		names = append(names, d.Name)
	}
	return names
}

// Neighbours names the dependencies and the dependents.
func (l Links) Neighbours() []string { return append(l.DependencyNames(), l.Dependents...) }

// Dependency is a task that another names in depends_on.
type Dependency struct {
	Name       string
	Definition *Definition // nil if there is no such task
}

// Links returns the links of each task that has any.
func (s *Set) Links() map[string]Links {
	all := map[string]Links{}
	for name, d := range s.definitions {
		for _, other := range d.Task.DependsOn {
			own := all[name]
			own.Dependencies = append(own.Dependencies, Dependency{other, s.definitions[other]})
			all[name] = own

			theirs := all[other]
			theirs.Dependents = append(theirs.Dependents, name)
			all[other] = theirs
		}
	}
	for name, links := range all {
		slices.Sort(links.Dependents)
		if d := s.definitions[name]; d != nil {
			links.RenamedFrom = d.Task.RenamedFrom
			all[name] = links
		}
	}
	return all
}

// CheckUnneeded returns an error if another task depends on one.
func (s *Set) CheckUnneeded(name string) error {
	if dependents := s.Links()[name].Dependents; len(dependents) > 0 {
		return fmt.Errorf("task %q depends on task %q; change or delete that one first", dependents[0], name)
	}
	return nil
}

// CheckCycles finds a cycle that neither the files nor the API have made alone, as when the files have changed while no daemon ran.
func (s *Set) CheckCycles() error {
	tasks := make(map[string]config.Task, len(s.definitions))
	for name, d := range s.definitions {
		existing := slices.DeleteFunc(slices.Clone(d.Task.DependsOn), func(other string) bool { return s.definitions[other] == nil })
		tasks[name] = config.Task{DependsOn: existing}
	}
	if err := config.CheckRelations(tasks); err != nil {
		return failure.New(failure.ModuleInvalid, "with the tasks as the API has set them, %v", err).Advise("Change depends_on in the files, or update one of those tasks.")
	}
	return nil
}

func checkRelations(definitions map[string]*Definition) error {
	tasks := make(map[string]config.Task, len(definitions))
	for name, d := range definitions {
		tasks[name] = config.Task{DependsOn: d.Task.DependsOn, RenamedFrom: d.Task.RenamedFrom, Set: d.Task.Set}
	}
	return config.CheckRelations(tasks)
}

// Expects reports whether a name is a task's, was one's before a rename, or may be a set's.
func (s *Set) Expects(name string) bool {
	return s.definitions[name] != nil || s.cfg.IsRenamed(name) ||
		slices.ContainsFunc(s.cfg.TaskSets, func(set config.TaskSet) bool { return strings.HasPrefix(name, set.Name+"-") })
}
