package driver

import (
	"cmp"
	"context"
	"errors"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// completeRename takes over the state of the task that this one is renamed from, under both locks.
// If a run under the old name has died, it only returns the facts of that, for a repair.
//
// It copies the state, deletes the old one, and only then notes that it is done. Until then
// nothing is applied, so after a kill the two states are still alike, or the old one is gone.
func (w *Workspace) completeRename(ctx context.Context, spec workspace.Spec, o workspace.OpenOptions, out *workspace.Result) (workspace.Facts, error) {
	from := w.task.RenamedFrom
	if !w.ledger.MustTakeOver(from) {
		return workspace.Facts{}, nil
	}
	facts, opened, err := w.openFormer(ctx, spec, o)
	opened.StateVersion = nil // it is the old name's
	*out = out.Add(opened)
	if err != nil || facts.DeadRun {
		return facts, err
	}
	defer w.closeFormer()
	if err := w.retryPastDeadLock(ctx, func() error { return w.takeOver(ctx, w.former, spec) }); err != nil {
		return facts, err
	}
	w.former.ledger.RenamedTo = cmp.Or(w.former.ledger.RenamedTo, w.task.Name)
	if err := w.former.deleteTakenOver(ctx); err != nil {
		return facts, err
	}
	w.ledger.RenamedFrom = from
	return facts, w.ledger.save(ctx)
}

func (w *Workspace) openFormer(ctx context.Context, spec workspace.Spec, o workspace.OpenOptions) (facts workspace.Facts, out workspace.Result, err error) {
	if w.former == nil {
		if w.former, err = w.driver.Lock(ctx, w.driver.cfg.BeforeRename(w.task), w.options); err != nil {
			return facts, out, err
		}
		w.former.useProviders(spec.Providers)
	}
	former, spec := w.repairTarget(spec)
	o.Known, o.Upgrade = nil, nil
	out, err = former.step(ctx, func(ctx context.Context, out *workspace.Result) (err error) {
		if err := former.loadLedger(ctx); err != nil {
			return err
		}
		if question := askAboutFormerName(w.task, w.ledger.Ledger, former.ledger.Ledger, o.Tasks); question != nil {
			if o.ChoiceFor(question.Subject) != state.Fresh {
				return question
			}
			out.ConflictSettled = true
		}
		facts, err = former.open(ctx, spec, o, out)
		return err
	})
	return facts, out, err
}

func (w *Workspace) closeFormer() {
	if former := w.former; former != nil {
		former.hosting.EndForGood()
		w.former = nil
		former.Close()
	}
}

// takeOver copies the former task's state, with what its ledger says of the objects and the versions.
func (w *Workspace) takeOver(ctx context.Context, former *Workspace, spec workspace.Spec) error {
	was, old := former.state.current, former.ledger.Ledger
	if len(was.Objects) == 0 {
		if w.ledger.LastSeen == nil && w.task.Set == "" { // a set's service may be new
			w.output.Note(hclog.Warn, "the task is renamed from %q, which has no resources to take over", former.task.Name)
		}
		return nil
	}
	renamed, err := was.WithModule(former.task.Name, w.task.Name)
	if err != nil {
		return err
	}
	w.ledger.Providers, w.ledger.Modules, w.ledger.TextVariables = old.Providers, old.Modules, old.TextVariables
	w.ledger.VersionHistory = old.VersionHistory
	err = w.initForCommand(ctx, Command{Providers: spec.Providers, Snapshot: func() (snapshot.Snapshot, error) { return *spec.Data, nil }})
	if err == nil {
		err = w.state.read(ctx)
	}
	if err != nil {
		return err
	}
	if w.state.damage != nil || wouldOverwrite(w.state.current, renamed) {
		return bothHaveStates(former.task.Name)
	}
	if renamed, err = w.state.cipher.Complete(ctx, renamed); err != nil {
		return err
	}
	if err := w.state.replace(ctx, renamed, max(was.Serial, w.state.current.Serial)+1); err != nil {
		return err
	}
	move := func(address string) string { return statefile.InModule(address, former.task.Name, w.task.Name) }
	w.ledger.Taints, w.ledger.Orphans = withKeys(old.Taints, move), withKeys(old.Orphans, move)
	w.ledger.FollowUp, w.ledger.Unread = old.FollowUp.WithAddresses(move), old.Unread
	// A module may use the task's name, so its first plan is as little to be trusted as after a swap.
	w.ledger.Inherited, w.ledger.Stale = true, true
	w.output.Note(hclog.Info, "taking over the %d resources of task %q", len(was.Objects), former.task.Name)
	return errors.Join(w.ledger.save(ctx), w.takeMemoryOf(ctx, former))
}

// wouldOverwrite reports whether a task has objects of its own, and not those that a killed rename has copied.
func wouldOverwrite(own, renamed statefile.State) bool {
	return len(own.Objects) > 0 && len(renamed.Objects) > 0 && !own.SameObjects(renamed)
}

func bothHaveStates(former string) error {
	return failure.New(failure.ModuleInvalid, "the task is renamed from %q, and both have a state with resources", former).
		Advise("Nothing was changed. Take renamed_from out, or give the task a name that `lockstep state list` does not show.")
}

func withKeys[V any](entries map[string]V, key func(string) string) map[string]V {
	moved := make(map[string]V, len(entries))
	for old, value := range entries {
		moved[key(old)] = value
	}
	return moved
}

// deleteTakenOver deletes a state that has been taken over. Its records go first, or a kill would leave it looking lost.
func (w *Workspace) deleteTakenOver(ctx context.Context) error {
	return w.whileLocked(ctx, func(ctx context.Context) error {
		if err := errors.Join(w.ledger.end(ctx), files.Remove(w.dir.CopyFile())); err != nil {
			return err
		}
		if !w.backend.Direct() && len(w.state.current.Objects) > 0 { // Terraform deletes only an empty one
			if err := w.terraform.PushState(ctx, statefile.Empty("{}")); err != nil {
				return err
			}
		}
		w.state.current = statefile.State{}
		return w.remove(ctx)
	})
}

// formerState is what a task's state will be, once it has been renamed.
func (d *Driver) formerState(ctx context.Context, in workspace.Spec, cipher workdir.Cipher) (statefile.State, error) {
	was, err := d.locator.ReadState(ctx, d.cfg.BeforeRename(in.Task), in.Providers)
	if err != nil || !was.Exists() {
		return was, err
	}
	renamed, err := was.WithModule(in.Task.RenamedFrom, in.Task.Name)
	if err != nil {
		return renamed, err
	}
	return cipher.Complete(ctx, renamed)
}
