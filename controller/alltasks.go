package controller

import (
	"context"

	"github.com/lockstep-sync/lockstep/config"
)

// allTasks lets the driver find out whether another task has an object.
type allTasks struct{ c *Controller }

func (a allTasks) All() (tasks []config.Task) {
	d := a.c.definitions
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, name := range d.set.Names() {
		tasks = append(tasks, d.set.Definition(name).Task)
	}
	return tasks
}

func (a allTasks) ProvidersOf(task config.Task) []config.Provider {
	return a.c.Config().ProvidersOf(task)
}

func (a allTasks) Resolve(ctx context.Context, templates []config.Provider) ([]config.Provider, func(), error) {
	resolved, use, err := a.c.o.Secrets.Resolve(ctx, templates)
	if err != nil {
		return nil, nil, err
	}
	return resolved, use.Release, nil
}
