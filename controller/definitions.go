package controller

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/attempt"
	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/controller/internal/taskset"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/state/store"
)

// definitions keeps the set of tasks in step with the files and the store, and
// tells the workers of each change.
type definitions struct {
	store  *store.Store
	owners ownership
	log    hclog.Logger
	define func(name string, d *taskset.Definition, buffered bool)
	link   func(map[string]taskset.Links)

	// mu orders the changes. It is held while the store is written, so readers
	// of a task's status don't take it.
	mu     sync.Mutex
	set    *taskset.Set
	loaded bool // set has the stored overrides, and the workers have been told
}

func (d *definitions) load(ctx context.Context) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.readAll(ctx)
}

func (d *definitions) catchUp(ctx context.Context, name string) error {
	if !d.owners.shared() {
		return nil
	}
	// Mostly there is nothing new, and then many tasks can look at once.
	stored, err := d.store.Override(ctx, name)
	if err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.loaded && reflect.DeepEqual(stored, d.set.Override(name)) {
		return nil
	}
	return d.readOne(ctx, name)
}

// reload switches to a new configuration. It calls accepted before any task hears of that.
func (d *definitions) reload(ctx context.Context, cfg *config.Config, accepted func()) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	next, err := d.set.Reloaded(cfg)
	if err != nil {
		return machine.Refuse("%v", err)
	}
	accepted()
	before := d.set.Names()
	d.set = next
	if d.loaded {
		d.publish(slices.Concat(before, next.Names()), false)
		d.settleIfAlone(ctx)
	}
	return nil
}

// oldestInSet returns the tasks whose versions a new task of a set starts with.
func (d *definitions) oldestInSet(params attempt.Params) []config.Task {
	const enough = 3 // to outvote a canary
	if params.Definition.Task.Set == "" || !params.Memory.LastSuccess.IsZero() {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.set.OldestInSet(params.Definition.Task, enough)
}

// setMembers gives the sets' members their tasks. A new task runs at once.
func (d *definitions) setMembers(members map[string]state.SetMember) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if changed := d.set.SetMembers(members); len(changed) > 0 && d.loaded {
		d.publish(changed, false)
	}
}

func (d *definitions) checkCycles() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.set.CheckCycles()
}

func (d *definitions) checkUnneeded(name string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.set.CheckUnneeded(name); err != nil {
		return machine.Refuse("%v", err)
	}
	return nil
}

// edit runs work while nobody else changes a task, with the latest of one task.
func (d *definitions) edit(ctx context.Context, name string, work func(*store.Store) error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.owners.exclusively(ctx, func(store *store.Store) error {
		if err := d.readOne(ctx, name); err != nil {
			return err
		}
		return work(store)
	})
}

// carryDisabling keeps a task that an operator has disabled from running under a new name.
func (d *definitions) carryDisabling(ctx context.Context, task config.Task) error {
	if task.RenamedFrom == "" {
		return nil
	}
	if was, err := d.store.Override(ctx, task.RenamedFrom); err != nil || was.Enabled == nil || *was.Enabled {
		return err
	}
	return d.edit(ctx, task.Name, func(store *store.Store) error {
		if err := d.override(ctx, store, task.Name, func(o *state.Override) { o.Enabled = cmp.Or(o.Enabled, new(false)) }); err != nil {
			return err
		}
		if d.owners.inAnotherConfig(task.RenamedFrom) { // where it must not start to run
			return nil
		}
		d.set.Drop(task.RenamedFrom)
		return store.DropOverride(ctx, task.RenamedFrom)
	})
}

// deletion reports whether a task that has no definition here is gone, and if so,
// whether it has only left the files. One that has left only this member's files
// moves to a member that still has it.
func (d *definitions) deletion(name string, was Origin) (gone, fromFiles bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if was == FromAPI || d.set.Override(name).Deleted || d.set.WasDestroyed(name) {
		return true, false
	}
	return !d.owners.inAnotherConfig(name), true
}

