package driver

import (
	"context"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/planfile"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// This file keeps objects that were tainted only for being slow. It never uses
// `apply -refresh-only`, which would drop from the state an object that can't be seen yet.

// adoptTainted waits until each object can be read, lifts the taints, and returns the
// plan to apply, provided that it leaves the objects in place.
func (w *Workspace) adoptTainted(ctx context.Context, addresses []string, options engine.PlanOptions, out *workspace.Result) (*planfile.Plan, error) {
	if err := w.lookForTainted(ctx, addresses, options.Parallelism); err != nil {
		return nil, err
	}
	visibility := recovery.JudgeVisibility(addresses, w.ledger.Taints, w.task.Retry.Max, time.Now())
	for _, address := range visibility.Gone {
		w.output.Note(hclog.Warn, "%s never became visible, and is taken for gone", address)
	}
	w.ledger.updateTaints(visibility.Gone, func(t *state.Taint) { t.Cause, t.Adopting = state.TaintFailed, false })
	if visibility.Wait != nil {
		return nil, visibility.Wait
	}
	addresses = visibility.Seen

	// Until Adopting is cleared, each run repeats the checks below before it applies.
	w.ledger.updateTaints(addresses, func(t *state.Taint) { t.Adopting = true })
	if err := w.ledger.save(ctx); err != nil {
		return nil, err
	}
	if err := w.state.setTainted(ctx, addresses, false); err != nil {
		return nil, err
	}
	plan, err := w.planner.SaveForApply(ctx, options, out)
	if err == nil && options.SkipRefresh && len(recovery.JudgeAdoption(addresses, plan.Actions).Replaced) > 0 {
		options.SkipRefresh = false // what an unfinished create recorded may be incomplete
		plan, err = w.planner.SaveForApply(ctx, options, out)
	}
	if err != nil {
		return nil, err
	}
	if verdict := recovery.JudgeAdoption(addresses, plan.Actions); verdict.Refused != nil {
		return nil, w.undoAdoption(ctx, verdict)
	}

	for _, address := range addresses {
		w.output.Note(hclog.Info, "adopted %s, which was tainted only because it was slow (%s)", address, w.ledger.Taints[address].Summary)
		out.Adopted = append(out.Adopted, w.redactor.String(address))
		delete(w.ledger.Taints, address)
	}
	return plan, nil
}

// lookForTainted reads the objects with plans that are thrown away, and marks those
// that it finds as Seen.
func (w *Workspace) lookForTainted(ctx context.Context, addresses []string, parallelism int) error {
	for {
		targets := slices.DeleteFunc(slices.Clone(addresses), func(address string) bool { return w.ledger.Taints[address].Seen })
		if len(targets) == 0 {
			return nil
		}
		plan, report, err := w.planner.Save(ctx, engine.PlanOptions{Parallelism: parallelism, Targets: targets})
		found := slices.DeleteFunc(targets, func(address string) bool {
			if err != nil {
				// One read that fails spoils a whole plan, but what the others found counts.
				return !slices.Contains(report.Found, address)
			}
			return plan.Actions[address] == state.Create
		})
		w.ledger.updateTaints(found, func(t *state.Taint) { t.Seen = true })
		if err == nil || len(found) == 0 || failure.CodeOf(err).Class() != failure.Transient {
			return err
		}
	}
}

// undoAdoption taints again what the plan would not leave in place, and returns why.
func (w *Workspace) undoAdoption(ctx context.Context, verdict recovery.Adoption) error {
	w.ledger.updateTaints(verdict.Unsafe, func(t *state.Taint) { t.Seen = false })
	w.ledger.updateTaints(verdict.Replaced, func(t *state.Taint) { t.Cause = state.TaintFailed })
	if err := w.state.setTainted(ctx, verdict.Unsafe, true); err != nil {
		return err
	}
	w.ledger.updateTaints(verdict.Unsafe, func(t *state.Taint) { t.Adopting = false })
	return verdict.Refused
}

func taintPolicy(task config.Task, inputDigest string) recovery.TaintPolicy {
	return recovery.TaintPolicy{OnTainted: task.OnTainted, RetryMax: task.Retry.Max, InputDigest: inputDigest}
}

// settleTaints returns the addresses of the tainted objects to adopt. Terraform replaces the others.
func (w *Workspace) settleTaints(o workspace.Options) (adoptable []string) {
	if o.Destroy || o.ReplaceTainted {
		return nil
	}
	verdict := recovery.JudgeTaints(w.subject, taintPolicy(w.task, w.inputDigest), w.ledger.Taints, w.state.current, time.Now())
	for _, address := range verdict.Forget {
		delete(w.ledger.Taints, address)
	}
	return verdict.Adopt
}
