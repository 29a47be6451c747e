package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/internal/sorted"
)

// This file has the settings by which one task names another.

func (c *Config) decodeRelations(b *block, t *Task) {
	b.list("depends_on", &t.DependsOn)
	t.DependsOn = sorted.Set(t.DependsOn)
	b.text("renamed_from", &t.RenamedFrom)
	switch {
	case t.RenamedFrom == "":
	case !isTaskName(t.RenamedFrom):
		b.errorf(b.where("renamed_from"), "no task can have been called %q", t.RenamedFrom)
	case c.Driver.Backend.Type == "local" && t.WorkingDir != c.taskDir(t.Name):
		b.errorf(b.where("renamed_from"), "with the local backend, a task that has its own working_dir can't be renamed")
	}
}

// BeforeRename returns a task as it was before it was renamed.
func (c *Config) BeforeRename(t Task) Task {
	t.Name, t.WorkingDir, t.RenamedFrom = t.RenamedFrom, c.taskDir(t.RenamedFrom), ""
	return t
}

// PlaceholderTask returns a task that has only a name and the defaults, to reach a state that no task has.
func (c *Config) PlaceholderTask(name string) Task {
	return Task{Name: name, WorkingDir: c.taskDir(name), Policy: c.Defaults}
}

// relationError is a setting of a task that does not fit the other tasks.
type relationError struct{ task, setting, message string }

func (w *relationError) Error() string { return w.message }

// checkRelations covers the tasks in the files, and the templates of the sets.
func (c *Config) checkRelations() error {
	tasks := map[string]Task{}
	for _, t := range c.Tasks {
		tasks[t.Name] = t
	}
	for _, set := range c.TaskSets {
		tasks[set.Name] = set.Template
	}
	return CheckRelations(tasks)
}

// CheckRelations returns an error if the depends_on or renamed_from of any task does not fit the others.
func CheckRelations(tasks map[string]Task) error {
	renamedTo, checked := map[string]string{}, map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(tasks)) {
		if err := checkDependencies(tasks, []string{name}, checked); err != nil {
			return err
		}
		former := tasks[name].RenamedFrom
		_, exists := tasks[former]
		switch {
		case former == "":
		case exists:
			return &relationError{name, "renamed_from", fmt.Sprintf("task %q is renamed from %q, and there still is a task of that name", name, former)}
		case renamedTo[former] != "":
			return &relationError{name, "renamed_from", fmt.Sprintf("the tasks %q and %q are both renamed from %q", renamedTo[former], name, former)}
		default:
			renamedTo[former] = name
		}
	}
	return nil
}

// checkDependencies follows depends_on from the last task of a chain. It adds each task that it finds sound to checked.
func checkDependencies(tasks map[string]Task, chain []string, checked map[string]bool) error {
	name := chain[len(chain)-1]
	if checked[name] {
		return nil
	}
	for _, next := range tasks[name].DependsOn {
		longer := append(slices.Clip(chain), next)
		wrong := func(cause string) error {
			return &relationError{name, "depends_on", fmt.Sprintf("depends_on leads %s, and %s", strings.Join(longer, " -> "), cause)}
		}
		switch dependency, exists := tasks[next]; {
		case !exists:
			return wrong(fmt.Sprintf("there is no task %q%s", next, suggest(next, slices.Sorted(maps.Keys(tasks)))))
		case dependency.Set != "":
			return wrong("no task can depend on a task_set, or on one of its tasks")
		case slices.Contains(chain, next):
			return wrong("that is a cycle")
		}
		if err := checkDependencies(tasks, longer, checked); err != nil {
			return err
		}
	}
	checked[name] = true
	return nil
}
