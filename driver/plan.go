package driver

import (
	"context"

	"github.com/google/uuid"

	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/planfile"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// printsAtOnceSince is the first version of Terraform whose output does not pass through a second process.
const printsAtOnceSince = "1.1.0"

// Plan makes a plan, whose Text is not filled in. It stays saved until the workspace's next step.
func (w *Workspace) Plan(ctx context.Context, spec workspace.Spec, o workspace.Options, purpose workspace.Purpose) (*state.Plan, workspace.Result, error) {
	w.dropPlan()
	w.planner.OutputsKept = w.ledger.OutputsKept
	out, err := w.step(ctx, func(ctx context.Context, out *workspace.Result) (err error) {
		if purpose == workspace.ToApply {
			return w.beginApply(ctx, spec, o, true, out)
		}
		if err := w.render(ctx, spec, out); err != nil {
			return err
		}
		w.hosting.SetPlanOnly(true)
		defer timeIn(&out.Timing.Plan)()
		planner := w.planner
		planner.OnlyDrift = purpose == workspace.ToCheck
		w.saved, _, err = planner.Save(ctx, planOptions(o, purpose))
		return err
	})
	if err != nil {
		return nil, out, err
	}
	out.Withheld = w.saved.Withheld
	return w.saved.ForGuards(w.task), out, nil
}

func planOptions(o workspace.Options, purpose workspace.Purpose) engine.PlanOptions {
	counts := purpose == workspace.ToCount
	return engine.PlanOptions{Destroy: o.Destroy, SkipRefresh: o.SkipRefresh || counts, Parallelism: o.Parallelism, Quiet: counts}
}

// Describe gives up the saved plan, and returns it with its text.
func (w *Workspace) Describe(ctx context.Context) (plan *state.Plan, _ workspace.Result, _ error) {
	out, err := w.step(ctx, func(ctx context.Context, out *workspace.Result) error {
		if w.saved == nil {
			return errNoPlan
		}
		defer timeIn(&out.Timing.Plan)()
		plan = &w.saved.Plan
		err := w.planner.Describe(ctx, w.saved)
		w.dropPlan()
		return err
	})
	return plan, out, err
}

var errNoPlan = failure.New(failure.HostError, "the folder had to be initialised again, and its plan is gone")

// dropPlan ends the providers and the journal of a plan or an apply that has ended.
func (w *Workspace) dropPlan() {
	w.hosting.End()
	if w.saved != nil || w.journaling {
		w.dir.RemovePlans()
	}
	if w.journaling && w.ledger.Journal != nil {
		w.closeJournal()
	}
	w.saved, w.journaling = nil, false
}

// beginApply starts the providers, opens the journal and sets w.saved.
func (w *Workspace) beginApply(ctx context.Context, spec workspace.Spec, o workspace.Options, wantsPlan bool, out *workspace.Result) error {
	if err := w.render(ctx, spec, out); err != nil {
		return err
	}
	w.hosting.SetPlanOnly(false)
	stopTiming := timeIn(&out.Timing.Init)
	err := w.hosting.Start(ctx)
	stopTiming()
	if err != nil {
		return err
	}
	checkpoint := w.task.Checkpoint
	if w.dir.Backend().Kind().OneWriteASecond { // the engine fails a resource whose checkpoint is refused
		checkpoint = engine.AtIntervals
	}
	out.Checkpoint = w.terraform.Engine.CheckpointMode(ctx, checkpoint, o.ExpectedChanges, len(w.state.current.Raw))
	adoptable := w.settleTaints(o)
	if err := w.dir.NoteRun(w.options.RunID); err != nil {
		return err
	}
	w.journaling, w.ledger.LastRun = true, w.options.RunID
	if err := w.ledger.openJournal(ctx, out.Checkpoint, uuid.NewString(), w.renderedDigest()); err != nil {
		return err
	}
	defer timeIn(&out.Timing.Plan)()
	return w.planApply(ctx, o, wantsPlan, adoptable, out)
}

// planApply sets w.saved. It runs a separate plan if one is wanted, for a destroy, if there is
// something to adopt, import, withhold or wait for, or if the engine would announce its own too late.
func (w *Workspace) planApply(ctx context.Context, o workspace.Options, wantsPlan bool, adoptable []string, out *workspace.Result) (err error) {
	options := planOptions(o, workspace.ToApply)
	options.SkipRefresh = options.SkipRefresh && !w.ledger.Stale
	options.Targets = w.targetsOf(ctx, o.Scope, options)
	out.Scoped = len(options.Targets) > 0
	w.saved = &planfile.Plan{Options: options} // with no file, the apply makes its own
	withholds := !o.Destroy && !o.CreateInDoubt && len(w.inDoubt()) > 0
	young := w.mayBeHidden()
	awaitsHidden := !options.SkipRefresh && len(young) > 0
	switch {
	case len(adoptable) > 0:
		w.saved, err = w.adoptTainted(ctx, adoptable, options, out)
	case wantsPlan || o.Destroy || withholds || awaitsHidden || w.importFinder().MayImport() || w.hasUntriedVersions() || !w.terraform.Engine.Binary.AtLeast(printsAtOnceSince):
		w.saved, err = w.savePlanInScope(ctx, options, out)
	}
	if err == nil && awaitsHidden {
		w.saved, err = w.awaitHidden(ctx, w.saved, young, out)
	}
	if err == nil {
		w.saved, err = w.withImports(ctx, w.saved, out)
	}
	if err == nil && withholds {
		w.saved, err = w.withhold(ctx, w.saved, out)
	}
	if err == nil && out.Scoped {
		w.saved.Resources = len(w.state.current.Objects)
	}
	return err
}