// settleWhenConfigsAgree settles the overrides after each rolling change of the configuration, until ctx ends.
// During such a change, an override that is outdated here may still apply on another member.
func (d *definitions) settleWhenConfigsAgree(ctx context.Context) {
	for wait.Sleep(ctx, time.Second) {
		d.mu.Lock()
		outdated, shared := d.set.OverridesToSettle()
		if len(outdated)+len(shared) > 0 && d.owners.differingConfigs() == nil {
			_ = d.owners.exclusively(ctx, func(store *store.Store) error { // it is tried again in a second
				if err := d.readAll(ctx); err != nil {
					return err
				}
				return d.settle(ctx, store)
			})
		}
		d.mu.Unlock()
	}
}

// The methods below need mu to be held.

func (d *definitions) readAll(ctx context.Context) error {
	stored, err := d.store.Overrides(ctx)
	if err != nil {
		return err
	}
	changed := d.set.Differences(stored)
	for _, name := range changed {
		d.take(name, stored[name])
	}
	if d.loaded {
		d.publish(changed, true)
		return nil
	}
	d.loaded = true
	if err := d.set.CheckCycles(); err != nil { // a daemon goes on, so that the API can mend it
		d.log.Error("some tasks wait for each other", "error", err)
	}
	d.publish(d.set.Names(), false)
	d.settleIfAlone(ctx)
	return nil
}

func (d *definitions) readOne(ctx context.Context, name string) error {
	if !d.loaded {
		return d.readAll(ctx)
	}
	stored, err := d.store.Override(ctx, name)
	if err == nil && !reflect.DeepEqual(stored, d.set.Override(name)) {
		d.take(name, stored)
		d.publish([]string{name}, true)
	}
	return err
}

// take puts an override as it is stored into the set. One with no name is none.
func (d *definitions) take(name string, stored state.Override) {
	if stored.Name == "" {
		d.set.Drop(name)
	} else {
		d.set.Put(stored)
	}
}

func (d *definitions) publish(names []string, buffered bool) {
	d.owners.offer(d.set)
	d.link(d.set.Links())
	for _, name := range names {
		d.define(name, d.set.Definition(name), buffered)
	}
}

// override changes what the API has done to a task, durably.
func (d *definitions) override(ctx context.Context, records *store.Store, name string, change func(*state.Override)) error {
	o, err := d.set.Edited(name, d.owners.differingConfigs(), change)
	if err != nil {
		return machine.Refuse("%v", err)
	}
	// A request that is cut off must not leave the store and the tasks at odds.
	ctx = context.WithoutCancel(ctx)
	if o.Deleted && o.BlockDigest == "" { // there is no block to hide
		o, err = state.Override{}, records.DropOverride(ctx, name)
	} else {
		err = records.SaveOverride(ctx, o)
	}
	if older, ok := errors.AsType[store.OlderMembersError](err); ok {
		return machine.Refuse("%v", older)
	}
	if err != nil {
		return err
	}
	d.take(name, o)
	d.publish([]string{name}, true)
	return nil
}

func (d *definitions) settleIfAlone(ctx context.Context) {
	if !d.owners.shared() {
		_ = d.settle(ctx, d.store) // an outdated override has no effect, and is dropped next time
	}
}

// settle drops the outdated overrides, and ties the rest to this configuration.
func (d *definitions) settle(ctx context.Context, store *store.Store) error {
	outdated, shared := d.set.OverridesToSettle()
	for _, name := range outdated {
		d.log.Info("the task's block in the files has changed, and replaces what was set through the API", "task", name)
		if enabled, now := d.set.Override(name).Enabled, d.set.Definition(name); enabled != nil && !*enabled && now != nil && now.Task.Enabled {
			d.log.Warn("the task had been disabled through the API, and is enabled again", "task", name)
		}
		if err := store.DropOverride(ctx, name); err != nil {
			return err
		}
		d.set.Drop(name)
	}
	for _, name := range shared {
		if err := d.override(ctx, store, name, func(*state.Override) {}); err != nil {
			return err
		}
	}
	return nil
}
