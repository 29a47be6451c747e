package controller

import (
	"context"
	"slices"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/sorted"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

// LeftBehind is a state that no task keeps in step. Its objects stay on their devices.
type LeftBehind struct {
	State     string   `json:"state"`
	Resources []string `json:"resources"`
	// Removed means that its task is known to have run with these records, and that no run has missed it yet.
	Removed bool   `json:"removed"`
	Error   string `json:"error,omitempty"` // why the resources can't be listed
}

// leftBehind returns the states with objects and no task, by name.
func (c *Controller) leftBehind(ctx context.Context) ([]LeftBehind, error) {
	isKnown := c.knownNames()
	removed := c.definitions.newlyAbsent(ctx, isKnown)
	names, err := c.options.Driver.StateNames(ctx)
	if err != nil { // a token may read its own states and no others
		c.options.Log.Warn("the backend's states can't be listed, so some that have no task may be left out", "error", c.options.Redactor.String(err.Error()))
	}
	names = sorted.Set(slices.DeleteFunc(names, isKnown), removed)
	left := wait.Map(names, Parallelism(c.Config()), func(name string) LeftBehind {
		addresses, err := c.options.Driver.Addresses(ctx, c.Config().BeforeRename(config.Task{RenamedFrom: name}))
		left := LeftBehind{State: name, Resources: append([]string{}, addresses...), Removed: slices.Contains(removed, name)}
		if err != nil {
			left.Error = c.options.Redactor.String(err.Error())
		}
		return left
	})
	return slices.DeleteFunc(left, func(l LeftBehind) bool { return len(l.Resources) == 0 && l.Error == "" }), context.Cause(ctx)
}

// knownNames returns a test of whether a name is a task's, or was one's before a rename. The sets must have their tasks.
func (c *Controller) knownNames() func(name string) bool {
	known := map[string]bool{}
	for _, task := range (allTasks{c}).All() {
		known[task.Name], known[task.RenamedFrom] = true, true
	}
	return func(name string) bool { return known[name] }
}
