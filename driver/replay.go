package driver

import (
	"context"
	"slices"

	"github.com/google/uuid"
	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/driver/internal/answers"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// answers returns where the task's answers are kept.
func (r *run) answers() answers.Store {
	return answers.Store{Dir: r.dir.AnswersDir(), Shared: r.shelf, Cipher: r.state.cipher}
}

// keepAnswers begins the log of an apply, and returns its name. There is none
// for a destroy, whose work a refresh finds, nor if a replay could touch a device.
func (r *run) keepAnswers(req Request) (name string) {
	if req.Destroy || !r.hosting.replayable() {
		return ""
	}
	name, data := uuid.NewString(), req.Snapshot
	r.calls.log.Store(r.answers().Begin(r.lock.alive, name, answers.Input(data)))
	return name
}

// replay brings a dead run's kept answers into the state. It leaves the folder
// with that run's input.
func (r *run) replay(ctx context.Context, req Request, dead *deadRun) error {
	kept, err := r.answers().Load(ctx, dead.Journal.Answers)
	if err != nil || kept == nil {
		return err
	}
	if !kept.InDoubt() {
		dead.named = nil
	}
	var result recovery.Replayed
	if kept.Needed() {
		then := workdir.Input(req.Input)
		then.Snapshot = snapshot.Snapshot(kept.Input) // which fails to compile when a variable is added
		if result, err = r.replayEither(ctx, kept, then, workdir.Input(req.Input)); err != nil {
			return err
		}
	}

	var made []answers.Made
	made, result.Exact = kept.Outcome(r.state.current)
	saved := 0
	for _, m := range made {
		r.calls.noteMade(m.Type, m.ID, m.At)
		dead.made[recovery.Identity{Type: m.Type, ID: m.ID}] = m.ID != ""
		if m.Saved {
			saved++
		} else {
			dead.unplaced = append(dead.unplaced, recovery.Unplaced(r.subject, m.Type, m.ID))
		}
	}
	if saved > 0 {
		r.output.note(hclog.Info, "the state now has %d objects that run %s created, with nothing sent to a device", saved, dead.Journal.RunID)
	}
	dead.Journal.Entries, dead.Failures = recovery.AfterReplay(dead.Journal.Entries, result, r.state.current), result.Failures
	return nil
}

// replayEither falls back on today's input, since the module may no longer take
// the dead run's. If neither can be replayed though a run could go on, it gives up.
func (r *run) replayEither(ctx context.Context, kept *answers.Replay, inputs ...workdir.Input) (result recovery.Replayed, err error) {
	for _, in := range inputs {
		result, err = r.replayWith(ctx, kept, in)
		if err == nil || r.mustWait(ctx, err) {
			return result, err
		}
	}
	defer r.dir.RemovePlans()
	if _, _, planErr := r.planner.save(ctx, engine.PlanOptions{SkipRefresh: true}); planErr != nil {
		return result, planErr
	}
	r.output.note(hclog.Warn, "the kept answers could not be brought into the state: %v", r.redactor.String(err.Error()))
	return recovery.Replayed{}, nil
}

func (r *run) replayWith(ctx context.Context, kept *answers.Replay, in workdir.Input) (result recovery.Replayed, err error) {
	if _, err := r.prepare(ctx, in); err != nil {
		return result, err
	}
	before := r.state.current
	kept.Start(before)
	kept.Place(recovery.CreatedIDs(r.ledger.Journal.Entries))
	endReplay, err := r.hosting.startReplay(ctx, kept.Answer)
	if err != nil {
		return result, err
	}
	defer endReplay()
	if err := r.resumeJournal(ctx); err != nil {
		return result, err
	}

	// What Terraform prints is all pretence: it creates nothing, and most of its errors are meant.
	steps := newRecorder(r.redactor.String, nil)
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
	report, failed := r.terraform.Apply(ctx, options)

	switch {
	case r.dir.SecureErrored():
		return result, r.errored(failed)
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
	if err := r.state.reread(ctx); err != nil {
		return result, err
	}
	if owed := recovery.StillTriggered(report.Triggered, before, r.state.current); len(owed) > 0 {
		r.output.note(hclog.Warn, "tainting %d objects whose replace_triggered_by has fired, and would not again", len(owed))
		return result, r.state.setTainted(ctx, owed, true)
	}
	return result, nil
}
