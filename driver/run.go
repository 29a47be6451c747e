package driver

import (
	"context"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/answers"
	"github.com/lockstep-sync/lockstep/driver/internal/backend"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/internal/redact"
	"github.com/lockstep-sync/lockstep/state"
)

// run is what happens under a task's lock. These are its steps:
//
//	open      read the ledger and the state; render the root module; init if need be
//	recover   clear up after earlier runs: a dead lock, a state conflict, a dead run's work
//	apply     judge the taints; start the providers; plan and review if need be; apply, keeping a journal
//	conclude  read the state back, and note in the ledger what went wrong
//	verify    read again what may not be as the state says; run the actions that are owed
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
	calls     *calls
	presence  *presence
	shelf     *answers.Shelf // nil unless the state is in Consul
	hosting   *hosting       // nil for a person's command
	output    *output

	upgrading   *workdir.Pins // set while the folder has an upgrade's versions, and the ledger does not
	upgraded    bool
	substitutes []string // for pinned modules that could not be had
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
	err = r.adviseUpgrade(r.dir.ExplainModule(r.hosting.explain(err), workdir.Input(req.Input)))
	return recovery.ExplainLock(r.subject, r.backendType, recovery.ExplainVersion(r.subject, err))
}

// open reads the ledger and the state, and readies the folder.
func (r *run) open(ctx context.Context, req Request, out *Outcome) (skippedInit bool, err error) {
	if err := r.ledger.load(ctx); err != nil {
		return false, err
	}
	r.calls.remember(r.ledger.Unread)
	// Init would make a missing state and hide that it was lost, so the state is
	// read first wherever that can be done.
	if r.backend.Direct() {
		if err := r.state.load(ctx, req); err != nil {
			return false, err
		}
	}
	stopTiming := timeIn(&out.Timing.Init)
	err = r.beginUpgrade(req.Upgrade)
	if err == nil {
		skippedInit, err = r.prepare(ctx, workdir.Input(req.Input))
	}
	stopTiming()
	if err == nil {
		out.Versions, err = r.installed(req.Upgrade)
	}
	if err == nil && !r.backend.Direct() {
		err = r.state.load(ctx, req)
	}
	return skippedInit, err
}

// prepare renders and initialises the folder, with the versions of the task's last run.
func (r *run) prepare(ctx context.Context, in workdir.Input) (skippedInit bool, err error) {
	if skippedInit, err = r.dir.Prepare(ctx, r.terraform, r.backend, in, r.pins()); err != nil {
		return false, err
	}
	if !skippedInit {
		r.redactor.Add(r.dir.Sensitive().VariableStrings()...) // the module may have changed
		r.warnOfUndeclared()
	}
	return skippedInit, r.noteVersions(ctx)
}

// timeIn adds to seconds the time until stop is called.
func timeIn(seconds *float64) (stop func()) {
	begun := time.Now()
	return func() { *seconds += time.Since(begun).Seconds() }
}

