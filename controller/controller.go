// Package controller runs the tasks. Each has a worker, which feeds what happens
// to a pure machine and does what that says: see internal/machine/next.go for
// the rules. Terraform and the hooks run as attempts, beside the worker, so that a
// task always hears requests.
package controller

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/controller/internal/order"
	"github.com/lockstep-sync/lockstep/controller/internal/slots"
	"github.com/lockstep-sync/lockstep/controller/internal/taskset"
	"github.com/lockstep-sync/lockstep/driver"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/cluster"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/notify"
	"github.com/lockstep-sync/lockstep/internal/redact"
	"github.com/lockstep-sync/lockstep/internal/secrets"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/internal/watch"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/state/store"
)

// The errors of requests that can't be met. Others mean that something failed.
var (
	ErrNotFound = errors.New("not found")
	ErrRefused  = machine.ErrRefused
	// ErrMoved means that the request is for the task's next owner in the cluster.
	ErrMoved = errors.New("the task has moved to another member")
)

type notFound string

func (e notFound) Error() string { return string(e) }
func (e notFound) Unwrap() error { return ErrNotFound }

// Options are what a Controller is made from.
type Options struct {
	Config   *config.Config
	Store    *store.Store
	Shared   *store.Store // in Consul, for the pauses and the members of sets
	Driver   *driver.Driver
	Watcher  *watch.Watcher
	Secrets  *secrets.Resolver
	Notifier *notify.Notifier
	Redactor *redact.Redactor
	Log      hclog.Logger
	Cluster  *cluster.Member // nil outside one; a guest in Once
	RunEnded func(state.Run) // may be nil; must not block
	// Scratch means that Store and Shared forget what is written to them. Such a Controller runs no task.
	Scratch bool

	// A stop has three stages. When the context of Run or Once ends, no run
	// starts. When Interrupt ends, Terraform is interrupted. When Abort ends, it
	// is killed.
	Interrupt, Abort context.Context
}

// Controller runs the tasks.
type Controller struct {
	options           Options
	ports             ports
	owners            ownership
	slots             *slots.Pool
	definitions       *definitions
	pauses            *pauses
	progress          *order.Tracker
	dependencyWatches *dependencyWatches
	sets              *sets
	serviceCache      *serviceCache

	mu      sync.Mutex
	cfg     *config.Config
	workers map[string]*worker
	start   func(*worker) // nil unless Run is running
}

// New returns a Controller that has no tasks until Load.
func New(o Options) *Controller {
	c := &Controller{
		options: o, owners: newOwnership(o), slots: slots.NewPool(Parallelism(o.Config)),
		cfg: o.Config, workers: map[string]*worker{}, serviceCache: newServiceCache(o.Store),
	}
	c.ports, c.sets = realPorts(c), newSets(c)
	c.progress = order.NewTracker(o.Store, c.owners.shared(), c.wake)
	c.dependencyWatches = &dependencyWatches{controller: c, watches: map[taskset.Dependency]*dependencyWatch{}}
	c.pauses = &pauses{store: o.Shared, changed: c.wakeAll}
	c.definitions = &definitions{store: o.Store, owners: c.owners, log: o.Log, define: c.define, link: c.progress.SetLinks, set: taskset.New(o.Config, nil)}
	if o.Scratch { // it would tell of changes that are not made
		c.definitions.log = hclog.NewNullLogger()
	}
	return c
}

// Parallelism is how many tasks run at once. Terraform mostly waits for its
// providers, so the default is above the number of CPUs.
func Parallelism(cfg *config.Config) int {
	return cmp.Or(cfg.MaxParallelTasks, min(max(4, 2*runtime.GOMAXPROCS(0)), 16))
}

// Load reads the tasks, with all that the API has done to them on any member.
func (c *Controller) Load(ctx context.Context) error {
	if err := c.options.Store.CarryOver(ctx); err != nil {
		return err
	}
	return c.definitions.load(ctx)
}

// CatchUp reads what another member may just have done to one task.
func (c *Controller) CatchUp(ctx context.Context, name string) error {
	if task, err := c.defined(name); err == nil && task.Set != "" && c.owners.shared() {
		if err := c.sets.catchUp(ctx, name); err != nil {
			return err
		}
	}
	return c.definitions.catchUp(ctx, name)
}

// Reload switches to a new configuration, whole or not at all. Tasks that it
// leaves as they were are not disturbed.
func (c *Controller) Reload(ctx context.Context, cfg *config.Config) error {
	defer c.sets.wake()
	return c.definitions.reload(ctx, cfg, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.cfg = cfg
	})
}

// Run runs every task until ctx ends, and returns when the last run has.
func (c *Controller) Run(ctx context.Context) {
	var running sync.WaitGroup
	if !c.owners.shared() {
		c.definitions.noteAbsent(ctx, c.definitions.expects)
	}
	c.mu.Lock()
	c.start = func(w *worker) { running.Go(func() { w.run(ctx) }) }
	for _, w := range c.workers {
		c.start(w)
	}
	c.mu.Unlock()

	running.Go(func() { c.definitions.sweepAbsent(ctx) })
	if c.options.Shared != nil {
		running.Go(func() { watchStore(ctx, c.options.Shared.AwaitPauses, c.pauses.read) })
		running.Go(func() { c.sets.run(ctx) })
	}
	if c.owners.shared() {
		running.Go(func() { watchStore(ctx, c.options.Store.AwaitOverrides, c.definitions.load) })
		running.Go(func() { watchStore(ctx, c.options.Store.AwaitProgress, c.progress.RefreshAll) })
		running.Go(func() { c.definitions.settleWhenConfigsAgree(ctx) })
		running.Go(func() { c.definitions.keepSealed(ctx) })
	}
	<-ctx.Done()

	c.mu.Lock()
	c.start = nil
	c.mu.Unlock()
	running.Wait()
}

// Config returns the configuration in force.
func (c *Controller) Config() *config.Config {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.cfg
}

// FollowStates has each task hear at once that its state is lost, or written back or by a job, until ctx ends.
// A member follows the states of all tasks, whoever owns them.
func (c *Controller) FollowStates(ctx context.Context) {
	c.options.Driver.FollowStates(ctx, driver.FollowOptions{
		Tasks: allTasks{c}.All,
		Known: func(ctx context.Context, task string) (*state.StateVersion, error) {
			if !c.owners.shared() {
				return nil, nil
			}
			return c.options.Store.StateVersion(ctx, task)
		},
		Tell: func(task string, news *workspace.StateNews) {
			if w, err := c.worker(task); err == nil {
				w.mailbox.stateNews.Store(news)
				w.mailbox.wake()
			}
		},
	})
}

// storePause lets one read cover a burst of changes on another member.
const storePause = 100 * time.Millisecond

// watchStore calls read at once, and again whenever await says that Consul has news, until ctx ends.
func watchStore(ctx context.Context, await func(context.Context, uint64) (uint64, error), read func(context.Context) error) {
	for index := uint64(0); ctx.Err() == nil; wait.Sleep(ctx, storePause) {
		var err error
		if index, err = await(ctx, index); err == nil {
			err = read(ctx)
		}
		if err != nil {
			index = 0
			wait.Sleep(ctx, time.Second)
		}
	}
}

// maskedError turns err into a failure with its secrets masked. The code is for an error that has none.
func (c *Controller) maskedError(err error, code failure.Code) *failure.Error {
	return c.options.Redactor.Error(failure.From(err, code))
}
