package driver

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/hosting"
	"github.com/lockstep-sync/lockstep/driver/internal/planfile"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

// This file looks on the device for the objects that a dead run was creating, where no answer tells of them.

// adoptInDoubt imports the objects that the dead run was creating, if they can be
// found. That one is absent is believed only once its API has had time to show it.
func (w *Workspace) adoptInDoubt(ctx context.Context, dead *deadRun, out *workspace.Result) error {
	if !w.terraform.Engine.Binary.AtLeast(importsSince) {
		return nil
	}
	aside, err := recovery.HideDeposed(w.state.current, recovery.InFlight(dead.Journal.Entries, w.state.current))
	if err == nil {
		err = w.writeRepaired(ctx, aside)
	}
	if err != nil {
		return err
	}
	before, shown := w.state.current, dead.Journal.Updated.Add(hosting.MaxLag)
	early := time.Now().Before(shown)
	err = w.searchInFlight(ctx, dead, out)
	isWorthWaitingFor := func(i recovery.Import) bool { return i.Absent && i.Sure || i.Lagging }
	if err == nil && early && (slices.ContainsFunc(dead.missed, isWorthWaitingFor) || len(w.witnesses(dead)) > 0) {
		wait.Sleep(ctx, min(time.Until(shown), hosting.MaxLag)) // another host's clock may be ahead
		earlier := dead.missed
		err = w.searchInFlight(ctx, dead, out)
		dead.missed = recovery.CarryOverSure(earlier, dead.missed)
	}
	if err == nil {
		err = w.askWitnesses(ctx, dead, out)
	}
	dead.Journal.Entries = recovery.AfterSearch(w.subject, dead.Journal.Entries, dead.missed, before, w.state.current, dead.Provisioned)
	back, unread := recovery.UnhideDeposed(w.state.current)
	if unread != nil {
		return unread
	}
	return cmp.Or(err, w.writeRepaired(ctx, back))
}

// searchInFlight imports those that it finds just as they were planned, and notes the others in dead.missed.
func (w *Workspace) searchInFlight(ctx context.Context, dead *deadRun, out *workspace.Result) error {
	dead.missed = nil
	inFlight := recovery.InFlight(dead.Journal.Entries, w.state.current)
	if len(inFlight) == 0 {
		return nil
	}
	defer w.dir.RemovePlans()
	var im *importer
	var plan *planfile.Plan
	err := w.planForRepair(ctx, dead, out, func() (err error) {
		im = w.importer(recovery.ImportFinder{Rules: w.task.Adopt, InFlight: inFlight, State: w.state.current, Changed: w.renderedDigest() != dead.Journal.Rendered})
		plan, err = im.planAlone(ctx)
		return err
	})
	if err != nil {
		return err
	}
	if plan != nil {
		_, result := w.terraform.Apply(ctx, plan.ApplyOptions())
		if err := w.state.reread(ctx); err != nil {
			return err
		}
		w.noteAdopted(plan, nil, out)
		if result != nil {
			return result
		}
	}
	dead.missed = recovery.ConfirmByName(im.found, im.missed, w.state.current)
	return nil
}

func (w *Workspace) witnesses(dead *deadRun) []recovery.Import {
	return recovery.Witnesses(dead.missed, dead.Journal.Entries, w.state.current)
}

// askWitnesses finds out whether the objects that were missed would have been found, if they existed.
func (w *Workspace) askWitnesses(ctx context.Context, dead *deadRun, out *workspace.Result) error {
	witnesses := w.witnesses(dead)
	if len(witnesses) == 0 {
		return nil
	}
	defer w.dir.RemovePlans()
	return w.planForRepair(ctx, dead, out, func() error {
		im := w.importer(recovery.ImportFinder{InFlight: recovery.InFlight(dead.Journal.Entries, w.state.current), State: w.state.current})
		im.alone = true
		err := im.try(ctx, witnesses, engine.PlanOptions{SkipRefresh: true})
		dead.missed = recovery.Vouch(im.found, dead.missed)
		return err
	})
}

// planForRepair has plan work on the dead run's input, or else on today's, since the module may no longer take that.
// It returns an error if that is worth waiting for. Otherwise the recovery goes on without.
func (w *Workspace) planForRepair(ctx context.Context, dead *deadRun, out *workspace.Result, plan func() error) (err error) {
	for _, spec := range []workspace.Spec{dead.ownSpec, dead.ownSpec, dead.currentSpec} { // twice, since an outage may end just after the first
		w.hosting.End()
		if err := w.render(ctx, spec, out); err != nil {
			return err
		}
		if err = plan(); err == nil || w.mustWait(ctx, err) {
			return err
		}
		// If no run could go on either, as in a long outage of the device, to wait costs nothing.
		w.hosting.End()
		stuck := w.render(ctx, dead.currentSpec, out)
		if stuck == nil {
			_, _, stuck = w.planner.Save(ctx, engine.PlanOptions{})
		}
		if stuck != nil && failure.CodeOf(stuck).Class() != failure.Permanent {
			return err
		}
	}
	w.output.Note(hclog.Warn, "the objects that are in doubt could not be looked for: %v", w.redactor.String(err.Error()))
	return nil
}

// maxRecoveryErrors is how often a recovery waits for an error of some class to pass. The dead run's input may name
// something that is gone for good, and -once makes only three attempts at an error of no known kind.
var maxRecoveryErrors = map[failure.Class]int{failure.Transient: 3, failure.Unknown: 2}

// mustWait reports whether a step of a recovery is to be tried again by the next attempt.
func (w *Workspace) mustWait(ctx context.Context, err error) bool {
	switch {
	case w.willPass(ctx, err):
		return true
	case w.ledger.Journal.RecoveryErrors >= maxRecoveryErrors[failure.CodeOf(err).Class()]:
		return false
	}
	w.ledger.Journal.RecoveryErrors++
	_ = w.ledger.save(ctx) // or else it is tried once more
	return true
}

// willPass is true of an error that says nothing against a step of a recovery, however often it comes.
func (w *Workspace) willPass(ctx context.Context, err error) bool {
	code := failure.CodeOf(err)
	return ctx.Err() != nil || w.hosting.IsDamaged() || errors.As(err, &othersCreatingError{}) ||
		code.IsOutage() || code == failure.BackendUnreachable || code == failure.LockHeld || code == failure.HostError
}
