package driver

import (
	"context"
	"errors"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/backend"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/redact"
	"github.com/lockstep-sync/lockstep/state"
)

// concludeLimit bounds each wait for Consul once Terraform has ended.
const concludeLimit = 30 * time.Second

// run is what happens under a task's lock. This file has its steps in order:
//
//	open      read the ledger and the state; render the root module; init if need be
//	recover   clear up after earlier runs: a dead lock, a state conflict, an open journal
//	apply     judge the taints; start the providers; plan and review if need be; apply, keeping a journal
//	conclude  read the state back, and note in the ledger what went wrong
type run struct {
	task        config.Task
	subject     recovery.Task // the task, as recovery's verdicts speak of it
	backendType string
	redactor    *redact.Redactor

	lock      *taskLock
	dir       workdir.Dir
	terraform *engine.Terraform
	backend   backend.Backend
	state     *trackedState
	ledger    *ledger
	planner   planner
	hosting   *hosting // nil for a person's command
	output    *output
}

// whenReady opens and recovers, and then does work. If the folder proves to need
// another init before anything has changed, it starts again, once.
func (r *run) whenReady(ctx context.Context, req Request, out *Outcome, work func() error) error {
	attempt := func() (skippedInit bool, err error) {
		defer r.hosting.end()
		if skippedInit, err = r.open(ctx, req, out); err != nil {
			return skippedInit, err
		}
		if err := r.recover(ctx, req, out); err != nil {
			return skippedInit, err
		}
		return skippedInit, work()
	}
	skippedInit, err := attempt()
	switch {
	case len(r.hosting.damaged) > 0:
		if err := r.hosting.reinstall(ctx); err != nil {
			return err
		}
		_, err = attempt()
	case skippedInit && !out.Started && recovery.NeedsInit(err):
		r.output.note(hclog.Info, "the folder needs another init")
		if err := r.dir.ForgetInit(); err != nil {
			return err
		}
		_, err = attempt()
	}
	err = r.dir.ExplainModule(r.hosting.explain(err), workdir.Input(req.Input))
	return recovery.ExplainLock(r.subject, r.backendType, recovery.ExplainVersion(r.subject, err))
}

// open reads the ledger and the state, and readies the folder.
func (r *run) open(ctx context.Context, req Request, out *Outcome) (skippedInit bool, err error) {
	if err := r.ledger.load(ctx); err != nil {
		return false, err
	}
	// Init would make a missing state and hide that it was lost, so the state is
	// read first wherever that can be done.
	if r.backend.Direct() {
		if err := r.state.load(ctx, req.State); err != nil {
			return false, err
		}
	}
	stopTiming := timeIn(&out.Timing.Init)
	skippedInit, err = r.prepare(ctx, workdir.Input(req.Input))
	stopTiming()
	if err == nil && !r.backend.Direct() {
		err = r.state.load(ctx, req.State)
	}
	return skippedInit, err
}

// prepare renders and initialises the folder, with the provider versions of the task's last run.
func (r *run) prepare(ctx context.Context, in workdir.Input) (skippedInit bool, err error) {
	if err := r.dir.KeepVersions(r.ledger.Providers); err != nil {
		return false, err
	}
	if skippedInit, err = r.dir.Prepare(ctx, r.terraform, r.backend, in); err != nil {
		return false, err
	}
	return skippedInit, r.noteVersions(ctx)
}

// timeIn adds to seconds the time until stop is called.
func timeIn(seconds *float64) (stop func()) {
	begun := time.Now()
	return func() { *seconds += time.Since(begun).Seconds() }
}

