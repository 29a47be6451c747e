package driver

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/lockstep-sync/lockstep/driver/internal/answers"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/planfile"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// Apply changes the infrastructure by the saved plan if planned is set, and otherwise
// in one process. The journal and the providers' answers are written before the calls that they describe.
func (w *Workspace) Apply(ctx context.Context, spec workspace.Spec, o workspace.Options, planned bool) (workspace.Result, error) {
	if !planned {
		w.dropPlan()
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
		w.dropPlan()
		if err == nil {
			out.Outputs = digestOfOutputs(outputsOf(w.state.current, w.redactor))
			err = w.markVersionsProven(ctx)
		}
		return err
	})
}

// apply carries out w.saved, and then checks its result.
func (w *Workspace) apply(ctx context.Context, o workspace.Options, out *workspace.Result) error {
	plan, before := w.saved, w.state.current
	out.Withheld, out.Scoped = plan.Withheld, o.Scope != nil && len(plan.Options.Targets) > 0
	if plan.Empty {
		out.Failure.Unfinished = recovery.Applied{After: before}.Suspects(w.ledger.FollowUp) // since nothing reads them again
		return nil
	}
	if plan.File != "" {
		if err := w.commitToPlan(ctx, o); err != nil {
			return err
		}
	}

	ended := w.runApply(ctx, plan, out)
	if o.ReplaceTainted && ended.beganChanges { // until then the approval may be withdrawn, and the reasons are needed again
		w.ledger.Taints = nil
	}
	defer w.noteAdopted(plan, w.ledger.Orphans, out)
	if o.CreateInDoubt && (ended.beganChanges || ended.err == nil) {
		w.ledger.Orphans = recovery.WithoutDoubts(w.ledger.Orphans)
	}
	if err := w.conclude(ended, out); err != nil {
		return err
	}
	defer timeIn(&out.Timing.Plan)()
	return w.verify(ctx, o, before, out)
}

// commitToPlan stores what holds from now on because a plan that the guards have seen is applied.
func (w *Workspace) commitToPlan(ctx context.Context, o workspace.Options) error {
	w.ledger.TextVariables = true
	if o.TakeOver {
		w.takeOwnership()
	}
	if err := w.keepUntriedVersions(ctx); err != nil {
		return err
	}
	// Planning may have taken long, and this confirms the lock again.
	journal := w.ledger.Journal
	return w.ledger.openJournal(ctx, journal.Checkpoint, journal.Answers, journal.Rendered)
}

// endedApply is what is known of one `terraform apply` as it ends.
type endedApply struct {
	err    error
	report engine.Report
	steps  *recorder
	kept   recovery.Answers // the providers' answers

	readsAll     bool // its plan was to refresh every object
	beganChanges bool
}

// runApply runs Terraform, and meanwhile writes the journal and the providers' answers.
func (w *Workspace) runApply(ctx context.Context, plan *planfile.Plan, out *workspace.Result) endedApply {
	steps, options := newRecorder(w.redactor.String, w.state.current), plan.ApplyOptions()
	steps.destroying = w.options.Destroying
	options.Checkpoint, options.Events = w.ledger.Journal.Checkpoint, &engine.Events{}
	log := w.answers().Begin(w.lock.alive, answers.Apply{
		Name: w.ledger.Journal.Answers, Input: answers.Input(*cmp.Or(w.rendered.Data, &snapshot.Snapshot{})), Before: w.state.current,
		Resources: sync.OnceValue(w.dir.Resources), Origins: sync.OnceValue(w.dir.Origins), CatchUp: options.Events.CatchUp, Journal: steps.record,
	})
	w.calls.KeepAnswersIn(log)
	options.OnStep = w.warmOnDestroy(log.Step)
	for _, step := range plan.Steps {
		log.Step(step)
	}

	stopJournal := w.ledger.keepJournal(steps)
	begun := time.Now()
	report, err := w.terraform.Apply(ctx, options)
	w.hosting.End() // it waits for the calls in flight, and some providers commit as they end
	w.calls.KeepAnswersIn(nil)
	w.answerLog = log
	stopJournal()

	changing := steps.sinceFirstChange()
	out.Timing.Plan += (time.Since(begun) - changing).Seconds()
	out.Timing.Apply, out.Parallelism = changing.Seconds(), report.Parallelism
	return endedApply{
		err: w.calls.Explain(err), report: plan.Complete(report), steps: steps, kept: log.Answers(),
		readsAll: !plan.Options.SkipRefresh && len(plan.Options.Targets) == 0, beganChanges: changing > 0,
	}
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
