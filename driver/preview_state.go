package driver

import (
	"context"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// This file finds the state that a run would go on from, which is not always the backend's. It writes nothing.

// chooseState sets the state to plan against. It returns any state_conflict in which a run would end. dir is the task's own folder.
func (p *Preview) chooseState(ctx context.Context, spec workspace.Spec, o workspace.OpenOptions, dir workdir.Dir, records state.Ledger) (conflict *failure.Error, err error) {
	switch {
	case p.alone:
		return nil, nil
	case o.Choice == state.Restore:
		return nil, p.readRestored(ctx, dir)
	}
	owner, saved := p.task, workdir.ReadState(dir.CopyFile()) // before the state, so that a run in between does not look like a loss
	if err := p.readState(ctx, spec, records); err != nil || o.Choice == state.Fresh {
		return nil, err
	}
	if len(p.current.Objects) == 0 && records.LastSeen == nil && owner.RenamedFrom != "" { // so any loss is of the state that it is to take over
		owner = p.driver.cfg.BeforeRename(p.task)
		if dir, records, err = p.records(ctx, owner); err != nil {
			return nil, err
		}
		saved = workdir.ReadState(dir.CopyFile())
	}

	s, err := p.track(ctx, owner, dir, records, saved)
	if err != nil {
		return nil, err
	}
	verdict, pushed, err := p.foreseeSettlement(ctx, s, saved)
	switch {
	case err != nil:
		return nil, err
	case verdict.Conflict != nil:
		return failure.From(s.held(verdict.Conflict), failure.StateConflict), nil
	case !verdict.Push:
		return nil, nil
	}
	p.output.note(hclog.Warn, "the backend lacks the latest state, so the plan is made against %s, which a run would write there", pushed)
	if p.current, err = s.readFile(ctx, pushed); err != nil || owner.Name == p.task.Name {
		return nil, err
	}
	if p.current, err = p.current.WithModule(owner.Name, p.task.Name); err == nil {
		p.current, err = s.cipher.Complete(ctx, p.current)
	}
	return nil, err
}

// track gathers what a run would know of the state that has been read. saved is the folder's copy.
func (p *Preview) track(ctx context.Context, owner config.Task, dir workdir.Dir, records state.Ledger, saved statefile.State) (*trackedState, error) {
	d := p.driver
	s := &trackedState{
		subject: d.subject(owner), dir: dir, cipher: p.scratch.Cipher(p.planner.terraform), ledger: &ledger{Ledger: records}, current: p.current,
		ledgerElsewhere: func(ctx context.Context) (*state.Ledger, error) { return d.ledgerElsewhere(ctx, owner) },
	}
	if saved.Exists() {
		s.copied = recovery.VersionOf(saved)
	}
	if saved.Exists() && saved.Lineage != p.current.Lineage {
		if destroyed, _ := d.copies.Shared.WasDestroyed(ctx, owner.Name, *s.copied); destroyed { // if that can't be read, the copy counts
			s.copied = nil
		}
	}
	return s, s.lookElsewhere(ctx)
}

// foreseeSettlement returns what a run with no operator would do about the state, and with which file.
func (p *Preview) foreseeSettlement(ctx context.Context, s *trackedState, saved statefile.State) (_ recovery.Settlement, path string, err error) {
	if path = s.dir.ErroredFile(); files.Exists(path) {
		errored := recovery.Errored{Path: path}
		if errored.Final, err = s.readFile(ctx, path); err == nil {
			errored.Base, err = s.cipher.Complete(ctx, saved)
		}
		if verdict := recovery.SettleErrored(s.subject, s.facts(), errored, ""); err != nil || verdict.Push || verdict.Conflict != nil {
			return verdict, path, err
		}
	}

	verdict := recovery.SettleLost(s.subject, s.facts(), "")
	if verdict.Conflict == nil {
		return verdict, "", nil
	}
	seen, err := p.driver.beginSighting(ctx, s.subject.Name, s.dir)
	seen.States, seen.InRun = s.facts(), s.ledger.Journal != nil
	if err == nil && seen.CanWriteBack() && !seen.note.OtherHosts {
		verdict = recovery.Settlement{Push: true}
	}
	return verdict, s.dir.CopyFile(), err
}
