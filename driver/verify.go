package driver

import (
	"context"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/hosting"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/sorted"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
)

const (
	// maxTargets is the most objects to plan one by one. For more, a whole plan is faster.
	maxTargets = 100
	// rereadPause lies between two looks for an object that may only be late.
	rereadPause = 3 * time.Second
)

// verify follows an apply that has succeeded. It reads again each object that may not be as the state says, and
// runs the actions that were left undone. before is the state that the apply began with.
func (w *Workspace) verify(ctx context.Context, o workspace.Options, before statefile.State, out *workspace.Result) error {
	if o.Destroy {
		w.ledger.FollowUp = state.FollowUp{}
		return nil
	}
	defer w.hosting.PreserveUse()() // the run's record is about its apply
	applied := recovery.Applied{
		Entries: w.ledger.Journal.Entries, Before: before, After: w.state.current,
		Hosted: w.hosting.IsAllHosted(),
		Shown:  time.Now().Add(hosting.MaxLag), HiddenUntil: o.HiddenUntil,
	}
	missing, differing, err := w.readAgain(ctx, applied, o.Parallelism, out)
	if err != nil {
		return failure.From(err, failure.HostError).With("the apply had succeeded, and its objects were being read again")
	}
	followUp := w.ledger.FollowUp
	w.ledger.FollowUp = state.FollowUp{Actions: followUp.Actions}
	if wrong := slices.Concat(differing, missing); len(wrong) > 0 {
		w.ledger.Stale, w.ledger.FollowUp.FoundWrong, out.Failure.Unfinished = true, sorted.Set(followUp.FoundWrong, wrong), wrong
		return failure.New(failure.NotConverged, "the apply succeeded, and yet the device does not have %s as the state does", wrong[0]).
			With("%d objects are missing, and %d differ", len(missing), len(differing))
	}
	return w.invokePendingActions(ctx)
}

// readAgain returns the suspects that the device does not have as the state does.
func (w *Workspace) readAgain(ctx context.Context, applied recovery.Applied, parallelism int, out *workspace.Result) (missing, differing []string, err error) {
	followUp := &w.ledger.FollowUp
	suspects := applied.Suspects(*followUp)
	if len(suspects) == 0 {
		return nil, nil, nil
	}
	twins := applied.TwinsOfDestroyed()
	for address := range twins {
		w.recent.Forget(applied.After.Objects[address]) // if it is missing, that is no lag
	}
	// After a destroy nearly all are suspects, so that their plan may as well be the check that a scope calls for.
	planner := w.planner
	planner.OnlyDrift = out.Scoped && followUp.Destroyed
	for len(suspects) > 0 {
		options := engine.PlanOptions{Parallelism: parallelism, Quiet: true}
		if len(suspects) <= maxTargets && !planner.OnlyDrift {
			options.Targets = suspects
		}
		plan, report, err := planner.Save(ctx, options)
		if err != nil {
			// A flaky API may never let all reads succeed at once, so each goes on from the last.
			followUp.Found = applied.Found(*followUp, report.Found, report.Planned)
			left := applied.Suspects(*followUp)
			if code := failure.CodeOf(err); len(left) == len(suspects) || code.Class() != failure.Transient || code == failure.RateLimited || ctx.Err() != nil {
				return nil, nil, err
			}
			suspects, planner.OnlyDrift = left, false
			continue
		}

		out.Checked = planner.OnlyDrift && !plan.HasChanges()
		missing, differing = applied.Unconverged(*followUp, suspects, plan.Actions, plan.Drifted)
		patience := time.Until(applied.MayBeHiddenUntil(*followUp, missing, twins))
		if len(differing) > 0 || patience <= 0 {
			return missing, differing, nil
		}
		if !wait.Sleep(ctx, min(rereadPause, patience)) {
			return nil, nil, context.Cause(ctx)
		}
	}
	return nil, nil, nil
}

// invokePendingActions runs the actions that an earlier attempt has left undone.
func (w *Workspace) invokePendingActions(ctx context.Context) error {
	for followUp := &w.ledger.FollowUp; len(followUp.Actions) > 0; followUp.Actions = followUp.Actions[1:] {
		address := followUp.Actions[0]
		w.output.Note(hclog.Info, "invoking %s, which an earlier attempt has left undone", w.redactor.String(address))
		switch report, err := w.terraform.Invoke(ctx, address); {
		case len(report.Actions) == 0 && recovery.NoSuchAction(err):
			w.output.Note(hclog.Warn, "%s never ran, and the module no longer has it", w.redactor.String(address))
		case err != nil:
			return err
		}
		if err := w.state.reread(ctx); err != nil {
			return err
		}
	}
	return nil
}
