package controller

import (
	"context"
	"io"
	"math/rand/v2"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/attempt"
	"github.com/lockstep-sync/lockstep/controller/internal/hooks"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/driver"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/limit"
	"github.com/lockstep-sync/lockstep/internal/notify"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/watch"
	"github.com/lockstep-sync/lockstep/state"
)

// ports are the ways in which a task reaches the world. The scripts in testdata
// run against stand-ins for them.
type ports struct {
	terraform  terraform
	watches    watches
	resolve    resolveFunc
	afterApply func(context.Context, config.Task, []config.Provider, state.Run, io.Writer) error
	// dependencies returns the reader of their outputs.
	dependencies func(config.Task) OutputsReader
	notify       func(notify.Event)
	jitter       func(limit time.Duration) time.Duration
}

func realPorts(c *Controller) ports {
	o := c.options
	return ports{
		dependencies: c.Dependencies,
		terraform:    realDriver{o.Driver},
		watches:      realWatcher{o.Watcher},
		resolve:      resolveWith(o.Secrets),
		afterApply:   hooks.AfterApply,
		notify:       o.Notifier.Send,
		jitter:       rand.N[time.Duration],
	}
}

// terraform is what a task needs of package driver.
type terraform interface {
	Lock(context.Context, config.Task, driver.LockOptions) (lockedWorkspace, error)
	Resources(context.Context, config.Task) (int, error)
	Recall(ctx context.Context, task config.Task, wanted func(state.Stamp) bool) (workspace.Recalled, error)
	Limiter() *limit.Limiter
	Expect(task string)
	Dismiss(task string)
}

// planner is a driver.Workspace or a driver.Preview.
type planner interface {
	Open(context.Context, workspace.Spec, workspace.OpenOptions) (workspace.Facts, workspace.Result, error)
	Plan(context.Context, workspace.Spec, workspace.Options, workspace.Purpose) (*state.Plan, workspace.Result, error)
	Describe(context.Context) (*state.Plan, workspace.Result, error)
	Close()
}

type lockedWorkspace interface {
	planner
	Repair(context.Context, workspace.Spec) (dead *state.Run, _ workspace.Result, _ error)
	EndRepair(context.Context) error
	Apply(ctx context.Context, spec workspace.Spec, o workspace.Options, planned bool) (workspace.Result, error)
	Remove(context.Context) error
	Recall(ctx context.Context, wanted func(state.Stamp) bool) (workspace.Recalled, error)
	ShareMemory(context.Context) workspace.SaveMemory
}

type realDriver struct{ *driver.Driver }

func (d realDriver) Lock(ctx context.Context, task config.Task, o driver.LockOptions) (lockedWorkspace, error) {
	locked, err := d.Driver.Lock(ctx, task, o)
	if err != nil {
		return nil, err
	}
	return locked, nil
}

// watches is what a task needs of package watch.
type watches interface {
	Subscribe(task config.Task, wake func()) subscription
	AwaitConsistentRead(ctx context.Context, limit time.Duration)
	RecentlyHealthy() bool
}

type subscription interface {
	Read() (reading, error)
	Trust()
	Close()
}

// reading is one complete answer from Consul for a task.
type reading interface {
	attempt.Reading
	Verify(ctx context.Context, applied *snapshot.Summary) error
	Refresh(ctx context.Context, services ...string) error
}

type realWatcher struct{ *watch.Watcher }

func (w realWatcher) Subscribe(task config.Task, wake func()) subscription {
	return realSubscription{w.Watcher.Subscribe(task, wake)}
}

type realSubscription struct{ *watch.Subscription }

func (s realSubscription) Read() (reading, error) {
	r, err := s.Subscription.Read()
	if err != nil {
		return nil, err
	}
	return realReading{r}, nil
}

type realReading struct{ watch.Reading }

func (r realReading) Digests() roster.Digests {
	return roster.Digests{All: r.Digest, Trigger: r.Trigger, Weights: r.Weights}
}
