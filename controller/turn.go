package controller

import (
	"context"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/limit"
)

// turn is one task's place among the runs that provider_limit allows at once.
// It is taken before a slot, so that a task holds no slot while it waits for a
// device. Taking or freeing it twice does nothing.
type turn struct {
	of      *limit.Limiter
	release func() // nil unless it is held
}

func (t *turn) take(ctx context.Context, task config.Task, providers []config.Provider, options limit.WaitOptions) (err error) {
	if t.release != nil {
		return nil
	}
	limits := limit.Of(providers...)
	if !task.HostsProviders() {
		limits = limits.Unhosted()
	}
	t.release, err = t.of.Run(ctx, limits, options)
	return err
}

func (t *turn) free() {
	if t.release != nil {
		t.release()
		t.release = nil
	}
}
