package driver

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/lockstep-sync/lockstep/driver/internal/answers"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// printsAtOnceSince is the first version of Terraform whose output does not pass through a second process.
const printsAtOnceSince = "1.1.0"

// Plan makes a plan, whose Text is not filled in. It stays saved until the workspace's next step.
func (w *Workspace) Plan(ctx context.Context, spec workspace.Spec, o workspace.Options, purpose workspace.Purpose) (*state.Plan, workspace.Result, error) {
	w.dropPlan(nil)
	w.planner.modules, w.planner.outputsKept = w.dir.Tree, w.ledger.OutputsKept
	out, err := w.step(ctx, func(ctx context.Context, out *workspace.Result) (err error) {
		if purpose == workspace.ToApply {
			return w.beginApply(ctx, spec, o, true, out)
		}
		if err := w.render(ctx, spec, out); err != nil {
			return err
		}
		w.hosting.forPlansOnly(true)
		defer timeIn(&out.Timing.Plan)()
		planner := w.planner
		planner.onlyDrift = purpose == workspace.ToCheck
		w.saved, _, err = planner.save(ctx, planOptions(o, purpose))
		return err
	})
	if err != nil {
		return nil, out, err
	}
	out.Withheld = w.saved.withheld
	return w.saved.forGuards(w.task), out, nil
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
		err := w.planner.describe(ctx, w.saved)
		w.dropPlan(err)
		return err
	})
	return plan, out, err
}

var errNoPlan = failure.New(failure.HostError, "the folder had to be initialised again, and its plan is gone")

// dropPlan ends the providers and the journal of a plan or an apply that has ended with result.
func (w *Workspace) dropPlan(result error) {
	w.hosting.end()
	if w.saved != nil || w.journaling {
		w.dir.RemovePlans()
	}
	if w.journaling && w.ledger.Journal != nil {
		w.closeJournal(result)
	}
	w.saved, w.journaling = nil, false
}

// beginApply starts the providers and opens the journal. It saves a plan if
// one is wanted, for a destroy, if there is something to adopt, import, withhold or wait for, or if the engine would announce its own too late.
func (w *Workspace) beginApply(ctx context.Context, spec workspace.Spec, o workspace.Options, wantsPlan bool, out *workspace.Result) (err error) {
	if err := w.render(ctx, spec, out); err != nil {
		return err
	}
	w.hosting.forPlansOnly(false)
	stopTiming := timeIn(&out.Timing.Init)
	err = w.hosting.start(ctx)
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
	w.journaling = true
	if err := w.ledger.openJournal(ctx, out.Checkpoint, uuid.NewString(), w.renderedDigest()); err != nil {
		return err
	}

	options := planOptions(o, workspace.ToApply)
	options.SkipRefresh = options.SkipRefresh && !w.ledger.Stale
	defer timeIn(&out.Timing.Plan)()
	options.Targets = w.targetsOf(ctx, o.Scope, options)
	out.Scoped = len(options.Targets) > 0
	w.saved = &savedPlan{options: options} // with no file, the apply makes its own
	withholds := !o.Destroy && !o.CreateInDoubt && len(w.inDoubt()) > 0
	young := w.mayBeHidden()
	awaitsHidden := !options.SkipRefresh && len(young) > 0
	switch {
	case len(adoptable) > 0:
		a := adoption{planner: w.planner, state: w.state, ledger: w.ledger, output: w.output, retryMax: w.task.Retry.Max}
		w.saved, err = a.adopt(ctx, adoptable, options, out)
	case wantsPlan || o.Destroy || withholds || awaitsHidden || w.seeker().Seeks() || w.hasUntriedVersions() || !w.terraform.Engine.Binary.AtLeast(printsAtOnceSince):
		w.saved, err = w.savePlanInScope(ctx, options, out)
	}
	if err == nil && awaitsHidden {
		w.saved, err = w.awaitHidden(ctx, w.saved, young, out)
	}
	if err == nil && w.seeker().Seeks() {
		w.saved, err = w.importer(w.seeker()).extend(ctx, w.saved, out)
	}
	if err == nil && withholds {
		w.saved, err = w.withhold(ctx, w.saved, out)
	}
	if err == nil && out.Scoped {
		w.saved.Resources = len(w.state.current.Objects)
	}
	return err
}

func (w *Workspace) seeker() recovery.Seeker {
	return recovery.Seeker{Rules: w.task.Adopt, Orphans: w.ledger.Orphans, State: w.state.current}
}

