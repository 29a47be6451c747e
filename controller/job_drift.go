package controller

import (
	"context"
	"fmt"

	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/driver"
	"github.com/lockstep-sync/lockstep/internal/limit"
	"github.com/lockstep-sync/lockstep/state"
)

// This file has the job that looks for drift.

// checkDrift waits for nothing: it only borrows a turn and a slot, and tries the lock once.
func (j *job) checkDrift(ctx context.Context) error {
	ctx, yield := context.WithCancel(ctx)
	defer yield()
	if !j.borrowTurnAndSlot(ctx, yield) {
		return machine.ErrYielded
	}
	plan, err := j.planPrevious(ctx)
	if ctx.Err() != nil {
		return machine.ErrYielded
	}
	if err == nil {
		j.result.Outcome.Plan = plan
		fmt.Fprint(j.output, plan.Text)
	}
	return err
}

func (j *job) borrowTurnAndSlot(ctx context.Context, yield func()) bool {
	j.progress.pause()
	defer j.progress.resume()
	borrow := limit.Wish{Yield: yield}
	return j.turn.take(ctx, j.Definition.Task, j.Definition.Providers, borrow) == nil && j.slot.take(ctx, j.Definition.Task, borrow) == nil
}

func (j *job) planPrevious(ctx context.Context) (*state.Plan, error) {
	request, err := j.request(ctx, *j.Previous)
	if err != nil {
		return nil, err
	}
	request.Task.Lock.Timeout = 0
	locked, err := j.ports.terraform.Lock(ctx, request.Task, driver.LockOptions{
		RunID: j.RunID, Operation: "OperationTypePlan", Claim: j.claim.lock, Hurry: j.hurry, Abort: j.abort,
	})
	if err != nil {
		return nil, err
	}
	defer locked.Unlock()
	return locked.Plan(ctx, request)
}
