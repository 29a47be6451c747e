package controller

import (
	"context"

	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/state"
)

// This file has the jobs that follow an apply or a destroy.

// runHooks comes after the unlock, so that a command may use `lockstep terraform`.
// It is still the task's turn at the device, on which a hook may commit.
func (j *job) runHooks(ctx context.Context) error {
	if err := j.timeWait(func(waiting func(machine.Waiting)) error { return j.takeTurn(ctx, waiting) }); err != nil {
		return err
	}
	providers, err := j.credentials.reuse(j.interrupt, j.Definition.Providers)
	if err != nil {
		return err
	}
	masked := j.redactor.Writer(j.output)
	err = j.ports.afterApply(j.interrupt, j.Definition.Task, providers, j.HooksFor, masked)
	_ = masked.Close() // it writes to memory
	if err != nil || j.HooksFor.Trigger.Kind == state.TriggerDestroy {
		return err
	}
	j.around = j.surroundings.now(j.Definition.Task)
	return j.showDelivery(j.Previous, j.Basis)
}

// removeIfEmpty ends a destroy that let go of the lock for its hooks.
func (j *job) removeIfEmpty(ctx context.Context) error {
	locked, err := j.lock(ctx)
	if err != nil {
		return err
	}
	defer locked.Unlock()
	request, err := j.request(ctx, *j.Previous)
	if err != nil {
		return err
	}
	// This reads the state afresh, so that Remove refuses one that has gained a resource.
	request.Destroy, request.SkipRefresh = true, true
	if _, err := locked.Plan(ctx, request); err != nil {
		return err
	}
	return j.remove(ctx, locked)
}

func (j *job) remove(ctx context.Context, locked lockedState) error {
	if err := locked.Remove(ctx); err != nil {
		return err
	}
	return j.deleteTask(context.WithoutCancel(ctx), j.Definition.Task.Name)
}
