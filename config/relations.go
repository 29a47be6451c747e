package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// This file has the settings by which one task names another.

func (c *Config) decodeRelations(b *block, t *Task) {
	b.list("depends_on", &t.DependsOn)
	t.DependsOn = slices.Compact(slices.Sorted(slices.Values(t.DependsOn)))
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

// wrongRelation is a setting of a task that does not fit the other tasks.
type wrongRelation struct{ task, setting, message string }

func (w *wrongRelation) Error() string { return w.message }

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
	names := slices.Sorted(maps.Keys(tasks))
	heirs, checked := map[string]string{}, map[string]bool{}
	var follow func(chain []string) error
	follow = func(chain []string) error {
		name := chain[len(chain)-1]
		if checked[name] {
			return nil
		}
		for _, next := range tasks[name].DependsOn {
			longer := append(slices.Clip(chain), next)
			wrong := func(cause string) error {
				return &wrongRelation{name, "depends_on", fmt.Sprintf("depends_on leads %s, and %s", strings.Join(longer, " -> "), cause)}
			}
			switch dependency, exists := tasks[next]; {
			case !exists:
				return wrong(fmt.Sprintf("there is no task %q%s", next, suggest(next, names)))
			case dependency.Set != "":
				return wrong("no task can depend on a task_set, or on one of its tasks")
			case slices.Contains(chain, next):
				return wrong("that is a cycle")
			}
			if wrong := follow(longer); wrong != nil {
				return wrong
			}
		}
		checked[name] = true
		return nil
	}
	for _, name := range names {
		if wrong := follow([]string{name}); wrong != nil {
			return wrong
		}
		former := tasks[name].RenamedFrom
		_, exists := tasks[former]
		switch {
		case former == "":
		case exists:
			return &wrongRelation{name, "renamed_from", fmt.Sprintf("task %q is renamed from %q, and there still is a task of that name", name, former)}
		case heirs[former] != "":
			return &wrongRelation{name, "renamed_from", fmt.Sprintf("the tasks %q and %q are both renamed from %q", heirs[former], name, former)}
		default:
			heirs[former] = name
		}
	}
	return nil
}
