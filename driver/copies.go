package driver

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/backend"
	"github.com/lockstep-sync/lockstep/driver/internal/copies"
	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/state"
)

// This file joins a Driver and its workspaces to package copies, which guards against the loss of a state.

// CopyOptions say what a host knows of the others, and whom it tells.
type CopyOptions = copies.Options

// FollowOptions say which states to follow, and for whom.
type FollowOptions = copies.FollowOptions

// KeepCopies must come before the first run.
func (d *Driver) KeepCopies(o CopyOptions) { d.copies.Options = o }

// FollowStates keeps this host's copies current, tells of each state that is lost, and writes back what Consul loses, until ctx ends.
func (d *Driver) FollowStates(ctx context.Context, o FollowOptions) {
	d.copies.Follow(ctx, o, copies.Host{WriteBack: d.lockAndWriteBack, Subject: d.subject, Redactor: d.redactor, Log: d.log})
}

// ReportRestored tells of the states that have been written back, once none has been for the quiet time.
// It reports whether any are still to be told of.
func (d *Driver) ReportRestored(ctx context.Context, quiet time.Duration) (pending bool) {
	return d.copies.ReportRestored(ctx, quiet)
}

// lockAndWriteBack waits for no lock: a run that has it writes the state back itself.
func (d *Driver) lockAndWriteBack(ctx context.Context, task config.Task, known *state.StateVersion) error {
	task.Lock.Timeout = 0
	return d.withLedger(ctx, task, LockOptions{Operation: "restore", Abort: ctx}, func(ctx context.Context, w *Workspace) error {
		_, err := w.writeBack(ctx, known)
		return err
	})
}

// writeBack gives Consul the copy of a state that it has lost, with its ledger, if there is no doubt about either.
// Otherwise it reports whether a member may yet do that. The ledger must be loaded, and known may be nil.
func (w *Workspace) writeBack(ctx context.Context, known *state.StateVersion) (awaited bool, err error) {
	keeper := w.driver.copies
	if w.dir.Backend().Consul == nil {
		return false, nil
	}
	loss, err := keeper.FindLoss(ctx, w.task.Name, w.dir, w.ledger.Ledger, known)
	if err != nil || loss == nil {
		return false, err
	}
	if !keeper.MayWriteBack(loss) {
		return keeper.AwaitsWriteBack(loss), nil
	}

	if w.ledger.Updated.Before(loss.Note.Ledger.Updated) {
		w.ledger.Ledger = loss.Note.Ledger
	}
	w.ledger.Stale, w.ledger.Restored = true, time.Now()
	if err := errors.Join(w.dir.Keep(loss.Backend), w.ledger.save(ctx)); err != nil {
		return false, err
	}
	options := backend.Options{Settings: w.dir.Backend(), Workspace: w.task.Name, Consul: w.driver.locator.States, Lock: w.lock.lease}
	if err := backend.WriteToConsul(ctx, options, workdir.ReadState(w.dir.CopyFile()).Raw); err != nil {
		return false, err
	}
	w.output.Note(hclog.Debug, "Consul had lost the state, so the copy at serial %d is written back", loss.Copy.Serial)
	return false, keeper.NoteWrittenBack(ctx, loss)
}

// loadLedger loads the ledger. One that was deleted with its state, on purpose, is no sign that Consul has lost data.
func (w *Workspace) loadLedger(ctx context.Context) error {
	if err := w.ledger.load(ctx); err != nil || !w.ledger.store.WentBack() {
		return err
	}
	if kept, err := w.driver.copies.VersionOfCopy(ctx, w.task.Name, w.dir, statefile.State{}); err != nil || kept != nil {
		return err
	}
	return w.ledger.load(ctx) // this host's copy of it may have gone with that of the state
}

// loadState reads the state. It neither asks about nor restores the copy of a state that was destroyed on purpose.
func (w *Workspace) loadState(ctx context.Context, o workspace.OpenOptions) error {
	loaded := w.state.load(ctx, o)
	if w.state.copied == nil || recovery.LostState(w.subject, w.state.facts()) == nil {
		return loaded
	}
	if kept, err := w.driver.copies.VersionOfCopy(ctx, w.task.Name, w.dir, w.state.current); err != nil || kept != nil {
		return cmp.Or(err, loaded)
	}
	if last := w.ledger.LastSeen; last != nil && last.Lineage == w.state.copied.Lineage { // it may have gone with the copy
		if err := w.ledger.load(ctx); err != nil {
			return err
		}
	}
	w.state.conflict = "" // so that it is judged afresh
	return w.state.load(ctx, o)
}

// noteCopy is for the end of a run, whose lock is still held. It may have to read the whole state.
func (w *Workspace) noteCopy() {
	seen, copied := w.state.seen, w.state.copied
	if w.dir.Backend().Consul == nil || seen == nil || copied == nil || !files.Exists(w.dir.CopyFile()) || w.lock.err() != nil {
		return
	}
	ctx, cancel := context.WithTimeout(w.lock.alive, concludeLimit)
	defer cancel()
	switch err := w.driver.copies.NoteRun(ctx, w.task.Name, w.dir, w.ledger.store, *copied); {
	case err == nil:
	case w.driver.copies.IsJob:
		w.output.Log.Warn("the copy of the state could not be noted, so if Consul loses its data the next run may ask what to do", "error", err)
	default:
		w.output.Log.Debug("the copy of the state could not be noted, and will be between runs", "error", err)
	}
}

// deleteState deletes the state in a way that no host takes for a loss.
func (w *Workspace) deleteState(ctx context.Context) error {
	if err := w.driver.copies.NoteDestruction(ctx, w.task.Name, w.dir, w.state.seen); err != nil {
		return err
	}
	if err := w.backend.DeleteWorkspace(ctx); err != nil {
		return err
	}
	return w.driver.copies.DeleteWitness(ctx, w.task.Name, w.dir)
}
