package driver

import (
	"context"
	"errors"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// completeRename takes over the state of the task that this one is renamed from, under both locks.
//
// It copies the state, deletes the old one, and only then notes that it is done. Until then
// nothing is applied, so after a kill the two states are still alike, or the old one is gone.
func (l *Locked) completeRename(ctx context.Context, req Request, out *Outcome) error {
	r, from := l.run, l.run.task.RenamedFrom
	if from == "" {
		return nil
	}
	if err := r.ledger.load(ctx); err != nil || r.ledger.RenamedFrom == from {
		return err
	}
	former, err := l.Lock(ctx, l.cfg.Former(r.task), l.options)
	if err != nil {
		return err
	}
	defer former.Unlock()
	if err := former.recoverForRename(ctx, req, out); err != nil {
		return err
	}
	if err := r.takeOver(ctx, former.run, req); err != nil {
		return err
	}
	if err := former.retire(ctx); err != nil {
		return err
	}
	r.ledger.RenamedFrom = from
	return r.ledger.save(ctx)
}

// recoverForRename brings into the state whatever a killed run under the old name has left.
func (l *Locked) recoverForRename(ctx context.Context, req Request, out *Outcome) error {
	name, recovered := req.Task.Name, req.Recovered
	req.Task, req.Known, req.Upgrade = l.run.task, nil, nil
	req.Recovered = func(dead state.Run) error {
		dead.Task = name
		return recovered(dead)
	}
	l.useProviders(req.Providers, false)
	defer func() { l.run.hosting = nil }() // there will be no next run
	return l.whileLocked(ctx, req.Output, func(ctx context.Context) error {
		return l.run.whenReady(ctx, req, out, func() error { return nil })
	})
}

func (r *run) takeOver(ctx context.Context, former *run, req Request) error {
	was, old := former.state.current, former.ledger.Ledger
	if len(was.Objects) == 0 {
		if r.ledger.Mark == nil {
			r.output.note(hclog.Warn, "the task is renamed from %q, which has no resources to take over", former.task.Name)
		}
		return nil
	}
	renamed, err := was.WithModule(former.task.Name, r.task.Name)
	if err != nil {
		return err
	}
	r.ledger.Providers, r.ledger.Modules, r.ledger.TextVariables = old.Providers, old.Modules, old.TextVariables
	err = r.initForExec(ctx, Command{Providers: req.Providers, Dependencies: req.Dependencies, Snapshot: func() (snapshot.Snapshot, error) { return req.Snapshot, nil }})
	if err == nil {
		err = r.state.read(ctx)
	}
	if err != nil {
		return err
	}
	if present := r.state.current; r.state.damage != nil || len(present.Objects) > 0 && !present.SameObjects(renamed) {
		return failure.New(failure.ModuleInvalid, "the task is renamed from %q, and both have a state with resources", former.task.Name).
			Advise("Nothing was changed. Take renamed_from out, or give the task a name that `lockstep state list` does not show.")
	}
	if renamed, err = r.state.cipher.Complete(ctx, renamed); err != nil {
		return err
	}
	if err := r.state.replace(ctx, renamed, max(was.Serial, r.state.current.Serial)+1); err != nil {
		return err
	}
	move := func(address string) string { return statefile.InModule(address, former.task.Name, r.task.Name) }
	r.ledger.Taints, r.ledger.Orphans = withKeys(old.Taints, move), withKeys(old.Orphans, move)
	// A module may use the task's name, so its first plan is as little to be trusted as after a swap.
	r.ledger.Inherited, r.ledger.Stale = true, true
	r.output.note(hclog.Info, "taking over the %d resources of task %q", len(was.Objects), former.task.Name)
	return r.ledger.save(ctx)
}

func withKeys[V any](entries map[string]V, key func(string) string) map[string]V {
	moved := make(map[string]V, len(entries))
	for old, value := range entries {
		moved[key(old)] = value
	}
	return moved
}

// retire deletes a state that has been taken over. Its records go first, or a kill would leave it looking lost.
func (l *Locked) retire(ctx context.Context) error {
	r := l.run
	return l.whileLocked(ctx, nil, func(ctx context.Context) error {
		if err := errors.Join(r.ledger.store.Delete(ctx), files.Remove(r.dir.CopyFile())); err != nil {
			return err
		}
		if !r.backend.Direct() && len(r.state.current.Objects) > 0 { // Terraform deletes only an empty one
			if err := r.terraform.PushState(ctx, statefile.Empty("{}")); err != nil {
				return err
			}
		}
		r.state.current = statefile.State{}
		return r.remove(ctx)
	})
}

// formerState is what a task's state will be, once it has been renamed.
func (d *Driver) formerState(ctx context.Context, in workdir.Input, cipher workdir.Cipher) (statefile.State, error) {
	was, err := d.readState(ctx, d.cfg.Former(in.Task), in.Providers)
	if err != nil || !was.Exists() {
		return was, err
	}
	renamed, err := was.WithModule(in.Task.RenamedFrom, in.Task.Name)
	if err != nil {
		return renamed, err
	}
	return cipher.Complete(ctx, renamed)
}
