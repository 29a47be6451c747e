package controller

import (
	"context"
	"io"
	"math/rand/v2"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/afterapply"
	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/driver"
	"github.com/lockstep-sync/lockstep/internal/failure"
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
	// dependencies returns what driver.Input needs for their outputs.
	dependencies func(config.Task) OutputsReader
	notify       func(notify.Event)
	jitter       func(limit time.Duration) time.Duration
}

func realPorts(c *Controller) ports {
	o := c.o
	return ports{
		dependencies: func(task config.Task) OutputsReader { return c.previewer().Dependencies(c.Config(), task) },
		terraform:    realDriver{o.Driver},
		watches:      realWatcher{o.Watcher},
		resolve:      resolveWith(o.Secrets),
		afterApply:   afterapply.Run,
		notify:       o.Notifier.Send,
		jitter:       rand.N[time.Duration],
	}
}

// terraform is what a job needs of package driver.
type terraform interface {
	Lock(context.Context, config.Task, driver.LockOptions) (lockedState, error)
	Limiter() *limit.Limiter
	Expect(task string)
	Dismiss(task string)
}

type lockedState interface {
	Apply(context.Context, driver.Request) (driver.Outcome, error)
	Plan(context.Context, driver.Request) (*state.Plan, error)
	Try(context.Context, driver.Request) error
	Remove(context.Context) error
	Unlock()
}

type realDriver struct{ *driver.Driver }

func (d realDriver) Lock(ctx context.Context, task config.Task, o driver.LockOptions) (lockedState, error) {
	locked, err := d.Driver.Lock(ctx, task, o)
	if err != nil {
		return nil, err
	}
	return locked, nil
}

// watches is what a task needs of package watch.
type watches interface {
	Subscribe(task config.Task, wake func()) subscription
	AwaitService(ctx context.Context, limit time.Duration)
	HasBeenWell() bool
}

type subscription interface {
	Read() (reading, error)
	Trust()
	Close()
}

// reading is one complete answer from Consul for a task.
type reading interface {
	machine.Answer
	Digests() (all, trigger, weights string)
	Summary() snapshot.Summary
	Instances() (count int, watched bool)
	Omission() *failure.Error
	Verify(ctx context.Context, applied *snapshot.Summary) error
	Refresh(ctx context.Context)
}

func digestsOf(r reading) machine.Digests {
	all, trigger, weights := r.Digests()
	return machine.Digests{All: all, Trigger: trigger, Weights: weights}
}

// seenIn returns what a reading has for an outlook, without its data.
func seenIn(r reading) machine.Seen { return machine.Seen{Digests: digestsOf(r), Answer: r} }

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
	return realReading{r, s.Subscription}, nil
}

type realReading struct {
	watch.Reading
	from *watch.Subscription
}

func (r realReading) Digests() (all, trigger, weights string) { return r.Digest, r.Trigger, r.Weights }
func (r realReading) Refresh(ctx context.Context)             { r.from.Refresh(ctx, r.Reading) }
func (r realReading) Verify(ctx context.Context, applied *snapshot.Summary) error {
	return r.from.Verify(ctx, r.Reading, applied)
}