// recover clears up what earlier runs left behind. A journal in the ledger is
// that of a run that died, or that could not clear up after its Terraform.
func (r *run) recover(ctx context.Context, req Request, out *Outcome) error {
	journal := r.ledger.Journal
	if journal != nil && !r.backend.Direct() {
		if err := r.releaseDeadLock(ctx, *journal); err != nil {
			return err
		}
	}
	if err := r.state.settle(ctx, req.State); err != nil {
		return err
	}
	if journal == nil {
		return nil
	}

	provisioned := r.dir.Provisioned()
	doubts := recovery.Doubts(r.subject, journal.Entries, r.state.current)
	if addresses, more := recovery.Unprovisioned(r.subject, journal.Entries, r.state.current, provisioned); len(addresses) > 0 {
		if err := r.state.setTainted(ctx, addresses, true); err != nil {
			return err
		}
		doubts = append(doubts, more...)
	}
	dead := recovery.FailedRun{Journal: *journal, State: r.state.current, InputDigest: req.InputDigest, Provisioned: provisioned, Died: true}
	r.ledger.Taints = recovery.Taints(r.subject, r.ledger.Taints, dead, time.Now())
	r.ledger.Orphans = recovery.Orphans(r.ledger.Orphans, dead, r.ledger.runID)

	if journal.Reported {
		out.InDoubt = append(out.InDoubt, doubts...)
	} else {
		record := recovery.DeadRun(r.subject, *journal, r.state.current, doubts)
		record.Error = r.redactor.Error(record.Error)
		if err := req.Recovered(record); err != nil {
			return err
		}
	}
	r.ledger.Journal = nil
	return r.ledger.save(ctx)
}

// releaseDeadLock frees the backend's own lock, if the journal's run left it.
func (r *run) releaseDeadLock(ctx context.Context, journal state.Journal) error {
	err := r.terraform.TryLock(ctx)
	held, locked := recovery.LockIn(err)
	if !locked || !held.IsDead(journal, r.lock.lease != nil) {
		return err
	}
	r.output.note(hclog.Warn, "releasing the %s lock %s, which the dead run %s left", r.backendType, held.ID, journal.RunID)
	return r.terraform.ForceUnlock(ctx, held.ID)
}

// apply changes the infrastructure. With nothing to adopt or review, that is one process.
func (r *run) apply(ctx context.Context, req Request, out *Outcome) (err error) {
	out.Checkpoint = r.terraform.Engine.CheckpointMode(ctx, r.task.Checkpoint, req.ExpectedChanges, len(r.state.current.Raw))
	adoptable, err := r.judgeTaints(req)
	if err != nil {
		return err
	}
	stopTiming := timeIn(&out.Timing.Init)
	err = r.hosting.start(ctx)
	stopTiming()
	if err != nil {
		return err
	}
	if err := r.ledger.openJournal(ctx, out.Checkpoint); err != nil {
		return err
	}
	defer func() { r.ledger.closeJournal(r.terraform.Killed() || recovery.LeftLock(err)) }()
	defer r.dir.RemovePlan()

	options := engine.ApplyOptions{SkipRefresh: req.SkipRefresh, Parallelism: req.Parallelism, Checkpoint: out.Checkpoint}
	var planned map[string]state.Action
	if len(adoptable) > 0 || req.Review != nil || req.Destroy {
		plan, err := r.reviewedPlan(ctx, req, adoptable, out)
		if err != nil {
			return err
		}
		// Planning may have taken long, and this confirms the lock again.
		if err := r.ledger.openJournal(ctx, out.Checkpoint); err != nil {
			return err
		}
		options.PlanFile, planned = workdir.PlanFile, plan.actions
	}

	req.Applying()
	steps := newRecorder(r.redactor.String, planned)
	options.OnStep = steps.record
	stopJournal := r.ledger.keepJournal(steps)
	begun := time.Now()
	report, result := r.terraform.Apply(ctx, options)
	r.hosting.end() // some providers commit as they end
	stopJournal()
	changing := steps.sinceFirstChange()
	out.Timing.Plan += (time.Since(begun) - changing).Seconds()
	out.Timing.Apply, out.Parallelism = changing.Seconds(), report.Parallelism
	return r.conclude(req, steps, report, result, out)
}

