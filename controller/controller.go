// Package controller decides when each task runs. One goroutine owns each task:
// it is woken to look again, reconciles from the newest data, and retries or
// holds by the class of what went wrong.
package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver"
	"github.com/lockstep-sync/lockstep/internal/cluster"
	"github.com/lockstep-sync/lockstep/internal/notify"
	"github.com/lockstep-sync/lockstep/internal/redact"
	"github.com/lockstep-sync/lockstep/internal/secrets"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/internal/watch"
	"github.com/lockstep-sync/lockstep/state"
)

// The errors of requests that can't be met. Others mean that something failed.
var (
	ErrNotFound = errors.New("not found")
	ErrRefused  = errors.New("refused")
	// ErrMoved means that the request is for the task's next owner in the cluster.
	ErrMoved = errors.New("the task has moved to another member")
)

type requestError struct {
	kind    error
	message string
}

func (e requestError) Error() string { return e.message }
func (e requestError) Unwrap() error { return e.kind }

func refuse(format string, args ...any) error {
	return requestError{ErrRefused, fmt.Sprintf(format, args...)}
}

// Options are what a Controller is made from.
type Options struct {
	Config   *config.Config
	Store    *state.Store
	Driver   *driver.Driver
	Watcher  *watch.Watcher
	Secrets  *secrets.Resolver
	Notifier *notify.Notifier
	Redactor *redact.Redactor
	Log      hclog.Logger
	Cluster  *cluster.Member // nil for a single daemon
	RunEnded func(state.Run) // may be nil; must not block

	// A stop has three stages. When the context of Run or Once ends, no run
	// starts. When Interrupt ends, Terraform is interrupted. When Abort ends, it
	// is killed.
	Interrupt, Abort context.Context
}

// Controller runs the tasks.
type Controller struct {
	o     Options
	ports ports
	slots *slots

	// editing orders changes to the set of tasks. It is held while the store is
	// written, so readers don't take it.
	editing   sync.Mutex
	overrides map[string]state.Override

	mu      sync.Mutex
	cfg     *config.Config
	runners map[string]*runner
	start   func(*runner) // nil unless Run is running
}

// New returns a Controller that has no tasks until Load.
func New(o Options) *Controller {
	return &Controller{o: o, ports: realPorts(o), cfg: o.Config, runners: map[string]*runner{}, slots: newSlots(Parallelism(o.Config))}
}

// Load takes up the tasks, with all that the API has done to them on any member.
func (c *Controller) Load(ctx context.Context) error {
	c.editing.Lock()
	defer c.editing.Unlock()
	return c.loadOverrides(ctx)
}

// CatchUp loads the tasks if another member has changed this one.
func (c *Controller) CatchUp(ctx context.Context, name string) error {
	if c.o.Cluster == nil {
		return nil
	}
	stored, err := c.o.Store.Override(ctx, name)
	if err != nil {
		return err
	}
	c.editing.Lock()
	defer c.editing.Unlock()
	if c.overrides != nil && reflect.DeepEqual(stored, c.overrides[name]) {
		return nil
	}
	return c.loadOverrides(ctx)
}

// Parallelism is how many tasks run at once. Terraform mostly waits for its
// providers, so the default is above the number of CPUs.
func Parallelism(cfg *config.Config) int {
	return cmp.Or(cfg.MaxParallelTasks, min(max(4, 2*runtime.GOMAXPROCS(0)), 16))
}

// Run runs every task until ctx ends, and returns when the last run has.
func (c *Controller) Run(ctx context.Context) {
	var running sync.WaitGroup
	c.mu.Lock()
	c.start = func(r *runner) { running.Go(func() { r.run(ctx) }) }
	for _, r := range c.runners {
		c.start(r)
	}
	c.mu.Unlock()

	if c.o.Cluster != nil {
		running.Go(func() { c.settleOverrides(ctx) })
	}
	c.followOverrides(ctx)

	c.mu.Lock()
	c.start = nil
	c.mu.Unlock()
	running.Wait()
}

// followOverrides takes up what other members' APIs do, until ctx ends.
func (c *Controller) followOverrides(ctx context.Context) {
	for index := uint64(0); ctx.Err() == nil; {
		next, err := c.o.Store.AwaitOverrides(ctx, index)
		if err == nil {
			err = c.Load(ctx)
		}
		if index = next; err != nil {
			index = 0
			wait.Sleep(ctx, time.Second)
		}
	}
}

// Config returns the configuration in force.
func (c *Controller) Config() *config.Config {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.cfg
}

// Tasks returns every task's status, by name.
func (c *Controller) Tasks() []Status {
	c.mu.Lock()
	runners := slices.Collect(maps.Values(c.runners))
	c.mu.Unlock()
	slices.SortFunc(runners, func(a, b *runner) int { return cmp.Compare(a.name, b.name) })
	statuses := make([]Status, len(runners))
	for i, r := range runners {
		statuses[i] = r.snapshotStatus()
	}
	return statuses
}

// Task returns one task's status.
func (c *Controller) Task(name string) (Status, error) {
	r, err := c.runner(name)
	if err != nil {
		return Status{}, err
	}
	return r.snapshotStatus(), nil
}

func (c *Controller) runner(name string) (*runner, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if r := c.runners[name]; r != nil {
		return r, nil
	}
	return nil, requestError{ErrNotFound, fmt.Sprintf("there is no task %q", name)}
}
