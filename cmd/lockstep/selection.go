package main

import (
	"context"
	"flag"
	"maps"
	"slices"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/config"
)

// selection is the tasks that a command is for: the one that it names, or those that its flags cover.
type selection struct {
	name   string
	pairs  *[]string
	labels map[string]string // from the pairs
	set    string
	all    bool
}

func selectionFlags(flags *flag.FlagSet) *selection {
	s := &selection{pairs: repeatedFlag(flags, "label", "In place of a name: the tasks with this label, as `NAME=VALUE`. May be repeated.")}
	flags.StringVar(&s.set, "set", "", "In place of a name: the tasks of the task_set with this `NAME`.")
	flags.BoolVar(&s.all, "all", false, "In place of a name: every task.")
	return s
}

// complete takes the command's arguments, and checks them against its flags.
func (s *selection) complete(args []string) (err error) {
	if s.labels, err = config.ParseLabels(*s.pairs); err != nil {
		return exitWith(exitBadFlag, err)
	}
	if len(args) > 0 {
		s.name = args[0]
	}
	narrowed := len(s.labels) > 0 || s.set != ""
	switch {
	case s.name == "" && !narrowed && !s.all:
		return missingFlag("missing argument NAME; or else give -label, -set or -all")
	case len(args) > 0 && (narrowed || s.all):
		return badFlag("a task's name doesn't go with -label, -set or -all")
	case narrowed && s.all:
		return badFlag("-all doesn't go with -label or -set")
	}
	return nil
}

func (s *selection) isMany() bool { return s.name == "" }

// list returns the tasks in the order of their names. None at all is an error, since that is mostly a typo.
func (s *selection) list(ctx context.Context, client *api.Client) ([]api.TaskStatus, error) {
	if !s.isMany() {
		task, err := client.Status(ctx, s.name)
		return []api.TaskStatus{task}, err
	}
	statuses, err := client.Statuses(ctx)
	if err != nil {
		return nil, err
	}
	tasks := tasksWhere(statuses, s.has)
	if len(tasks) == 0 {
		return nil, badFlag("no task matches; see `lockstep task list`")
	}
	return tasks, nil
}

func (s *selection) has(task api.TaskStatus) bool {
	if !s.isMany() {
		return task.TaskName == s.name
	}
	return task.HasLabels(s.labels) && (s.set == "" || task.Set == s.set)
}

// tasksWhere returns the tasks that are wanted, in the order of their names.
func tasksWhere(statuses map[string]api.TaskStatus, wanted func(api.TaskStatus) bool) (tasks []api.TaskStatus) {
	for _, name := range slices.Sorted(maps.Keys(statuses)) {
		if wanted(statuses[name]) {
			tasks = append(tasks, statuses[name])
		}
	}
	return tasks
}

func namesOf(tasks []api.TaskStatus) []string {
	names := make([]string, len(tasks))
	for i, task := range tasks {
		names[i] = task.TaskName
	}
	return names
}
