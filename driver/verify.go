package driver

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/object"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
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

// verify follows an apply that began with the state before and has succeeded. It sees to all that the ledger says is owed.
func (w *Workspace) verify(ctx context.Context, o workspace.Options, before statefile.State, out *workspace.Result) error {
	if o.Destroy {
		w.ledger.FollowUp = state.FollowUp{}
		return nil
	}
	// The run's record is about its apply.
	defer func(use []state.ProviderUse) {
		w.hosting.end()
		w.hosting.use = use
	}(w.hosting.use)
	applied := recovery.Applied{
		Entries: w.ledger.Journal.Entries, Before: before, After: w.state.current,
		Hosted: w.isAllHosted(),
		Shown:  time.Now().Add(maxLag), HiddenUntil: o.HiddenUntil,
	}
	missing, differing, err := w.readAgain(ctx, applied, o.Parallelism, out)
	if err != nil {
		return failure.From(err, failure.HostError).With("the apply had succeeded, and its objects were being read again")
	}
	owed := w.ledger.FollowUp
	w.ledger.FollowUp = state.FollowUp{Actions: owed.Actions}
	if wrong := slices.Concat(differing, missing); len(wrong) > 0 {
		w.ledger.Stale, w.ledger.FollowUp.FoundWrong, out.Failure.Unfinished = true, recovery.Mending(owed, wrong), wrong
		return failure.New(failure.NotConverged, "the apply succeeded, and yet the device does not have %s as the state does", wrong[0]).
			With("%d objects are missing, and %d differ", len(missing), len(differing))
	}
	return w.invokeOwed(ctx)
}

// readAgain returns the suspects that the device does not have as the state does.
func (w *Workspace) readAgain(ctx context.Context, applied recovery.Applied, parallelism int, out *workspace.Result) (missing, differing []string, err error) {
	owed := &w.ledger.FollowUp
	suspects := applied.Suspects(*owed)
	if len(suspects) == 0 {
		return nil, nil, nil
	}
	twins := applied.TwinsOfDestroyed()
	for address := range twins {
		w.expectNoLag(applied.After.Objects[address])
	}
	// After a destroy nearly all are suspects, so that their plan may as well be the check that a scope calls for.
	planner := w.planner
	planner.onlyDrift = out.Scoped && owed.Destroyed
	for len(suspects) > 0 {
		options := engine.PlanOptions{Parallelism: parallelism, Quiet: true}
		if len(suspects) <= maxTargets && !planner.onlyDrift {
			options.Targets = suspects
		}
		plan, report, err := planner.save(ctx, options)
		if err != nil {
			// A flaky API may never let all reads succeed at once, so each goes on from the last.
			owed.Found = applied.Found(*owed, report.Found, report.Planned)
			left := applied.Suspects(*owed)
			if code := failure.CodeOf(err); len(left) == len(suspects) || code.Class() != failure.Transient || code == failure.RateLimited || ctx.Err() != nil {
				return nil, nil, err
			}
			suspects, planner.onlyDrift = left, false
			continue
		}

		out.Checked = planner.onlyDrift && !plan.HasChanges()
		missing, differing = applied.Unconverged(*owed, suspects, plan.actions, driftIn(plan))
		patience := time.Until(applied.MayBeHiddenUntil(*owed, missing, twins))
		if len(differing) > 0 || patience <= 0 {
			return missing, differing, nil
		}
		if !wait.Sleep(ctx, min(rereadPause, patience)) {
			return nil, nil, context.Cause(ctx)
		}
	}
	return nil, nil, nil
}

// driftIn returns the addresses at which a plan's refresh has found something other than the state had.
func driftIn(plan *savedPlan) map[string]bool {
	drifted := map[string]bool{}
	if len(plan.actions) > 0 { // or else none matters
		for address := range goneIn(plan) {
			drifted[address] = true
		}
	}
	return drifted
}

// goneIn says of each such address whether its object is gone.
func goneIn(plan *savedPlan) map[string]bool {
	var shown struct {
		Drift []struct {
			Address string
			Change  struct{ Actions []string }
		} `json:"resource_drift"`
	}
	_ = json.Unmarshal(plan.json, &shown) // it has been read before
	gone := map[string]bool{}
	for _, drift := range shown.Drift {
		gone[drift.Address] = slices.Contains(drift.Change.Actions, "delete")
	}
	return gone
}

// expectNoLag keeps the provider host from waiting for an object, however new it is.
func (w *Workspace) expectNoLag(o statefile.Object) {
	w.calls.mu.Lock()
	defer w.calls.mu.Unlock()
	delete(w.calls.unread, objectName(o.Type(), object.FromJSON(o.Attributes)))
}

// warmOnDestroy returns onStep, which now also has fresh providers started while a destroy runs, for the read that follows.
func (w *Workspace) warmOnDestroy(onStep func(state.JournalEntry)) func(state.JournalEntry) {
	if len(w.state.current.Objects) <= 1 {
		return onStep
	}
	warm := sync.OnceFunc(func() { w.driver.Expect(w.task.Name) })
	return func(step state.JournalEntry) {
		onStep(step)
		if step.Action == state.Delete && step.Step == state.StepStarted {
			warm()
		}
	}
}

// invokeOwed runs the actions that an earlier attempt has left undone.
func (w *Workspace) invokeOwed(ctx context.Context) error {
	for owed := &w.ledger.FollowUp; len(owed.Actions) > 0; owed.Actions = owed.Actions[1:] {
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
