package controller

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/controller/internal/taskset"
	"github.com/lockstep-sync/lockstep/driver"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/limit"
	"github.com/lockstep-sync/lockstep/internal/secrets"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/watch"
	"github.com/lockstep-sync/lockstep/state"
)

// readLimit is how long a run or a preview waits for a complete answer.
const readLimit = 30 * time.Second

var errSlowRead = failure.New(failure.ConsulUnreachable, "Consul gave no complete answer within %s", readLimit)

// purpose is what a preview plans for.
type purpose struct{ destroy, upgrade bool }

// Previewer plans tasks without changing anything. It needs no store, so it
// works beside a daemon.
type Previewer struct {
	Driver  *driver.Driver
	Watcher *watch.Watcher
	Secrets *secrets.Resolver
	// Store, if set, has what the tasks last applied. Without it, instances are taken as Consul has them.
	Store *state.Store

	controller *Controller // nil where only the files say which tasks there are
}

// Preview plans a task against Consul's present data, or plans its destruction.
func (p Previewer) Preview(ctx context.Context, cfg *config.Config, task config.Task, destroy bool) (*state.Plan, error) {
	release, err := p.awaitTurn(ctx, cfg, task)
	if err != nil {
		return nil, err
	}
	defer release()
	return p.plan(ctx, cfg, task, purpose{destroy: destroy})
}

func (p Previewer) awaitTurn(ctx context.Context, cfg *config.Config, task config.Task) (release func(), err error) {
	return p.Driver.Limiter().Run(ctx, limit.Of(cfg.ProvidersOf(task)...), limit.Wish{})
}

func (p Previewer) plan(ctx context.Context, cfg *config.Config, task config.Task, to purpose) (*state.Plan, error) {
	applied := &snapshot.Summary{}
	if to.destroy {
		applied = nil // the data makes no difference
	}
	reading, cancel := context.WithTimeoutCause(ctx, readLimit, errSlowRead)
	defer cancel()
	data, err := p.Watcher.Once(reading, task, applied)
	if err != nil {
		return nil, err
	}
	outlook, err := p.outlook(ctx, task, realReading{Reading: data})
	if err != nil {
		return nil, err
	}
	in := driver.Input{Task: task, Snapshot: *outlook.Data, Dependencies: p.Dependencies(cfg, task)}
	plan, err := planWithSecrets(ctx, resolveWith(p.Secrets), cfg.ProvidersOf(task), func(providers []config.Provider) (*state.Plan, error) {
		in.Providers = providers
		if to.upgrade {
			return p.Driver.PreviewUpgrade(ctx, in)
		}
		return p.Driver.Preview(ctx, in, to.destroy)
	})
	if err != nil {
		return nil, err
	}
	if !to.destroy {
		var population machine.Population
		population.Instances, population.Watched = data.Instances()
		plan.Instances = outlook.Roster.Standings
		p.judge(ctx, task, plan, outlook.Population(population))
	}
	plan.JSON, plan.Secrets = nil, nil
	return plan, nil
}

// PreviewWith plans a task against given data and an empty state. It does not use Consul.
func (p Previewer) PreviewWith(ctx context.Context, cfg *config.Config, task config.Task, data snapshot.Snapshot, outputs OutputsReader) (*state.Plan, error) {
	plan, err := planWithSecrets(ctx, resolveWith(p.Secrets), cfg.ProvidersOf(task), func(providers []config.Provider) (*state.Plan, error) {
		return p.Driver.PreviewAlone(ctx, driver.Input{Task: task, Providers: providers, Snapshot: data, Dependencies: outputs})
	})
	if err != nil {
		return nil, err
	}
	p.judge(ctx, task, plan, machine.Population{Instances: len(data.Services), Watched: len(data.Services) > 0})
	plan.JSON, plan.Secrets = nil, nil
	return plan, nil
}

// judge notes in a plan why a run would not apply it.
func (p Previewer) judge(ctx context.Context, task config.Task, plan *state.Plan, population machine.Population) {
	held := cmp.Or(askPolicy(ctx, task, plan), machine.CheckGuard(task.Guard, plan, population), plan.WouldHold)
	plan.WouldHold = p.Driver.Redactor().Error(held.About(task.Name))
}

// outlook returns what a run would apply now, if no freeze, pause or other task kept it back.
func (p Previewer) outlook(ctx context.Context, task config.Task, data reading) (machine.Outlook, error) {
	seen, err := seenIn(data).WithData()
	if err != nil {
		return machine.Outlook{}, err
	}
	var memory state.Memory
	definition := &machine.Definition{Task: task}
	if p.Store != nil && machine.HandlesInstances(definition, machine.Circumstances{}) {
		if memory, err = p.Store.Memory(ctx, task.Name); err != nil && !errors.Is(err, state.ErrDamaged) {
			return machine.Outlook{}, err
		}
	}
	return machine.Look(time.Now(), definition, memory, seen, machine.Circumstances{}, machine.LookOptions{Override: true, Unbuffered: true}), nil
}

func (c *Controller) previewer() Previewer {
	return Previewer{Driver: c.o.Driver, Watcher: c.o.Watcher, Secrets: c.o.Secrets, Store: c.o.Store, controller: c}
}

// Preview plans a task, which need not exist, within provider_limit and max_parallel_tasks.
func (c *Controller) Preview(ctx context.Context, task config.Task, destroy bool) (*state.Plan, error) {
	return c.preview(ctx, task, purpose{destroy: destroy})
}

// PreviewUpgrade is Preview with the newest module and providers that the task allows.
func (c *Controller) PreviewUpgrade(ctx context.Context, task config.Task) (*state.Plan, error) {
	return c.preview(ctx, task, purpose{upgrade: true})
}

func (c *Controller) preview(ctx context.Context, task config.Task, to purpose) (*state.Plan, error) {
	previewer, cfg := c.previewer(), c.Config()
	release, err := previewer.awaitTurn(ctx, cfg, task)
	if err != nil {
		return nil, err
	}
	defer release()
	slot := &slot{of: c.slots}
	if err := slot.take(ctx, task, limit.Wish{}); err != nil {
		return nil, err
	}
	defer slot.free()
	defer watchProgress(slot, func(machine.Event) {}).pause() // a preview prints nothing, so its time is all that counts
	c.maskSecrets(task)
	if existing, err := c.Task(task.Name); err == nil {
		task.WorkingDir = existing.Task.WorkingDir
	}
	return previewer.plan(ctx, cfg, task, to)
}

// SetTasks returns the tasks that the sets have as members and, with a Watcher, those that they would make now.
func (p Previewer) SetTasks(ctx context.Context, cfg *config.Config, members map[string]state.SetMember) ([]config.Task, error) {
	for _, set := range cfg.TaskSets {
		if p.Watcher == nil {
			break
		}
		reading, err := p.Watcher.OnceForSet(ctx, set)
		if err != nil {
			return nil, err
		}
		joined, _ := taskset.Follow(time.Now(), set, catalogOf(set, reading), members)
		for _, m := range joined {
			members[m.Task] = m
		}
	}
	tasks := taskset.TasksOf(cfg, members)
	if len(cfg.Tasks)+len(tasks) > config.MaxTasks {
		return nil, errTooManyTasks(len(cfg.Tasks) + len(tasks))
	}
	return slices.SortedFunc(maps.Values(tasks), func(a, b config.Task) int { return cmp.Compare(a.Name, b.Name) }), nil
}
