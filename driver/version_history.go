package driver

import (
	"cmp"
	"context"

	"github.com/google/uuid"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// keptVersions returns the versions that a ledger pins, or nil if it has none.
func keptVersions(ledger state.Ledger) *state.Versions {
	downloads := ledger.Modules.Downloads
	isUnknown := downloads == nil && ledger.Modules.Digest != "" // an earlier release kept only that
	if isUnknown || len(ledger.Providers)+len(downloads) == 0 {
		return nil
	}
	return &state.Versions{Commit: downloads[state.OwnModule].Commit, Providers: ledger.Providers, Downloads: downloads}
}

// KeptVersions reads a task's versions and their history, without its lock.
func (d *Driver) KeptVersions(ctx context.Context, task config.Task) (state.KeptVersions, error) {
	ledger, err := d.locator.ReadLedger(ctx, task)
	return state.KeptVersions{Current: keptVersions(ledger), VersionHistory: ledger.VersionHistory}, err
}

// PassRollout ends the trial of the versions that a rollout has brought. It waits for any run to end.
func (d *Driver) PassRollout(ctx context.Context, task config.Task, rollout string) error {
	isOnTrial := func(h state.VersionHistory) bool { return h.OnTrial() && h.Rollout == rollout }
	if ledger, err := d.locator.ReadLedger(ctx, task); err != nil || !isOnTrial(ledger.VersionHistory) {
		return err
	}
	o := LockOptions{RunID: uuid.NewString(), Operation: "the end of a rollout", Abort: context.WithoutCancel(ctx)}
	return d.withLedger(ctx, task, o, func(ctx context.Context, w *Workspace) error {
		if !isOnTrial(w.ledger.VersionHistory) {
			return nil
		}
		w.ledger.VersionHistory.Rollout = ""
		return w.ledger.save(ctx)
	})
}

// historyAfter returns the ledger's new history of versions, now that the folder's have replaced was.
func (w *Workspace) historyAfter(was *state.Versions) state.VersionHistory {
	now := cmp.Or(keptVersions(w.ledger.Ledger), &state.Versions{})
	if w.upgrading != nil {
		now.Rollout, now.Rollback = w.opened.Versions.Rollout, w.opened.Versions.Rollback
	}
	return w.ledger.VersionHistory.After(was, now, w.upgrading != nil)
}

// markVersionsProven records that an apply has succeeded with the task's versions.
func (w *Workspace) markVersionsProven(ctx context.Context) error {
	if !w.ledger.VersionHistory.Unproven {
		return nil
	}
	w.ledger.VersionHistory.Unproven = false
	return w.ledger.save(ctx)
}

// CheckRollback returns why a folder that was given a rollback's versions has others, or nil.
func CheckRollback(to, found *state.Versions) error {
	differences := to.Differences(found)
	if len(differences) == 0 {
		return nil
	}
	refusal := failure.New(failure.ModuleInvalid, "the task can't return to its previous versions, so it keeps its own").
		Advise("Their source no longer has them, or the task's `module` or a version constraint no longer allows them. Change that back, and run `lockstep reload`.")
	refusal.Evidence = differences
	return refusal
}