// apply changes the infrastructure. With nothing to adopt or review, that is one process.
func (r *run) apply(ctx context.Context, req Request, out *Outcome) (err error) {
	req.SkipRefresh = req.SkipRefresh && !r.ledger.Stale
	out.Checkpoint = r.terraform.Engine.CheckpointMode(ctx, r.task.Checkpoint, req.ExpectedChanges, len(r.state.current.Raw))
	adoptable, err := r.judgeTaints(req)
	if err != nil {
		return err
	}
	rival, err := r.rival(ctx)
	if err != nil {
		return err
	}
	stopTiming := timeIn(&out.Timing.Init)
	err = r.hosting.start(ctx)
	stopTiming()
	if err != nil {
		return err
	}
	retyped := retypedVariables(r.ledger.Ledger, r.state.current, r.task, r.dir)
	r.ledger.TextVariables = len(retyped) == 0
	kept := r.keepAnswers(req)
	if err := r.ledger.openJournal(ctx, out.Checkpoint, kept); err != nil {
		return err
	}
	defer func() { r.closeJournal(err) }()
	defer r.dir.RemovePlans()

	plan := &savedPlan{options: req.planOptions()} // with no file, the apply makes its own
	if len(adoptable) > 0 || req.Review != nil || req.Destroy || r.seeker().Seeks() || rival != nil || r.hasUntriedVersions() || len(retyped) > 0 || r.ledger.Inherited {
		if plan, err = r.reviewedPlan(ctx, req, adoptable, rival, retyped, out); err != nil {
			return err
		}
		r.ledger.TextVariables = true
		if err := r.keepUntriedVersions(ctx); err != nil {
			return err
		}
		// Planning may have taken long, and this confirms the lock again.
		if err := r.ledger.openJournal(ctx, out.Checkpoint, kept); err != nil {
			return err
		}
	}

	req.Applying()
	steps, options := newRecorder(r.redactor.String, plan.actions), plan.applyOptions()
	options.Checkpoint, options.OnStep = out.Checkpoint, steps.record
	stopJournal := r.ledger.keepJournal(steps)
	begun := time.Now()
	report, result := r.terraform.Apply(ctx, options)
	r.hosting.end() // it waits for the calls in flight, and some providers commit as they end
	stopJournal()
	changing := steps.sinceFirstChange()
	out.Timing.Plan += (time.Since(begun) - changing).Seconds()
	out.Timing.Apply, out.Parallelism = changing.Seconds(), report.Parallelism
	defer r.noteAdopted(plan, r.ledger.Orphans, out)
	if err := r.conclude(req, steps, plan.withInvokes(report), r.calls.explain(result), out); err != nil {
		return err
	}
	defer timeIn(&out.Timing.Plan)()
	return r.verify(ctx, req)
}

func (r *run) seeker() recovery.Seeker {
	return recovery.Seeker{Rules: r.task.Adopt, Orphans: r.ledger.Orphans, State: r.state.current}
}

// judgeTaints returns the addresses of the tainted objects to adopt, or a hold.
func (r *run) judgeTaints(req Request) (adoptable []string, err error) {
	if req.Destroy {
		return nil, nil
	}
	policy := recovery.TaintPolicy{OnTainted: r.task.OnTainted, RetryMax: r.task.Retry.Max, InputDigest: req.InputDigest}
	verdict := recovery.JudgeTaints(r.subject, policy, r.ledger.Taints, r.state.current, time.Now())
	if req.ReplaceTainted && (verdict.Hold == nil || req.Taints == "" || req.Taints == verdict.Hold.Subject) {
		r.ledger.Taints = nil
		return nil, nil
	}
	if verdict.Hold != nil {
		return nil, verdict.Hold
	}
	for _, address := range verdict.Forget {
		delete(r.ledger.Taints, address)
	}
	return verdict.Adopt, nil
}

// reviewedPlan saves a plan, and returns it if it may be applied.
func (r *run) reviewedPlan(ctx context.Context, req Request, adoptable []string, rival *state.Owner, retyped []string, out *Outcome) (plan *savedPlan, err error) {
	defer timeIn(&out.Timing.Plan)()
	if len(adoptable) > 0 {
		a := adoption{planner: r.planner, state: r.state, ledger: r.ledger, output: r.output, retryMax: r.task.Retry.Max}
		plan, err = a.adopt(ctx, adoptable, req.planOptions(), out)
	} else {
		plan, err = r.planner.saveFor(ctx, req.planOptions(), out)
	}
	if err == nil && r.seeker().Seeks() {
		plan, err = r.importer(r.seeker()).extend(ctx, plan)
	}
	if err != nil {
		return nil, err
	}
	refusal := r.spareRival(rival, &plan.Plan, req)
	if refusal == nil && req.Review != nil {
		judged := plan.forGuards(r.task)
		judged.Versions = out.Versions
		refusal = req.Review(judged)
	}
	if held := holdIfUnchosen(r.subject, r.task, plan, r.substitutes, retyped, r.ledger.Inherited); held != nil && !req.Destroy && !req.approves(&plan.Plan) {
		refusal = withOtherReason(held, refusal)
	}
	if refusal == nil {
		return plan, nil
	}
	if err := r.planner.describe(ctx, plan); err != nil {
		return nil, err
	}
	out.Plan = &plan.Plan
	return nil, refusal
}
