package driver

import (
	"context"
	"reflect"
	"slices"
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/planfile"
	"github.com/lockstep-sync/lockstep/driver/internal/targets"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/redact"
)

// targetsSince is the first version of Terraform that is tested with a Scope.
const targetsSince = "1.5.0"

// targetsOf returns the addresses that a plan is to keep to, or nil for a whole one.
func (w *Workspace) targetsOf(ctx context.Context, scope *workspace.Scope, options engine.PlanOptions) []string {
	if scope == nil || options.SkipRefresh || !w.isSettled() || !w.terraform.Engine.Binary.AtLeast(targetsSince) {
		return nil
	}
	reach, known := w.dir.Tree().Reach(w.task.Name)
	if !known {
		return nil
	}
	change := targets.Change{Scope: *scope, Reach: reach, State: w.state.current}
	found, known := change.FromSource()
	if !known {
		options.SkipRefresh, options.Quiet = true, true
		if report, err := w.terraform.Plan(ctx, workdir.PlanFile, options); err == nil { // or else the whole plan says what is wrong
			found = change.FromPlan(report.Planned)
		}
	}
	// No secret goes on a command line, and an address in which one is masked names nothing.
	if slices.ContainsFunc(found, func(address string) bool { return strings.Contains(w.redactor.String(address), redact.Mask) }) {
		return nil
	}
	if len(found) > 0 {
		w.output.Note(hclog.Debug, "reading only what this run changes; a check reads the rest of the device")
	}
	return found
}

// savePlanInScope makes the plan of an apply. It drops the targets if they would hide from the guards what a destroy takes along.
func (w *Workspace) savePlanInScope(ctx context.Context, options engine.PlanOptions, out *workspace.Result) (*planfile.Plan, error) {
	plan, err := w.planner.SaveForApply(ctx, options, out)
	if err != nil || !out.Scoped || !targets.HidesDependents(options.Targets, plan.Actions, w.dir.Resources(), w.state.current) {
		return plan, err
	}
	options.Targets, out.Scoped = nil, false
	return w.planner.SaveForApply(ctx, options, out)
}

// isSettled reports whether the state is as a successful apply has left it, with nothing to read or to repair.
func (w *Workspace) isSettled() bool {
	l := w.ledger
	for _, object := range w.state.current.Objects {
		if object.Tainted {
			return false
		}
	}
	return !l.Stale && !l.Inherited && len(l.Orphans)+len(w.state.current.Deposed()) == 0 && reflect.ValueOf(l.FollowUp).IsZero()
}
