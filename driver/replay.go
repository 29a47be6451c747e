package driver

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/google/uuid"
	"github.com/hashicorp/go-hclog"
	tfjson "github.com/hashicorp/terraform-json"

	"github.com/lockstep-sync/lockstep/driver/internal/answers"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// answers returns where the task's answers are kept.
func (w *Workspace) answers() answers.Store {
	return answers.Store{Dir: w.dir.AnswersDir(), Shared: w.consulAnswers, Cipher: w.state.cipher}
}

// keepAnswers begins the log of an apply, and returns its name. There is none
// for a destroy, whose work a refresh finds, nor if a replay could touch a device.
func (w *Workspace) keepAnswers(spec workspace.Spec, o workspace.Options) (name string) {
	if o.Destroy || !w.hosting.replayable() {
		return ""
	}
	name = uuid.NewString()
	w.calls.log.Store(w.answers().Begin(w.lock.alive, name, answers.Input(*spec.Data)))
	return name
}

// replay brings a dead run's kept answers into the state. It leaves the folder
// with that run's input.
func (w *Workspace) replay(ctx context.Context, spec workspace.Spec, dead *deadRun, out *workspace.Result) error {
	kept, err := w.answers().Load(ctx, dead.Journal.Answers)
	if err != nil || kept == nil {
		return err
	}
	if !kept.InDoubt() {
		dead.named = nil
	}
	var result recovery.Replayed
	if kept.Needed() {
		if result, err = w.replayEither(ctx, kept, replayInputs(kept, spec), out); err != nil {
			return err
		}
	}

	var made []answers.Made
	made, result.Exact = kept.Outcome(w.state.current)
	saved := 0
	for _, m := range made {
		w.calls.noteMade(m.Type, m.ID, m.At)
		dead.made[recovery.Identity{Type: m.Type, ID: m.ID}] = m.ID != ""
		if m.Saved {
			saved++
		} else {
			dead.unplaced = append(dead.unplaced, recovery.Unplaced(w.subject, m.Type, m.ID))
		}
	}
	if saved > 0 {
		w.output.note(hclog.Info, "the state now has %d objects that run %s created, with nothing sent to a device", saved, dead.Journal.RunID)
	}
	dead.Journal.Entries, dead.Failures = recovery.AfterReplay(dead.Journal.Entries, result, w.state.current), result.Failures
	return nil
}

// replayEither takes the first input that works. If none can be replayed though a run could go on, it gives up.
func (w *Workspace) replayEither(ctx context.Context, kept *answers.Replay, inputs []workspace.Spec, out *workspace.Result) (result recovery.Replayed, err error) {
	for _, in := range inputs {
		result, err = w.replayWith(ctx, kept, in, out)
		if err == nil || w.mustWait(ctx, err) {
			return result, err
		}
	}
	defer w.dir.RemovePlans()
	if _, _, planErr := w.planner.save(ctx, engine.PlanOptions{SkipRefresh: true}); planErr != nil {
		return result, planErr
	}
	w.output.note(hclog.Warn, "the kept answers could not be brought into the state: %v", w.redactor.String(err.Error()))
	return recovery.Replayed{}, nil
}