func (w *Workspace) judgeTaints() recovery.TaintVerdict {
	policy := recovery.TaintPolicy{OnTainted: w.task.OnTainted, RetryMax: w.task.Retry.Max, InputDigest: w.inputDigest}
	return recovery.JudgeTaints(w.subject, policy, w.ledger.Taints, w.state.current, time.Now())
}

// settleTaints returns the addresses of the tainted objects to adopt. Terraform replaces the others.
func (w *Workspace) settleTaints(o workspace.Options) (adoptable []string) {
	if o.Destroy || o.ReplaceTainted {
		return nil
	}
	verdict := w.judgeTaints()
	for _, address := range verdict.Forget {
		delete(w.ledger.Taints, address)
	}
	return verdict.Adopt
}

// Apply changes the infrastructure by the saved plan if planned is set, and otherwise
// in one process. The journal and the providers' answers are written before the calls that they describe.
func (w *Workspace) Apply(ctx context.Context, spec workspace.Spec, o workspace.Options, planned bool) (workspace.Result, error) {
	if !planned {
		w.dropPlan(nil)
	}
	return w.step(ctx, func(ctx context.Context, out *workspace.Result) error {
		switch {
		case planned && w.saved == nil:
			return errNoPlan
		case !planned:
			if err := w.beginApply(ctx, spec, o, false, out); err != nil {
				return err
			}
		}
		err := w.apply(ctx, o, out)
		w.dropPlan(err)
		if err == nil {
			out.Outputs = digestOfOutputs(outputsOf(w.state.current, w.redactor))
			err = w.proveVersions(ctx)
		}
		return err
	})
}

func (w *Workspace) apply(ctx context.Context, o workspace.Options, out *workspace.Result) error {
	plan, checkpoint, before := w.saved, w.ledger.Journal.Checkpoint, w.state.current
	out.Withheld, out.Scoped = plan.withheld, o.Scope != nil && len(plan.options.Targets) > 0
	if plan.empty {
		out.Failure.Unfinished = recovery.Applied{After: before}.Suspects(w.ledger.FollowUp) // since nothing reads them again
		return nil
	}
	if plan.file != "" {
		w.ledger.TextVariables = true
		if o.TakeOver {
			w.takeOwnership()
		}
		if err := w.keepUntriedVersions(ctx); err != nil {
			return err
		}
		// Planning may have taken long, and this confirms the lock again.
		if err := w.ledger.openJournal(ctx, checkpoint, w.ledger.Journal.Answers, w.ledger.Journal.Rendered); err != nil {
			return err
		}
	}

	steps, options := newRecorder(w.redactor.String, w.state.current), plan.applyOptions()
	steps.destroying = w.options.Destroying
	options.Checkpoint, options.Events = checkpoint, &engine.Events{}
	log := w.answers().Begin(w.lock.alive, answers.Apply{
		Name: w.ledger.Journal.Answers, Input: answers.Input(*cmp.Or(w.rendered.Data, &snapshot.Snapshot{})), Before: w.state.current,
		Resources: sync.OnceValue(w.dir.Resources), Origins: sync.OnceValue(w.dir.Origins), CatchUp: options.Events.CatchUp, Journal: steps.record,
	})
	w.calls.log.Store(log)
	options.OnStep = w.warmOnDestroy(log.Step)
	for _, step := range plan.steps {
		log.Step(step)
	}
	stopJournal := w.ledger.keepJournal(steps)
	begun := time.Now()
	report, result := w.terraform.Apply(ctx, options)
	w.hosting.end() // it waits for the calls in flight, and some providers commit as they end
	w.calls.log.Store(nil)
	w.kept = log
	stopJournal()
	changing := steps.sinceFirstChange()
	out.Timing.Plan += (time.Since(begun) - changing).Seconds()
	out.Timing.Apply, out.Parallelism = changing.Seconds(), report.Parallelism
	if o.ReplaceTainted && changing > 0 { // until then the approval may be withdrawn, and the reasons are needed again
		w.ledger.Taints = nil
	}
	defer w.noteAdopted(plan, w.ledger.Orphans, out)
	if o.CreateInDoubt && (changing > 0 || result == nil) {
		w.ledger.Orphans = recovery.WithoutDoubts(w.ledger.Orphans)
	}
	if err := w.conclude(plan.options.SkipRefresh || len(plan.options.Targets) > 0, steps, log.Kept(), plan.withInvokes(report), w.calls.explain(result), out); err != nil {
		return err
	}
	defer timeIn(&out.Timing.Plan)()
	return w.verify(ctx, o, before, out)
}
