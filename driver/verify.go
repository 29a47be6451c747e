package driver

import (
	"context"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
)

const (
	// maxTargets is the most objects to plan one by one. For more, a whole plan is faster.
	maxTargets = 100
	// rereadPause lies between two looks for an object that may only be late.
	rereadPause = 3 * time.Second
)

// verify follows an apply that has succeeded, and sees to all that the ledger says is owed.
func (r *run) verify(ctx context.Context, req Request) error {
	if req.Destroy {
		r.ledger.Owed = state.Owed{}
		return nil
	}
	// The run's record is about its apply.
	defer func(use []state.ProviderUse) {
		r.hosting.end()
		r.hosting.use = use
	}(r.hosting.use)
	if err := r.readAgain(ctx, req.Parallelism); err != nil {
		return err
	}
	return r.invokeOwed(ctx)
}

// readAgain fails unless the device has the suspects as the state does.
func (r *run) readAgain(ctx context.Context, parallelism int) error {
	owed := &r.ledger.Owed
	for shown := time.Now().Add(maxLag); ; {
		suspects := slices.DeleteFunc(slices.Clone(recovery.Suspects(*owed)), func(address string) bool {
			_, inState := r.state.current.Objects[address]
			return !inState
		})
		if len(suspects) == 0 {
			*owed = state.Owed{Actions: owed.Actions}
			return nil
		}
		options := engine.PlanOptions{Parallelism: parallelism, Quiet: true}
		if len(suspects) <= maxTargets {
			options.Targets = suspects
		}
		plan, report, err := r.planner.save(ctx, options)
		if err != nil {
			// A flaky API may never let all reads succeed at once.
			owed.Created = slices.DeleteFunc(owed.Created, func(address string) bool { return slices.Contains(report.Found, address) })
			return failure.From(err, failure.HostError).With("the apply had succeeded, and its objects were being read again")
		}

		missing, differing := recovery.Unconverged(*owed, plan.actions)
		if len(missing) > 0 && len(differing) == 0 && time.Now().Before(shown) {
			if !wait.Sleep(ctx, min(rereadPause, time.Until(shown))) {
				return context.Cause(ctx)
			}
			continue
		}
		*owed = state.Owed{Actions: owed.Actions}
		wrong := slices.Concat(differing, missing)
		if len(wrong) == 0 {
			return nil
		}
		r.ledger.Stale = true
		return failure.New(failure.NotConverged, "the apply succeeded, and yet the device does not have %s as the state does", wrong[0]).
			With("%d objects are missing, and %d differ", len(missing), len(differing))
	}
}

// invokeOwed runs the actions that an earlier attempt has left undone.
func (r *run) invokeOwed(ctx context.Context) error {
	for owed := &r.ledger.Owed; len(owed.Actions) > 0; owed.Actions = owed.Actions[1:] {
		address := owed.Actions[0]
		r.output.note(hclog.Info, "invoking %s, which an earlier attempt has left undone", r.redactor.String(address))
		switch report, err := r.terraform.Invoke(ctx, address); {
		case len(report.Actions) == 0 && recovery.NoSuchAction(err):
			r.output.note(hclog.Warn, "%s never ran, and the module no longer has it", r.redactor.String(address))
		case err != nil:
			return err
		}
		if err := r.state.reread(ctx); err != nil {
			return err
		}
	}
	return nil
}
