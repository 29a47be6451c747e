package controller

import (
	"cmp"
	"context"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/machine"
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
	in := driver.Input{Task: task}
	if in.Snapshot, err = data.Snapshot(); err != nil {
		return nil, err
	}
	if in.Providers, err = p.Secrets.Resolve(ctx, cfg.ProvidersOf(task)); err != nil {
		return nil, err
	}
	var plan *state.Plan
	if to.upgrade {
		plan, err = p.Driver.PreviewUpgrade(ctx, in)
	} else {
		plan, err = p.Driver.Preview(ctx, in, to.destroy)
	}
	if err == nil && !to.destroy {
		var population machine.Population
		population.Instances, population.Watched = data.Instances()
		plan.WouldHold = cmp.Or(machine.CheckGuard(task.Guard, plan, population).About(task.Name), plan.WouldHold)
	}
	return plan, err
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
	previewer, cfg := Previewer{c.o.Driver, c.o.Watcher, c.o.Secrets}, c.Config()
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
	c.maskSecrets(task)
	if existing, err := c.Task(task.Name); err == nil {
		task.WorkingDir = existing.Task.WorkingDir
	}
	return previewer.plan(ctx, cfg, task, to)
}
