package controller

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
)

// definition is what a task is to be. It never changes: a new one replaces it.
type definition struct {
	task      config.Task
	providers []config.Provider // with their templates unresolved
	origin    Origin
	broken    *failure.Error // why a stored task no longer fits the configuration
}

// sameWork reports whether the two would run alike, wherever they come from.
func (d *definition) sameWork(other *definition) bool {
	a, b := d.task, other.task
	a.BlockDigest, b.BlockDigest = "", ""
	return reflect.DeepEqual(a, b) && reflect.DeepEqual(d.broken, other.broken) && reflect.DeepEqual(d.providers, other.providers)
}

// define lays overrides over the files. The one rule: what the API has done to
// a task stands until that task's block in the files changes. It also returns
// the overrides that no longer stand.
func define(cfg *config.Config, overrides map[string]state.Override) (defs map[string]*definition, lapsed []string) {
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
		if !stands(o, cfg, d.task.BlockDigest) {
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
			if d.task, d.task.Name = task, name; problem != nil {
				d.broken = failure.New(failure.ModuleInvalid, "task %q, as set through the API, does not fit the configuration: %v", name, problem).
					Advise("Mend the configuration, or update or delete the task.")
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
	return defs, lapsed
}

// stands reports whether an override applies to a task whose block has this digest.
func stands(o state.Override, cfg *config.Config, block string) bool {
	return o.BlockDigest == block || len(o.Configs) > 0 && (block != "" || o.Task != nil) && slices.Contains(o.Configs, cfg.Digest())
}

func blockDigest(cfg *config.Config, name string) string {
	if i := slices.IndexFunc(cfg.Tasks, func(t config.Task) bool { return t.Name == name }); i >= 0 {
		return cfg.Tasks[i].BlockDigest
	}
	return ""
}

// Reload takes up a new configuration, whole or not at all. Tasks that it
// leaves as they were are not disturbed.
func (c *Controller) Reload(ctx context.Context, cfg *config.Config) error {
	c.editing.Lock()
	defer c.editing.Unlock()
	defs, _ := define(cfg, c.overrides)
	before, _ := define(c.Config(), c.overrides)
	for name, d := range defs {
		if d.broken != nil && (before[name] == nil || before[name].broken == nil) {
			return refuse("%s", d.broken.Message)
		}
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
	defs, lapsed := define(cfg, c.overrides)
	if c.o.Cluster != nil {
		c.o.Cluster.Offer(slices.Collect(maps.Keys(defs)), cfg.Digest())
	} else {
		c.dropLapsed(ctx, lapsed)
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

func (c *Controller) dropLapsed(ctx context.Context, names []string) {
	for _, name := range names {
		c.o.Log.Info("the task's block in the files has changed, and replaces what was set through the API", "task", name)
		if err := c.o.Store.DropOverride(ctx, name); err == nil {
			delete(c.overrides, name)
		}
	}
}

// settleOverrides waits for each rolling change to end, until ctx does. During
// one, an override that has lapsed here may still stand for another member.
func (c *Controller) settleOverrides(ctx context.Context) {
	unsettled := func(o state.Override) bool {
		return len(o.Configs) > 0 || o.BlockDigest != blockDigest(c.Config(), o.Name)
	}
	for wait.Sleep(ctx, time.Second) {
		c.editing.Lock()
		due := c.o.Cluster.Agreed() && slices.ContainsFunc(slices.Collect(maps.Values(c.overrides)), unsettled)
		c.editing.Unlock()
		if !due {
			continue
		}
		_ = c.edit(ctx, func() error { // it is tried again in a second
			_, lapsed := define(c.Config(), c.overrides)
			c.dropLapsed(ctx, lapsed)
			for name, o := range c.overrides {
				if unsettled(o) && !slices.Contains(lapsed, name) {
					_ = c.override(ctx, name, func(*state.Override) {})
				}
			}
			return nil
		})
	}
}

// override changes what the API has done to a task, durably.
func (c *Controller) override(ctx context.Context, name string, change func(*state.Override)) error {
	cfg := c.Config()
	o, known := c.overrides[name]
	if !known || !stands(o, cfg, blockDigest(cfg, name)) {
		o = state.Override{Name: name}
	}
	if o.BlockDigest, o.Configs = blockDigest(cfg, name), nil; c.o.Cluster != nil && !c.o.Cluster.Agreed() {
		o.Configs = c.o.Cluster.Configs()
	}
	earlier := o.Task
	change(&o)

	if !o.Deleted && !bytes.Equal(o.Task, earlier) {
		if defs, _ := define(cfg, map[string]state.Override{name: o}); defs[name].broken != nil {
			return refuse("%s", defs[name].broken.Message)
		}
	}
	next := maps.Clone(c.overrides)
	next[name] = o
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
