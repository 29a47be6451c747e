package controller

import (
	"context"
	"sync"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/secrets"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
)

// secretsUse is what a task needs of a secrets.Use.
type secretsUse interface {
	TooNew() bool
	Worked()
	Refused() secrets.Refusal
	Release()
	AwaitChange(context.Context) bool
}

type resolveFunc func(context.Context, []config.Provider) ([]config.Provider, secretsUse, error)

// credentials are a task's providers with their secrets, from the job that reads
// them to the end of its attempt. A PAN-OS commit takes only the changes of its
// own user, so it must have the lease that the apply had.
//
// Like a turn, they are the job's while there is one, and otherwise the worker's.
type credentials struct {
	resolve   resolveFunc
	providers []config.Provider
	held      secretsUse // nil between attempts
	last      secretsUse // of the latest attempt, if that got as far as reading them

	stopWatching context.CancelFunc // nil unless last is watched; only the worker uses it
}

// read returns the providers with their secrets as they are now.
func (c *credentials) read(ctx context.Context, templates []config.Provider) (_ []config.Provider, err error) {
	if c.held != nil {
		defer c.held.Release() // last, so that a lease in both is renewed throughout
	}
	c.providers, c.held, err = c.resolve(ctx, templates)
	return c.providers, err
}

// reuse returns what an earlier job of the attempt has read, if one has.
func (c *credentials) reuse(ctx context.Context, templates []config.Provider) ([]config.Provider, error) {
	if c.held != nil {
		return c.providers, nil
	}
	return c.read(ctx, templates)
}

// judge tells the leases what the device made of them. An error of no known kind may be a refusal too.
func (c *credentials) judge(err *failure.Error, out machine.Outcome) secrets.Refusal {
	switch {
	case c.held == nil:
	case err == nil, out.Plan != nil, out.Accepted && err.Code != failure.ProviderAuth:
		c.held.Worked()
	case err.Code == failure.ProviderAuth, err.Code == failure.ApplyFailed:
		return c.held.Refused()
	}
	return secrets.Wrong
}

// free ends an attempt. To do so twice leaves nothing to watch.
func (c *credentials) free() {
	if c.held != nil {
		c.held.Release()
	}
	c.providers, c.held, c.last = nil, nil, c.held
}

// watch calls changed, once, if the secrets of the latest attempt change before unwatch is called.
func (c *credentials) watch(ctx context.Context, group *sync.WaitGroup, changed func()) {
	use := c.last
	if use == nil {
		return
	}
	c.unwatch()
	ctx, c.stopWatching = context.WithCancel(ctx)
	c.last = nil
	group.Go(func() {
		if use.AwaitChange(ctx) && ctx.Err() == nil {
			changed()
		}
	})
}

func (c *credentials) unwatch() {
	if c.stopWatching != nil {
		c.stopWatching()
		c.stopWatching = nil
	}
}

// previewPauses come between the plans of a preview whose lease is refused. They add up to more than a new one may need.
var previewPauses = []time.Duration{4 * time.Second, 8 * time.Second, 16 * time.Second}

// planWithSecrets makes a preview's plan, and again if time or another lease may mend a refusal.
func planWithSecrets(ctx context.Context, resolve resolveFunc, templates []config.Provider, plan func([]config.Provider) (*state.Plan, error)) (*state.Plan, error) {
	c := credentials{resolve: resolve}
	defer c.free()
	for pauses := previewPauses; ; pauses = pauses[1:] {
		providers, err := c.read(ctx, templates)
		if err != nil {
			return nil, err
		}
		made, err := plan(providers)
		if err == nil {
			c.held.Worked()
		}
		if failure.CodeOf(err) != failure.ProviderAuth || c.held.Refused() == secrets.Wrong || len(pauses) == 0 || !wait.Sleep(ctx, pauses[0]) {
			return made, err
		}
	}
}

func resolveWith(resolver *secrets.Resolver) resolveFunc {
	return func(ctx context.Context, templates []config.Provider) ([]config.Provider, secretsUse, error) {
		return resolver.Resolve(ctx, templates)
	}
}
