package driver

import (
	"context"
	"io"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/state"
)

// Request asks for a task's infrastructure to be brought in step with its input.
type Request struct {
	Input
	InputDigest string
	Output      io.Writer // gets what Terraform prints, with secrets masked

	Destroy         bool
	SkipRefresh     bool
	Parallelism     int // 0 for the engine's default
	ExpectedChanges int // a guess, for checkpoint = "auto"

	// Review, if set, judges a saved plan, whose Text is not filled in yet. That
	// plan is applied only if Review returns nil.
	Review func(*state.Plan) error
	// An operator's answers to state_conflict and resource_tainted.
	State          state.Choice
	ReplaceTainted bool

	// Recovered stores the record of a run that died. Applying is told when
	// Terraform is about to change things. Both must be set.
	Recovered func(state.Run) error
	Applying  func()
}

// Outcome is what an apply did, whether or not it succeeded.
type Outcome struct {
	Counts     state.Counts
	Changes    []state.Change
	Adopted    []string
	InDoubt    []state.Doubt
	Checkpoint string
	Plan       *state.Plan   // the one that Review refused
	Engine     time.Duration // spent inside Terraform

	Started    bool // Terraform got as far as changing resources
	FlakyReads bool // it did not, because some reads failed while others worked

	found []string // objects that a failed plan did read
}

// Apply runs Terraform. When ctx ends, Terraform is interrupted and waited for.
// The error is a *failure.Error.
func (l *Locked) Apply(ctx context.Context, r Request) (Outcome, error) {
	var out Outcome
	err := l.under(ctx, r.Output, func(ctx context.Context) error {
		return l.prepared(ctx, r, &out, func() error { return l.apply(ctx, r, &out) })
	})
	out.Engine = l.spent
	return out, err
}

// prepared does work in a folder that is rendered, initialised and recovered.
// If the guess that init could be skipped proves wrong, it starts again.
func (l *Locked) prepared(ctx context.Context, r Request, out *Outcome, work func() error) error {
	for again := false; ; again = true {
		skippedInit, err := l.begin(ctx, r, out)
		if err == nil {
			err = work()
		}
		if again || out.Started || !skippedInit || !mentions(err, wantsInit) {
			return l.explainLock(l.explainModule(err, r.Input))
		}
		l.note(hclog.Info, "the folder needs another init")
		if err := l.forgetInit(); err != nil {
			return err
		}
	}
}

func (l *Locked) begin(ctx context.Context, r Request, out *Outcome) (skippedInit bool, err error) {
	l.setEnv(r.Providers)
	if l.ledger, err = l.ledgers.Load(ctx); err != nil {
		return false, err
	}
	// Init would make a missing state, and hide that it was lost.
	if l.readsDirectly() {
		if err := l.loadState(ctx, r.State); err != nil {
			return false, err
		}
	}
	if skippedInit, err = l.prepare(ctx, r.Input); err != nil {
		return false, err
	}
	if !l.readsDirectly() {
		if err := l.loadState(ctx, r.State); err != nil {
			return skippedInit, err
		}
	}
	if err := l.releaseDeadLock(ctx); err != nil {
		return skippedInit, err
	}
	if err := l.settleState(ctx, r.State); err != nil {
		return skippedInit, err
	}
	return skippedInit, l.recoverRun(ctx, r, out)
}

func (l *Locked) apply(ctx context.Context, r Request, out *Outcome) (err error) {
	out.Checkpoint = l.checkpointMode(ctx, l.task.Checkpoint, r.ExpectedChanges, len(l.current.raw))
	l.env = append(l.env, checkpointEnv(out.Checkpoint))
	adoptable, err := l.judgeTaints(r)
	if err != nil {
		return err
	}
	if err := l.openJournal(ctx, out.Checkpoint); err != nil {
		return err
	}
	defer func() { l.closeJournal(err) }()
	defer os.Remove(l.path(planFile))

	args := slices.Concat([]string{"apply", "-auto-approve"}, l.planArgs(r))
	var plan *savedPlan
	if len(adoptable) > 0 {
		plan, err = l.adopt(ctx, r, adoptable, out)
	} else if r.Review != nil || r.Destroy {
		plan, err = l.plan(ctx, r, out)
	}
	if err != nil {
		return err
	}
	if plan != nil {
		if err := l.review(ctx, r, plan, out); err != nil {
			return err
		}
		if err := l.openJournal(ctx, out.Checkpoint); err != nil {
			return err
		}
		args = slices.Concat([]string{"apply"}, l.commonArgs(r), []string{planFile})
	}

	r.Applying()
	journal, stop := l.keepJournal()
	if plan != nil {
		for address, action := range plan.actions {
			journal.record(address, action, state.StepPlanned, "")
		}
	}
	report, err := l.run(ctx, journal, args...)
	stop()
	return l.conclude(r, journal, report, err, out)
}

func (l *Locked) review(ctx context.Context, r Request, plan *savedPlan, out *Outcome) error {
	if r.Review == nil {
		return nil
	}
	verdict := r.Review(&plan.Plan)
	if verdict == nil {
		return nil
	}
	if err := l.describe(ctx, plan); err != nil {
		return err
	}
	out.Plan = &plan.Plan
	return verdict
}

func (f *folder) commonArgs(r Request) []string {
	args := []string{"-input=false", "-no-color"}
	if f.engine.streamsJSON() {
		args = append(args, "-json")
	}
	if r.Parallelism > 0 {
		args = append(args, "-parallelism="+strconv.Itoa(r.Parallelism))
	}
	return args
}

func (f *folder) planArgs(r Request) []string {
	args := f.commonArgs(r)
	if r.SkipRefresh {
		args = append(args, "-refresh=false")
	}
	if r.Destroy {
		args = append(args, "-destroy")
	}
	return args
}
