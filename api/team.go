package api

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/state"
)

// This file confines a token with labels to the tasks that have them. The member that is called
// first does so by its own files, whatever the others make of the token.

// team is the labels of a caller's token. With none, the caller sees every task.
type team map[string]string

func (t team) isConfined() bool { return len(t) > 0 }

// has reports whether a task or a pause with some labels is the team's. Such a pause covers no other team's tasks.
func (t team) has(labels map[string]string) bool { return config.Task{Labels: labels}.HasLabels(t) }

func (t team) String() string { return strings.Join(LabelPairs(t), ",") }

// LabelPairs writes each label as NAME=VALUE, in the order of their names.
func LabelPairs(labels map[string]string) (pairs []string) {
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		pairs = append(pairs, name+"="+labels[name])
	}
	return pairs
}

// narrow adds the team's labels to those by which a caller picks tasks.
func (t team) narrow(labels map[string]string) (map[string]string, error) {
	both := map[string]string{}
	maps.Copy(both, t)
	maps.Copy(both, labels)
	if !t.has(both) {
		return nil, t.refusal("those labels are of other tasks")
	}
	return both, nil
}

func (t team) refusal(why string) error {
	return statusError{http.StatusForbidden, fmt.Sprintf("the token is only for the tasks with %s, and %s", t, why)}
}

// routesForTeams are those that name no task, and whose handlers keep to the caller's team. Any other is closed to a team.
var routesForTeams = []string{
	"/v1/status", "/v1/status/tasks", "/v1/status/tasks/{$}", "/v1/status/cluster", "/v1/gate/live", "/v1/gate/gone",
	"/metrics", "/v1/tasks", "/v1/instances", "/v1/audit", "/v1/pause", "/v1/pause/{id}",
}

// hiddenTask is the error for another team's task. The caller can't tell it from the error for a task that does not exist.
type hiddenTask string

func (h hiddenTask) Error() string { return controller.NoSuchTask(string(h)).Error() }
func (h hiddenTask) Unwrap() error { return controller.ErrNotFound }

// admitTeam decides whether a team's request may go on.
func (s *Server) admitTeam(c *call, r route) error {
	name := c.PathValue("name")
	switch {
	case !c.team.isConfined(), r.access == anyone, r.access == static, slices.Contains(routesForTeams, r.pattern):
		return nil
	case name == "":
		return c.team.refusal("this route is about all")
	}
	task, err := s.task(c)
	if err == nil && !c.team.has(task.Task.Labels) {
		return hiddenTask(name)
	}
	return err
}

// visibleTasks returns the tasks that a caller sees, by name.
func (s *Server) visibleTasks(c *call) []controller.Status {
	return slices.DeleteFunc(s.Controller.Tasks(), func(status controller.Status) bool { return !c.team.has(status.Task.Labels) })
}

// sees reports whether a caller sees the task or the set of some name. A team sees none that has been deleted, since its labels are gone.
func (s *Server) sees(c *call, name string) bool {
	labels, _ := s.Controller.LabelsOf(name)
	return c.team.has(labels)
}

// hides reports whether some name is that of another team's task or set.
func (s *Server) hides(c *call, name string) bool {
	labels, exists := s.Controller.LabelsOf(name)
	return exists && !c.team.has(labels)
}

// visibleNames leaves out the names that a caller does not see.
func (s *Server) visibleNames(c *call, names []string) []string {
	if !c.team.isConfined() {
		return names
	}
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !s.sees(c, name) })
}

// withoutHiddenTasks takes other teams' tasks out of the settings that name tasks.
func (s *Server) withoutHiddenTasks(c *call, task config.Task) config.Task {
	task.DependsOn = s.visibleNames(c, task.DependsOn)
	if s.hides(c, task.RenamedFrom) {
		task.RenamedFrom = ""
	}
	return task
}

// visiblePauses returns the pauses that are a caller's, or cover one of its tasks.
func (s *Server) visiblePauses(c *call) []state.Pause {
	tasks := s.visibleTasks(c)
	return slices.DeleteFunc(s.Controller.Pauses(), func(p state.Pause) bool {
		return !c.team.has(p.Labels) && !slices.ContainsFunc(tasks, func(status controller.Status) bool { return status.Task.HasLabels(p.Labels) })
	})
}

func (s *Server) metrics(c *call) error {
	var shown func(task string) bool
	if c.team.isConfined() {
		shown = func(task string) bool { return s.sees(c, task) }
	}
	s.Metrics(shown).ServeHTTP(c.ResponseWriter, c.Request)
	return nil
}
