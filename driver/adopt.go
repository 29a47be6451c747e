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
	"github.com/lockstep-sync/lockstep/state"
)

// adoption keeps objects that were tainted only for being slow.
//
// It never uses `apply -refresh-only`, which would drop from the state an
// object that can't be seen yet.
type adoption struct {
	planner  planner
	state    *trackedState
	ledger   *ledger
	output   *output
	retryMax time.Duration
}

// adopt waits until each object can be read, lifts the taints, and returns the
// plan to apply, provided that it leaves the objects in place.
func (a adoption) adopt(ctx context.Context, addresses []string, options engine.PlanOptions, out *workspace.Result) (*savedPlan, error) {
	if err := a.lookFor(ctx, addresses, options.Parallelism); err != nil {
		return nil, err
	}
	visibility := recovery.JudgeVisibility(addresses, a.ledger.Taints, a.retryMax, time.Now())
	for _, address := range visibility.Gone {
		a.output.note(hclog.Warn, "%s never became visible, and is taken for gone", address)
	}
	a.ledger.updateTaints(visibility.Gone, func(t *state.Taint) { t.Cause, t.Adopting = state.TaintFailed, false })
	if visibility.Wait != nil {
		return nil, visibility.Wait
	}
	addresses = visibility.Seen

	// Until Adopting is cleared, each run repeats the checks below before it applies.
	a.ledger.updateTaints(addresses, func(t *state.Taint) { t.Adopting = true })
	if err := a.ledger.save(ctx); err != nil {
		return nil, err
	}
	if err := a.state.setTainted(ctx, addresses, false); err != nil {
		return nil, err
	}
	plan, err := a.planner.saveFor(ctx, options, out)
	if err == nil && options.SkipRefresh && len(recovery.JudgeAdoption(addresses, plan.actions).Replaced) > 0 {
		options.SkipRefresh = false // what an unfinished create recorded may be incomplete
		plan, err = a.planner.saveFor(ctx, options, out)
	}
	if err != nil {
		return nil, err
	}
	if verdict := recovery.JudgeAdoption(addresses, plan.actions); verdict.Refused != nil {
		return nil, a.undo(ctx, verdict)
	}

	for _, address := range addresses {
		a.output.note(hclog.Info, "adopted %s, which was tainted only because it was slow (%s)", address, a.ledger.Taints[address].Summary)
		out.Adopted = append(out.Adopted, a.planner.redactor.String(address))
		delete(a.ledger.Taints, address)
	}
	return plan, nil
}

// lookFor reads the objects with plans that are thrown away, and marks those
// that it finds as Seen.
func (a adoption) lookFor(ctx context.Context, addresses []string, parallelism int) error {
	for {
		targets := slices.DeleteFunc(slices.Clone(addresses), func(address string) bool { return a.ledger.Taints[address].Seen })
		if len(targets) == 0 {
			return nil
		}
		plan, report, err := a.planner.save(ctx, engine.PlanOptions{Parallelism: parallelism, Targets: targets})
		found := slices.DeleteFunc(targets, func(address string) bool {
			if err != nil {
				// One read that fails spoils a whole plan, but what the others found counts.
				return !slices.Contains(report.Found, address)
			}
			return plan.actions[address] == state.Create
		})
		a.ledger.updateTaints(found, func(t *state.Taint) { t.Seen = true })
		if err == nil || len(found) == 0 || failure.CodeOf(err).Class() != failure.Transient {
			return err
		}
	}
}

// undo taints again what the plan would not leave in place, and returns why.
func (a adoption) undo(ctx context.Context, verdict recovery.Adoption) error {
	a.ledger.updateTaints(verdict.Unsafe, func(t *state.Taint) { t.Seen = false })
	a.ledger.updateTaints(verdict.Replaced, func(t *state.Taint) { t.Cause = state.TaintFailed })
	if err := a.state.setTainted(ctx, verdict.Unsafe, true); err != nil {
		return err
	}
	a.ledger.updateTaints(verdict.Unsafe, func(t *state.Taint) { t.Adopting = false })
	return verdict.Refused
}
