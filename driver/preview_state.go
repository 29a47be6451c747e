package driver

import (
	"context"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/locator"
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
	if err := p.readState(ctx, spec, records); err != nil {
		return nil, err
	}
	if o.Choice == state.Fresh {
		s, err := p.track(ctx, owner, dir, records, saved)
		p.isInherited = s.facts().IsInherited(o.Choice)
		return nil, err
	}
	if question := askAboutOldName(owner, records, o.Tasks); question != nil {
		return question, nil
	}
	if len(p.current.Objects) == 0 && records.LastSeen == nil && owner.RenamedFrom != "" { // so any loss is of the state that it is to take over
		owner = p.driver.cfg.BeforeRename(p.task)
		own := records
		if dir, records, err = p.dirAndLedger(ctx, owner); err != nil {
			return nil, err
		}
		if question := askAboutFormerName(p.task, own, records, o.Tasks); question != nil {
			return question, nil
		}
		saved = workdir.ReadState(dir.CopyFile())
	}

	s, err := p.track(ctx, owner, dir, records, saved)
	if err != nil {
		return nil, err
	}
	p.isInherited = owner.Name != p.task.Name || s.facts().IsInherited(o.Choice)
	verdict, pushed, err := p.predictSettlement(ctx, s, saved)
	switch {
	case err != nil:
		return nil, err
	case verdict.Conflict != nil:
		return failure.From(s.asHold(verdict.Conflict), failure.StateConflict), nil
	case !verdict.Push:
		return nil, nil
	}
	p.output.Note(hclog.Warn, "the backend lacks the latest state, so the plan is made against %s, which a run would write there", pushed)
	if p.current, err = s.readFile(ctx, pushed); err != nil || owner.Name == p.task.Name {
		return nil, err
	}
	if p.current, err = p.current.WithModule(owner.Name, p.task.Name); err == nil {
		p.current, err = s.cipher.Complete(ctx, p.current)
	}
	return nil, err
}

// dirAndLedger returns a task's folder and ledger.
func (p *Preview) dirAndLedger(ctx context.Context, task config.Task) (dir workdir.Dir, ledger state.Ledger, err error) {
	d := p.driver
	if p.alone {
		return d.locator.ConfiguredDir(task), ledger, nil
	}
	if dir, err = d.locator.Dir(ctx, task); err == nil {
		ledger, err = d.locator.LedgerStore(task, dir, nil).Load(ctx)
	}
	if err == nil && ledger.LastSeen == nil && task.RenamedFrom != "" { // its first run takes these over
		var former state.Ledger
		_, former, err = p.dirAndLedger(ctx, d.cfg.BeforeRename(task))
		ledger.Providers, ledger.Modules, ledger.TextVariables = former.Providers, former.Modules, former.TextVariables
	}
	return dir, ledger, err
}

// readState reads the task's real state, and creates no workspace for it.
func (p *Preview) readState(ctx context.Context, spec workspace.Spec, ledger state.Ledger) (err error) {
	d, tf := p.driver, p.planner.Terraform
	actual := d.locator.Backend(p.task, p.scratch, tf)
	if !actual.Direct() {
		if _, err := p.scratch.Prepare(ctx, tf, actual, spec, p.pins); err != nil {
			return err
		}
	}
	if p.current, err = locator.ReadIfPresent(ctx, actual, p.scratch); err != nil {
		return err
	}
	if ledger.MustTakeOver(p.task.RenamedFrom) {
		switch renamed, err := d.formerState(ctx, spec, p.scratch.Cipher(tf)); {
		case err != nil:
			return err
		case wouldOverwrite(p.current, renamed):
			return bothHaveStates(p.task.RenamedFrom)
		case len(p.current.Objects) == 0:
			p.current = renamed
		}
	}
	if !p.current.Exists() {
		d.locator.WarnOfNearbyState(ctx, p.scratch.Backend().Consul, p.task.Name, p.output)
	}
	return nil
}

// track gathers what a run would know of the state that has been read. saved is the folder's copy.
func (p *Preview) track(ctx context.Context, owner config.Task, dir workdir.Dir, records state.Ledger, saved statefile.State) (*trackedState, error) {
	d := p.driver
	s := &trackedState{
		subject: d.subject(owner.Name), dir: dir, cipher: p.scratch.Cipher(p.planner.Terraform), ledger: &ledger{Ledger: records}, current: p.current,
		locator: d.locator, task: owner,
	}
	if saved.Exists() {
		s.copied = recovery.VersionOf(saved)
	}
	if saved.Exists() && saved.Lineage != p.current.Lineage {
		if destroyed, _ := d.copies.Shared.WasDestroyed(ctx, owner.Name, *s.copied); destroyed { // if that can't be read, the copy counts
			s.copied = nil
		}
	}
	return s, s.checkFormerBackend(ctx)
}

// predictSettlement returns what a run with no operator would do about the state, and with which file.
func (p *Preview) predictSettlement(ctx context.Context, s *trackedState, saved statefile.State) (_ recovery.Settlement, path string, err error) {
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
	writesBack, err := p.driver.copies.WouldWriteBack(ctx, s.subject.Name, s.dir, s.facts())
	if writesBack {
		verdict, p.isLost = recovery.Settlement{Push: true}, true
	}
	return verdict, s.dir.CopyFile(), err
}

// readRestored takes the state that a restore would write to the backend, from the task's own folder.
func (p *Preview) readRestored(ctx context.Context, dir workdir.Dir) (err error) {
	for _, path := range []string{dir.ErroredFile(), dir.CopyFile()} {
		if p.current, err = p.scratch.Cipher(p.planner.Terraform).Complete(ctx, workdir.ReadState(path)); err != nil || p.current.Exists() {
			return err
		}
	}
	return failure.New(failure.StateConflict, "this host has no copy of the state to restore")
}
