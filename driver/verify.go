package driver

import (
	"context"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/workspace"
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
func (w *Workspace) verify(ctx context.Context, o workspace.Options) error {
	if o.Destroy {
		w.ledger.Owed = state.Owed{}
		return nil
	}
	// The run's record is about its apply.
	defer func(use []state.ProviderUse) {
		w.hosting.end()
		w.hosting.use = use
	}(w.hosting.use)
	if err := w.readAgain(ctx, o.Parallelism); err != nil {
		return err
	}
	return w.invokeOwed(ctx)
}

// readAgain fails unless the device has the suspects as the state does.
func (w *Workspace) readAgain(ctx context.Context, parallelism int) error {
	owed := &w.ledger.Owed
	for shown := time.Now().Add(maxLag); ; {
		suspects := slices.DeleteFunc(slices.Clone(recovery.Suspects(*owed)), func(address string) bool {
			_, inState := w.state.current.Objects[address]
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
		plan, report, err := w.planner.save(ctx, options)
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
		w.ledger.Stale = true
		return failure.New(failure.NotConverged, "the apply succeeded, and yet the device does not have %s as the state does", wrong[0]).
			With("%d objects are missing, and %d differ", len(missing), len(differing))
	}
}

// invokeOwed runs the actions that an earlier attempt has left undone.
func (w *Workspace) invokeOwed(ctx context.Context) error {
	for owed := &w.ledger.Owed; len(owed.Actions) > 0; owed.Actions = owed.Actions[1:] {
		address := owed.Actions[0]
		w.output.note(hclog.Info, "invoking %s, which an earlier attempt has left undone", w.redactor.String(address))
		switch report, err := w.terraform.Invoke(ctx, address); {
		case len(report.Actions) == 0 && recovery.NoSuchAction(err):
			w.output.note(hclog.Warn, "%s never ran, and the module no longer has it", w.redactor.String(address))
		case err != nil:
			return err
		}
		if err := w.state.reread(ctx); err != nil {
			return err
		}
	}
	return nil
}
