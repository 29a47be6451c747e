package controller

import (
	"context"
	"encoding/json"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/state/store"
)

// Decode reads a task in the API's form, over the present defaults.
func (c *Controller) Decode(body json.RawMessage) (config.Task, error) {
	task, err := c.Config().DecodeTask(body)
	c.maskSecrets(task) // a refusal may quote one, and goes into the audit
	if err != nil {
		return task, machine.Refuse("%v", err)
	}
	return task, nil
}

// Create adds a task, which then runs after its buffer period. Decode must have
// accepted body, as a task of this name.
func (c *Controller) Create(ctx context.Context, name string, body json.RawMessage) error {
	return c.definitions.edit(ctx, name, func(store *store.Store) error {
		if err := c.CheckFree(name); err != nil {
			return err
		}
		// A new task must not find the hold or the approval of an earlier one of its name.
		if !c.owners.inAnotherConfig(name) {
			if err := store.Forget(ctx, name); err != nil {
				return err
			}
		}
		return c.definitions.override(ctx, store, name, func(o *state.Override) { o.Task, o.Enabled, o.Deleted = body, nil, false })
	})
}

// CheckFree reports whether a task of this name could be created.
func (c *Controller) CheckFree(name string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.workers[name] != nil {
		return machine.Refuse("a task with the name %q already exists", name)
	}
	if len(c.workers) >= config.MaxTasks {
		return machine.Refuse("there are already %d tasks, which is the limit", config.MaxTasks)
	}
	return nil
}

// Update replaces a task's definition. A disabled task stays so, unless the new
// definition says otherwise. task is what Decode made of body.
//
// A task that is sent back as it was read is left alone, and so goes on following
// its defaults, its variable files and its set.
func (c *Controller) Update(ctx context.Context, name string, task config.Task, body json.RawMessage) (config.Task, error) {
	if task.Name != name {
		return task, machine.Refuse("the task is called %q, and can't be renamed to %q: its state goes by its name", name, task.Name)
	}
	var said struct{ Enabled json.RawMessage }
	_ = json.Unmarshal(body, &said) // Decode has accepted it
	err := c.definitions.edit(ctx, name, func(store *store.Store) error {
		was, err := c.defined(name)
		if err != nil || c.definitions.set.IsUnchangedBy(name, body) {
			return err
		}
		return c.definitions.override(ctx, store, name, func(o *state.Override) {
			o.Task, o.Enabled = body, nil
			if said.Enabled == nil {
				task.Enabled, o.Enabled = was.Enabled, &was.Enabled
			}
		})
	})
	return task, err
}

// SetEnabled enables or disables a task. A run in progress is finished first.
func (c *Controller) SetEnabled(ctx context.Context, name string, enabled bool) error {
	return c.definitions.edit(ctx, name, func(store *store.Store) error {
		if _, err := c.defined(name); err != nil {
			return err
		}
		return c.definitions.override(ctx, store, name, func(o *state.Override) { o.Enabled = &enabled })
	})
}

// Delete removes a task once it is not running. Its state and infrastructure stay.
func (c *Controller) Delete(ctx context.Context, name string) error {
	if task, err := c.defined(name); err == nil && task.Set != "" {
		if err := c.sets.checkGone(task); err != nil {
			return err
		}
		return c.sets.drop(ctx, name, false)
	}
	return c.definitions.edit(ctx, name, func(store *store.Store) error {
		if w, err := c.worker(name); err != nil || w.mailbox.deleted() {
			return err
		}
		err := c.definitions.override(ctx, store, name, func(o *state.Override) { o.Task, o.Enabled, o.Deleted = nil, nil, true })
		if err == nil && c.owners.shared() {
			// The owner does this after its last run, but there may be none alive.
			_ = store.Forget(context.WithoutCancel(ctx), name)
		}
		return err
	})
}

// deleteDestroyed is the last step of a destroy.
func (c *Controller) deleteDestroyed(ctx context.Context, name string) error {
	if task, err := c.defined(name); err == nil && task.Set != "" {
		return c.sets.drop(ctx, name, true)
	}
	return c.Delete(ctx, name)
}

// checkDestroyable refuses a destroy after which the task could not be deleted.
func (c *Controller) checkDestroyable(name string) error {
	task, _ := c.defined(name) // the request itself says if there is none
	if err := c.sets.checkGone(task); err != nil {
		return err
	}
	return c.definitions.checkUnneeded(name)
}

// CheckModule refuses a task whose module does not exist. One that keeps the module that it has is not asked.
func (c *Controller) CheckModule(ctx context.Context, task config.Task) error {
	if was, err := c.defined(task.Name); err == nil && was.Module == task.Module && was.Version == task.Version {
		return nil
	}
	if err := c.options.Driver.CheckModule(ctx, task); err != nil {
		return machine.Refuse("invalid task: %v", err)
	}
	return nil
}

// Removed names those of some tasks that are gone by now, other than by a rename.
func (c *Controller) Removed(before []Status) (names []string) {
	for _, was := range before {
		if _, err := c.defined(was.Task.Name); err != nil && !c.Config().IsRenamed(was.Task.Name) {
			names = append(names, was.Task.Name)
		}
	}
	return names
}
