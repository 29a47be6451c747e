package controller

import (
	"context"

	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/driver"
	"github.com/lockstep-sync/lockstep/state"
)

// KeptVersions returns the versions that a task keeps, and how it came by them.
func (c *Controller) KeptVersions(ctx context.Context, name string) (state.KeptVersions, error) {
	task, err := c.defined(name)
	if err != nil {
		return state.KeptVersions{}, err
	}
	return c.options.Driver.KeptVersions(ctx, task)
}

// RollbackTarget returns the versions for a task's rollback. Given a rollout, it is only from that one's.
func (c *Controller) RollbackTarget(ctx context.Context, name, rollout string) (*state.Versions, error) {
	kept, err := c.KeptVersions(ctx, name)
	switch {
	case err != nil:
		return nil, err
	case kept.Previous == nil:
		return nil, machine.Refuse("task %q %s", name, kept.WhyNoRollback())
	case rollout != "" && kept.Rollout != rollout:
		return nil, machine.Refuse("task %q does not have its versions from rollout %s", name, rollout)
	}
	kept.Previous.Rollback = true
	return kept.Previous, nil
}

// CheckRollback returns why a plan for a rollback was not made with its versions, or nil.
func CheckRollback(to, planned *state.Versions) error { return driver.CheckRollback(to, planned) }

// PassRollout has a task keep the versions of a rollout for good.
func (c *Controller) PassRollout(ctx context.Context, name, rollout string) error {
	task, err := c.defined(name)
	if err != nil {
		return err
	}
	return c.options.Driver.PassRollout(ctx, task, rollout)
}
