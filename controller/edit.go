package controller

import (
	"context"
	"encoding/json"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/state"
)

// Decode reads a task in the API's form, over the present defaults.
func (c *Controller) Decode(body json.RawMessage) (config.Task, error) {
	task, err := c.Config().DecodeTask(body)
	if err != nil {
		return task, refuse("%v", err)
	}
	return task, nil
}

// Create adds a task, which then runs after its buffer period. Decode must have
// accepted body, as a task of this name.
func (c *Controller) Create(ctx context.Context, name string, body json.RawMessage) error {
	return c.edit(ctx, func() error {
		if err := c.CheckFree(name); err != nil {
			return err
		}
		// A new task must not find the hold or the approval of an earlier one of its name.
		if c.o.Cluster == nil || !c.o.Cluster.InAnotherConfig(name) {
			if err := c.o.Store.Forget(ctx, name); err != nil {
				return err
			}
		}
		return c.override(ctx, name, func(o *state.Override) { o.Task, o.Enabled, o.Deleted = body, nil, false })
	})
}

// CheckFree reports whether a task of this name could be created.
func (c *Controller) CheckFree(name string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.runners[name] != nil {
		return refuse("a task with the name %q already exists", name)
	}
	if len(c.runners) >= config.MaxTasks {
		return refuse("there are already %d tasks, which is the limit", config.MaxTasks)
	}
	return nil
}

// Update replaces a task's definition. A disabled task stays so, unless the new
// definition says otherwise. task is what Decode made of body.
func (c *Controller) Update(ctx context.Context, name string, task config.Task, body json.RawMessage) (config.Task, error) {
	if task.Name != name {
		return task, refuse("the task is called %q, and can't be renamed to %q: its state goes by its name", name, task.Name)
	}
	var said struct{ Enabled json.RawMessage }
	_ = json.Unmarshal(body, &said) // Decode has accepted it
	err := c.change(ctx, name, func(was config.Task, o *state.Override) {
		if o.Task, o.Enabled = body, nil; said.Enabled == nil {
			task.Enabled, o.Enabled = was.Enabled, &was.Enabled
		}
	})
	return task, err
}

// SetEnabled enables or disables a task. A run in progress is finished first.
func (c *Controller) SetEnabled(ctx context.Context, name string, enabled bool) error {
	return c.change(ctx, name, func(_ config.Task, o *state.Override) { o.Enabled = &enabled })
}

// Delete removes a task once it is not running. Its state and infrastructure stay.
func (c *Controller) Delete(ctx context.Context, name string) error {
	return c.edit(ctx, func() error {
		if r, err := c.runner(name); err != nil || r.definition() == nil {
			return err
		}
		err := c.override(ctx, name, func(o *state.Override) { o.Task, o.Enabled, o.Deleted = nil, nil, true })
		if err == nil && c.o.Cluster != nil {
			// The owner does this after its last run, but there may be none alive.
			_ = c.o.Store.Forget(context.WithoutCancel(ctx), name)
		}
		return err
	})
}

func (c *Controller) change(ctx context.Context, name string, change func(config.Task, *state.Override)) error {
	return c.edit(ctx, func() error {
		_, d, err := c.defined(name)
		if err != nil {
			return err
		}
		return c.override(ctx, name, func(o *state.Override) { change(d.task, o) })
	})
}

func (c *Controller) edit(ctx context.Context, edit func() error) error {
	c.editing.Lock()
	defer c.editing.Unlock()
	if c.o.Cluster == nil {
		return edit()
	}
	return c.o.Cluster.Exclusively(ctx, func() error {
		if err := c.loadOverrides(ctx); err != nil {
			return err
		}
		return edit()
	})
}

// defined finds a task that is not being deleted.
func (c *Controller) defined(name string) (*runner, *definition, error) {
	r, err := c.runner(name)
	if err != nil {
		return nil, nil, err
	}
	d := r.definition()
	if d == nil {
		return nil, nil, refuse("task %q is being deleted", name)
	}
	return r, d, nil
}