func (w *Workspace) replayWith(ctx context.Context, kept *answers.Replay, in workspace.Spec, out *workspace.Result) (result recovery.Replayed, err error) {
	if err := w.render(ctx, in, out); err != nil {
		return result, err
	}
	before := w.state.current
	kept.Start(before)
	kept.Place(recovery.CreatedIDs(w.ledger.Journal.Entries))
	endReplay, err := w.hosting.startReplay(ctx, kept.Answer)
	if err != nil {
		return result, err
	}
	defer endReplay()
	if err := w.resumeJournal(ctx); err != nil {
		return result, err
	}

	// What Terraform prints is all pretence: it creates nothing, and most of its errors are meant.
	steps := newRecorder(w.redactor.String, nil)
	options := engine.ApplyOptions{Quiet: true, OnStep: steps.record}
	if kept.HasEqualCreates() {
		options.Parallelism = 1
		options.OnStep = func(step state.JournalEntry) {
			steps.record(step)
			if step.Action == state.Create && step.Step != state.StepPlanned {
				kept.Creating(step.Address, step.Step == state.StepStarted)
			}
		}
	}
	report, failed := w.terraform.Apply(ctx, options)

	switch {
	case w.dir.SecureErrored():
		return result, w.errored(failed)
	case failed != nil && (!kept.Reached() || report.Interrupted || report.Killed || failure.CodeOf(failed) == failure.BackendUnreachable):
		return result, failed
	}
	result.Entries = slices.DeleteFunc(steps.entries(), func(e state.JournalEntry) bool { return e.Step == state.StepPlanned })
	for _, e := range report.Failures {
		switch {
		case recovery.Says(e, answers.InFlight):
			result.InFlight = append(result.InFlight, e.Address)
		case !recovery.Says(e, answers.NotMade):
			result.Failures = append(result.Failures, e)
		}
	}
	if err := w.state.reread(ctx); err != nil {
		return result, err
	}
	if owed := recovery.StillTriggered(report.Triggered, before, w.state.current); len(owed) > 0 {
		w.output.note(hclog.Warn, "tainting %d objects whose replace_triggered_by has fired, and would not again", len(owed))
		return result, w.state.setTainted(ctx, owed, true)
	}
	return result, nil
}

// PlanRepair returns what a replay would do that the dead run did not. A replay gets no change to a device, so that
// is what today's module asks of Terraform alone: to forget or move objects, and to change its own terraform_data.
func (w *Workspace) PlanRepair(ctx context.Context, spec workspace.Spec) (plan *state.Plan, _ workspace.Result, _ error) {
	w, spec = w.repairing(spec)
	out, err := w.step(ctx, func(ctx context.Context, out *workspace.Result) error {
		plan = &state.Plan{}
		kept, err := w.answers().Load(ctx, w.ledger.Journal.Answers)
		if err != nil || kept == nil || !kept.Needed() {
			return err
		}
		defer w.dir.RemovePlans()
		defer w.hosting.end()
		for _, in := range replayInputs(kept, spec) {
			var saved *savedPlan
			if saved, err = w.planReplay(ctx, in, out); err == nil {
				plan = saved.forGuards(w.task)
				plan.Text = "Recovering the interrupted run " + w.ledger.Journal.RunID + " would also:\n"
				for _, change := range plan.Changes {
					plan.Text += fmt.Sprintf("  %s %s\n", change.Action, change.Address)
				}
				return nil
			} else if ctx.Err() != nil || len(w.hosting.damaged) > 0 {
				break
			}
		}
		return err
	})
	out.StateVersion = nil
	return plan, out, err
}

func (w *Workspace) planReplay(ctx context.Context, in workspace.Spec, out *workspace.Result) (*savedPlan, error) {
	w.hosting.forPlansOnly(true)
	if err := errors.Join(w.render(ctx, in, out), w.resumeJournal(ctx)); err != nil {
		return nil, err
	}
	ofDeadRun := map[string]bool{}
	for _, entry := range w.ledger.Journal.Entries {
		ofDeadRun[entry.Address] = true
	}
	narrow := w.planner
	narrow.only = func(change *tfjson.ResourceChange) bool {
		return change.Type == "terraform_data" && !ofDeadRun[change.Address]
	}
	plan, _, err := narrow.save(ctx, engine.PlanOptions{SkipRefresh: true, Quiet: true})
	return plan, err
}

// replayInputs has today's input to fall back on, since the module may no longer take the dead run's.
func replayInputs(kept *answers.Replay, today workspace.Spec) []workspace.Spec {
	then := today
	then.Data = new(snapshot.Snapshot(kept.Input)) // which fails to compile when a variable is added
	return []workspace.Spec{then, today}
}