// judgeTaints returns the addresses of the tainted objects to adopt, or a hold.
func (r *run) judgeTaints(req Request) (adoptable []string, err error) {
	if req.Destroy {
		return nil, nil
	}
	if req.ReplaceTainted {
		r.ledger.Taints = nil
		return nil, nil
	}
	policy := recovery.TaintPolicy{OnTainted: r.task.OnTainted, RetryMax: r.task.Retry.Max, InputDigest: req.InputDigest}
	verdict := recovery.JudgeTaints(r.subject, policy, r.ledger.Taints, r.state.current, time.Now())
	if verdict.Hold != nil {
		return nil, verdict.Hold
	}
	for _, address := range verdict.Forget {
		delete(r.ledger.Taints, address)
	}
	return verdict.Adopt, nil
}

// reviewedPlan saves a plan, and returns it if it may be applied.
func (r *run) reviewedPlan(ctx context.Context, req Request, adoptable []string, out *Outcome) (plan *savedPlan, err error) {
	defer timeIn(&out.Timing.Plan)()
	if len(adoptable) > 0 {
		a := adoption{planner: r.planner, state: r.state, ledger: r.ledger, output: r.output, retryMax: r.task.Retry.Max}
		plan, err = a.adopt(ctx, adoptable, req.planOptions(), out)
	} else {
		plan, err = r.planner.saveFor(ctx, req.planOptions(), out)
	}
	if err != nil || req.Review == nil {
		return plan, err
	}
	refusal := req.Review(&plan.Plan)
	if refusal == nil {
		return plan, nil
	}
	if err := r.planner.describe(ctx, plan); err != nil {
		return nil, err
	}
	out.Plan = &plan.Plan
	return nil, refusal
}

// conclude learns what it can from an apply that has ended with result. That
// goes on during a stop, so it is bound only by the lock. Where it can't finish,
// it marks the journal as Reported, and the next run recovers as after a crash.
func (r *run) conclude(req Request, steps *recorder, report engine.Report, result error, out *Outcome) error {
	entries, journal := steps.entries(), r.ledger.Journal
	progress := recovery.Tally(r.subject, entries)
	out.Started, out.Counts, out.Changes = progress.Started, progress.Counts, progress.Changes
	out.FlakyReads = result != nil && !out.Started && report.Reads > 0
	result = recovery.ExplainExisting(r.subject, result, report.Failures, r.ledger.Orphans)
	journal.Entries = recovery.WithEndings(journal.Entries, report.Failures)

	if r.dir.SecureErrored() {
		journal.Reported = true
		return failure.New(failure.BackendUnreachable, "%s could not save its state, and left it in %s", r.terraform.Engine.Binary.Name, r.dir.ErroredFile()).
			With("%v", result).Advise("Nothing is applied until that file is in the backend. Lockstep pushes it if nobody else has written.")
	}
	ctx, cancel := context.WithTimeout(r.lock.alive, concludeLimit)
	defer cancel()
	before, killed := r.state.current, r.terraform.Killed()
	err := consul.Persist(ctx, func() error { return r.state.reread(ctx) })
	if err == nil && result == nil {
		err = consul.Persist(ctx, func() error { return r.backend.ConfirmSaved(ctx, before, out.Counts.Any()) })
	}
	if err != nil {
		journal.Reported = out.Started || killed
		return errors.Join(result, err)
	}
	if killed || report.Interrupted {
		out.InDoubt = append(out.InDoubt, recovery.Doubts(r.subject, entries, r.state.current)...)
	}

	switch {
	case killed:
		journal.Reported = true
	case result == nil:
		r.ledger.Taints, r.ledger.Orphans = nil, nil
	default:
		failed := recovery.FailedRun{
			Journal: *journal, State: r.state.current, InputDigest: req.InputDigest, Provisioned: r.dir.Provisioned(),
			Interrupted: report.Interrupted, Failures: report.Failures, Provisioning: steps.provisioning,
		}
		failed.Journal.Entries = entries // the ledger may not have had room for all
		r.ledger.Taints = recovery.Taints(r.subject, r.ledger.Taints, failed, time.Now())
		r.ledger.Orphans = recovery.Orphans(r.ledger.Orphans, failed, r.ledger.runID)
	}
	return result
}
