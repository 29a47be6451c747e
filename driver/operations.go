package driver

import (
	"context"
	"errors"
	"regexp"
	"slices"

	"github.com/lockstep-sync/lockstep/driver/internal/backend"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// This file has what else is done under a task's lock, besides an apply.

// planOnly takes the place of apply in a check for drift.
func (r *run) planOnly(ctx context.Context, req Request) (result *state.Plan, err error) {
	err = r.planning(ctx, func() error {
		plan, _, err := r.planner.save(ctx, req.planOptions())
		if err != nil {
			return err
		}
		result = &plan.Plan
		if !plan.Counts.Any() {
			return nil
		}
		return r.planner.describe(ctx, plan)
	})
	return result, err
}

// planning is around a plan that will not be applied.
func (r *run) planning(ctx context.Context, plan func() error) (err error) {
	// Terraform takes such a backend's lock even to plan, and may die with it.
	if !r.backend.Direct() {
		if err := r.ledger.openJournal(ctx, engine.AtTheEnd, ""); err != nil {
			return err
		}
		defer func() { r.ledger.closeJournal(r.terraform.Killed() || recovery.LeftLock(err)) }()
	}
	defer r.dir.RemovePlans()
	return plan()
}

var upgradeFlag = regexp.MustCompile(`^--?upgrade(=(1|t|T|true|TRUE|True))?$`)

// exec runs a person's command. It recovers nothing: they may be here to do that.
func (r *run) exec(ctx context.Context, c Command) (code int, err error) {
	unread := r.ledger.load(ctx) // a person is not kept out for that
	command := ""
	if len(c.Args) > 0 {
		command = c.Args[0]
	}
	// A person's own init may be just what mends Lockstep's.
	if err := r.initForExec(ctx, c); err != nil && (command != "init" || !r.dir.Rendered()) {
		return 0, err
	}
	upgrades := command == "init" && slices.ContainsFunc(c.Args, upgradeFlag.MatchString)
	if substitutes := r.dir.Substitutes(r.ledger.Modules); len(substitutes) > 0 && !upgrades {
		r.output.log.Warn("the module that the task last ran with can't be had, and this command uses another", "reason", substitutes[0])
	}
	setsUp := command == "init" || command == "workspace"
	if !setsUp {
		r.state.keepAsItIs(ctx)
	}
	code, err = r.terraform.Interactive(ctx, c.Args, c.Stdin, c.Stdout, c.Stderr)
	r.dir.SecureErrored()
	if setsUp {
		_ = r.dir.ForgetInit() // it may have undone Lockstep's own
	} else {
		r.noteResult(context.WithoutCancel(ctx), unread == nil)
	}
	if upgrades && code == 0 && err == nil && unread == nil {
		err = r.acceptUpgrade(ctx)
	}
	return code, err
}

// noteResult keeps the state that a person's command has left.
func (r *run) noteResult(ctx context.Context, hasLedger bool) {
	written := r.state.keepAsItIs(ctx)
	if !hasLedger {
		return
	}
	if err := r.state.follow(ctx, written); err != nil {
		r.output.log.Warn("the private copy of the state could not be brought up to date", "error", err)
	}
}

func (r *run) initForExec(ctx context.Context, c Command) (err error) {
	in := workdir.Input{Task: r.task, Providers: c.Providers, Dependencies: c.Dependencies}
	pins, err := r.dir.DropUnpinned(ctx, pinsOf(r.ledger.Ledger))
	if err != nil {
		return err
	}
	if r.dir.Initialised(in) {
		if done, err := r.dir.RefreshProviders(in); done {
			return err
		}
	}
	if in.Snapshot, err = c.Snapshot(); err != nil {
		return err
	}
	if r.backend.Direct() {
		if err := backend.EnsureWorkspace(ctx, r.backend); err != nil {
			return err
		}
	}
	_, err = r.dir.Prepare(ctx, r.terraform, r.backend, in, pins)
	return err
}

// remove follows an apply that has destroyed everything.
func (r *run) remove(ctx context.Context) error {
	if n := len(r.state.current.Objects); n > 0 {
		return failure.New(failure.ApplyFailed, "the state still holds %d resources, so it is kept", n)
	}
	// If this stops half way, the workspace has to be made and selected again.
	if err := r.dir.ForgetInit(); err != nil {
		return err
	}
	if err := r.backend.DeleteWorkspace(ctx); err != nil {
		return err
	}
	if err := errors.Join(r.answers().Delete(ctx), r.ledger.store.Delete(ctx)); err != nil {
		return err
	}
	return r.dir.Remove()
}
