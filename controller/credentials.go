package controller

import (
	"context"
	"sync"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/attempt"
	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/secrets"
	"github.com/lockstep-sync/lockstep/internal/wait"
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

// credentials keep a task's leases alive, from the step that reads its secrets to the end of the attempt.
// Like a turn, they are the attempt's while there is one, and otherwise the worker's.
type credentials struct {
	resolve resolveFunc
	held    secretsUse // nil between attempts
	last    secretsUse // of the latest attempt, if that got as far as reading them

	stopWatching context.CancelFunc // nil unless last is watched; only the worker uses it
}

// read returns the providers with their secrets as they are now.
func (c *credentials) read(ctx context.Context, templates []config.Provider) (providers []config.Provider, err error) {
	if c.held != nil {
		defer c.held.Release() // last, so that a lease in both is renewed throughout
	}
	providers, c.held, err = c.resolve(ctx, templates)
	return providers, err
}

// judge tells the leases whether the device accepted them. An error of no known kind may be a refusal too.
func (c *credentials) judge(done attempt.Done) machine.Lease {
	switch err, accepted := done.Err, done.Outcome.Result.Failure.Accepted; {
	case c.held == nil:
	case err == nil, done.Outcome.Plan != nil, accepted && !err.Has(failure.ProviderAuth):
		c.held.Worked()
	case err.Has(failure.ProviderAuth), err.Has(failure.ApplyFailed):
		return map[secrets.Refusal]machine.Lease{secrets.Replaced: machine.OldLease, secrets.TooNew: machine.NewLease}[c.held.Refused()]
	}
	return machine.NoLease
}

// free ends an attempt. To do so twice leaves nothing to watch.
func (c *credentials) free() {
	if c.held != nil {
		c.held.Release()
	}
	c.held, c.last = nil, c.held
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

// previewPauses come between the attempts of a preview whose lease is refused. They add up to more than a new one may need.
var previewPauses = []time.Duration{4 * time.Second, 8 * time.Second, 16 * time.Second}

// retryForLease makes a preview's attempt, and another for as long as time or a new lease may mend a refusal.
func (c *credentials) retryForLease(ctx context.Context, try func() attempt.Done) attempt.Done {
	for pauses := previewPauses; ; pauses = pauses[1:] {
		done := try()
		if c.judge(done) == machine.NoLease || !done.Err.Has(failure.ProviderAuth) || len(pauses) == 0 || !wait.Sleep(ctx, pauses[0]) {
			return done
		}
	}
}

func resolveWith(resolver *secrets.Resolver) resolveFunc {
	return func(ctx context.Context, templates []config.Provider) ([]config.Provider, secretsUse, error) {
		return resolver.Resolve(ctx, templates)
	}
}
