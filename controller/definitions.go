package controller

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/state"
)

// definition is what a task is to be. It never changes: a new one replaces it.
type definition struct {
	task      config.Task
	providers []config.Provider // with their templates unresolved
	origin    Origin
}

// sameWork reports whether the two would run alike, wherever they come from.
func (d *definition) sameWork(other *definition) bool {
	a, b := d.task, other.task
	a.BlockDigest, b.BlockDigest = "", ""
	return reflect.DeepEqual(a, b) && reflect.DeepEqual(d.providers, other.providers)
}

// define lays overrides over the files. The one rule: what the API has done to
// a task stands until that task's block in the files changes. It also returns
// the overrides that no longer stand, and an error for each that can't be used.
func define(cfg *config.Config, overrides map[string]state.Override) (defs map[string]*definition, lapsed []string, err error) {
	defs = map[string]*definition{}
	folders := map[string]string{}
	for _, task := range cfg.Tasks {
		defs[task.Name] = &definition{task: task, origin: FromFile}
		folders[task.WorkingDir] = task.Name
	}
	for _, name := range slices.Sorted(maps.Keys(overrides)) {
		o := overrides[name]
		d := &definition{origin: FromAPI}
		if inFile := defs[name]; inFile != nil {
			d = &definition{task: inFile.task, origin: Overridden}
		}
		if o.BlockDigest != d.task.BlockDigest {
			lapsed = append(lapsed, name)
			continue
		}
		if delete(defs, name); o.Deleted {
			continue
		}
		if o.Task != nil {
			task, problem := cfg.DecodeTask(o.Task)
			if d.origin == Overridden {
				task.WorkingDir, task.BlockDigest = d.task.WorkingDir, d.task.BlockDigest
			}
			if other, taken := folders[task.WorkingDir]; problem == nil && taken && other != name {
				problem = fmt.Errorf("task %q already works in its folder", other)
			}
			if d.task = task; problem != nil {
				err = errors.Join(err, fmt.Errorf("task %q, as set through the API: %w", name, problem))
				continue
			}
		}
		if o.Enabled != nil {
			d.task.Enabled = *o.Enabled
		}
		defs[name] = d
	}
	for _, d := range defs {
		d.providers = cfg.ProvidersOf(d.task)
	}
	return defs, lapsed, err
}

// Reload takes up a new configuration, whole or not at all. Tasks that it
// leaves as they were are not disturbed.
func (c *Controller) Reload(ctx context.Context, cfg *config.Config) error {
	c.editing.Lock()
	defer c.editing.Unlock()
	defs, _, err := define(cfg, c.overrides)
	if _, _, already := define(c.Config(), c.overrides); err != nil && (already == nil || already.Error() != err.Error()) {
		return refuse("%v", err)
	}
	if len(defs) > config.MaxTasks {
		return refuse("there would be %d tasks, and the limit is %d", len(defs), config.MaxTasks)
	}
	c.mu.Lock()
	c.cfg = cfg
	c.mu.Unlock()
	if c.overrides != nil { // or else Load is still to come
		c.redefine(ctx, false)
	}
	return nil
}

// loadOverrides and the methods below need editing to be held.
func (c *Controller) loadOverrides(ctx context.Context) error {
	overrides, err := c.o.Store.Overrides(ctx)
	if err != nil {
		return err
	}
	if first := c.overrides == nil; first || !reflect.DeepEqual(overrides, c.overrides) {
		c.overrides = overrides
		c.redefine(ctx, !first)
	}
	return nil
}

// redefine hands each runner its definition. With buffered set, a task that is
// new or changed waits out its buffer period first.
func (c *Controller) redefine(ctx context.Context, buffered bool) {
	cfg := c.Config()
	defs, lapsed, err := define(cfg, c.overrides)
	if err != nil {
		c.o.Log.Error("a stored task can't be run", "error", err)
	}
	if c.o.Cluster != nil {
		c.o.Cluster.Offer(slices.Collect(maps.Keys(defs)), cfg.Digest())
	}
	// During a rolling change, an override may still stand for other members.
	if c.o.Cluster == nil || c.o.Cluster.Agreed() {
		for _, name := range lapsed {
			c.o.Log.Info("the task's block in the files has changed, and replaces what was set through the API", "task", name)
			if err := c.o.Store.DropOverride(ctx, name); err == nil {
				delete(c.overrides, name)
			}
		}
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	for name, r := range c.runners {
		r.define(defs[name], buffered)
	}
	for name, d := range defs {
		c.o.Redactor.Add(d.task.Secrets()...)
		if c.runners[name] != nil {
			continue
		}
		c.runners[name] = newRunner(c, d, c.start != nil, buffered)
		if c.start != nil {
			c.start(c.runners[name])
		}
	}
}

// override changes what the API has done to a task, durably.
func (c *Controller) override(ctx context.Context, name string, change func(*state.Override)) error {
	o := state.Override{Name: name}
	cfg := c.Config()
	if i := slices.IndexFunc(cfg.Tasks, func(t config.Task) bool { return t.Name == name }); i >= 0 {
		o.BlockDigest = cfg.Tasks[i].BlockDigest
	}
	if earlier, known := c.overrides[name]; known && earlier.BlockDigest == o.BlockDigest {
		o = earlier
	}
	change(&o)

	next := maps.Clone(c.overrides)
	next[name] = o
	if defs, _, err := define(cfg, next); defs[name] == nil && !o.Deleted {
		return refuse("%v", err)
	}
	// A request that is cut off must not leave the store and the tasks at odds.
	ctx = context.WithoutCancel(ctx)
	save := func() error { return c.o.Store.SaveOverride(ctx, o) }
	if o.Deleted && o.BlockDigest == "" {
		delete(next, name)
		save = func() error { return c.o.Store.DropOverride(ctx, name) }
	}
	if err := save(); err != nil {
		return err
	}
	c.overrides = next
	c.redefine(ctx, true)
	return nil
}

// retire removes a runner whose task is gone, unless the task has come back.
func (c *Controller) retire(r *runner) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if r.definition() != nil {
		return false
	}
	delete(c.runners, r.name)
	return true
}
