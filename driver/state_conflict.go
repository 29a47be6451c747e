package driver

import (
	"cmp"
	"context"
	"os"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// This file decides whether the backend's state is the one to go on from, and carries out what package recovery or an operator says if it is not.

// load reads the state. It refuses to go on if that is lost, unless an operator's
// choice or an errored.tfstate may yet settle the matter.
func (s *trackedState) load(ctx context.Context, o workspace.OpenOptions) (err error) {
	if err := s.read(ctx); err != nil {
		return err
	}
	s.copied = nil
	if saved := workdir.ReadState(s.dir.CopyFile()); saved.Exists() {
		s.copied = recovery.VersionOf(saved)
	}
	if s.conflict == "" { // or else this run has read it before, and may have settled it
		s.known = o.Known
		if last := s.ledger.LastSeen; s.known != nil && last != nil && last.Replaces == s.known.Lineage {
			s.known = nil // the cluster has not heard of a rollback
		}
		if err := s.checkFormerBackend(ctx); err != nil {
			return err
		}
		if s.facts().IsUnknown() && !s.current.Exists() {
			s.locator.WarnOfNearbyState(ctx, s.dir.Backend().Consul, s.task.Name, s.output)
		}
		errored, _ := os.ReadFile(s.dir.ErroredFile())
		s.conflict = s.facts().Subject(errored)
		s.choice = o.ChoiceFor(s.conflict)
		s.ledger.Inherited = s.ledger.Inherited || s.facts().IsInherited(s.choice)
	}

	hasErrored := s.dir.SecureErrored()
	verdict := recovery.SettleLost(s.subject, s.facts(), s.choice)
	canPush := hasErrored && (s.damage == nil || workdir.ReadState(s.dir.ErroredFile()).Exists())
	if verdict.Conflict != nil && !canPush {
		return s.asHold(verdict.Conflict)
	}
	if err := s.clearDamage(ctx); err != nil {
		return err
	}
	if s.current.Exists() || !s.backend.Direct() { // init has made any other's workspace
		return nil
	}
	if err := s.backend.CreateWorkspace(ctx); err != nil {
		return err
	}
	s.current, err = s.backend.Read(ctx)
	return err
}

// checkFormerBackend has a task that never ran with this backend expect the state that it has left in another.
// It does not if this backend has objects of another lineage.
func (s *trackedState) checkFormerBackend(ctx context.Context) error {
	if s.ledger.LastSeen != nil {
		return nil
	}
	other, err := s.locator.LedgerElsewhere(ctx, s.task)
	if other != nil && (len(s.current.Objects) == 0 || s.current.Lineage == other.LastSeen.Lineage) {
		s.known, s.formerBackend = cmp.Or(s.known, other.LastSeen), cmp.Or(other.Backend, "of an earlier configuration")
	}
	return err
}

// asHold returns a conflict as the reason for a hold, with the subject that an approval must name.
func (s *trackedState) asHold(conflict *failure.Error) error {
	if s.formerBackend != "" && s.known != nil {
		conflict = recovery.ExplainBackendChange(s.subject, conflict, s.formerBackend)
	}
	conflict.Subject = s.conflict
	return conflict
}

// clearDamage moves a damaged state into the archive. Terraform would not write over it.
func (s *trackedState) clearDamage(ctx context.Context) error {
	if s.damage == nil {
		return nil
	}
	archived := s.dir.ArchiveFile(workdir.Replaced)
	s.output.Note(hclog.Warn, "keeping what the backend held as %s", archived)
	if err := files.WriteSynced(archived, s.damage.Stored); err != nil {
		return err
	}
	s.damage = nil
	return s.backend.Discard(ctx)
}

// settle makes the backend's state the one to go on from, or returns
// state_conflict. It reports whether that took the operator's choice.
func (s *trackedState) settle(ctx context.Context) (chosen bool, err error) {
	choice := s.choice
	if s.dir.SecureErrored() {
		if err := s.settleErrored(ctx, choice); err != nil {
			return false, err
		}
	}
	if err := s.applySettlement(ctx, recovery.SettleLost(s.subject, s.facts(), choice), s.dir.CopyFile(), workdir.Lost); err != nil {
		return false, err
	}
	s.choice = ""
	if err := s.remember(ctx); err != nil || choice == "" {
		return false, err
	}
	s.ledger.Stale = true
	return true, s.ledger.save(ctx) // or the old version would raise the same question again
}

func (s *trackedState) settleErrored(ctx context.Context, choice state.Choice) error {
	path := s.dir.ErroredFile()
	final, finalErr := s.readFile(ctx, path)
	base, baseErr := s.readFile(ctx, s.dir.CopyFile())
	if err := cmp.Or(finalErr, baseErr); err != nil {
		return err
	}
	verdict := recovery.SettleErrored(s.subject, s.facts(), recovery.Errored{Path: path, Final: final, Base: base}, choice)
	if err := s.applySettlement(ctx, verdict, path, workdir.Errored); err != nil {
		return err
	}
	if verdict.Push { // it is the newest, whatever serial the backend has given it
		if err := s.remember(ctx); err != nil {
			return err
		}
	}
	return s.dir.PruneArchive()
}

// applySettlement acts on the verdict about the state file at path.
func (s *trackedState) applySettlement(ctx context.Context, verdict recovery.Settlement, path string, kind workdir.Archive) error {
	if verdict.Conflict != nil {
		return s.asHold(verdict.Conflict)
	}
	if verdict.Warning != "" {
		s.output.Note(hclog.Warn, "%s", verdict.Warning)
	}
	if verdict.KeepBackend {
		if err := files.WriteSynced(s.dir.ArchiveFile(workdir.Replaced), s.current.ForDisk()); err != nil {
			return err
		}
	}
	if verdict.Push {
		wanted, err := s.readFile(ctx, path)
		if err != nil {
			return err
		}
		if err := s.push(ctx, wanted, wanted.Raw); err != nil {
			return err
		}
	}
	if verdict.Note != "" {
		s.output.Note(hclog.Info, "%s", verdict.Note)
	}
	if verdict.Archive && files.Exists(path) {
		if err := s.archive(path, kind); err != nil {
			return err
		}
	}
	if verdict.Renumber == 0 {
		return nil
	}
	return s.replace(ctx, s.current, verdict.Renumber)
}

func (s *trackedState) archive(path string, kind workdir.Archive) error {
	if path == s.dir.CopyFile() {
		s.copied = nil
	}
	archived := s.dir.ArchiveFile(kind)
	s.output.Note(hclog.Info, "keeping %s as %s", path, archived)
	return os.Rename(path, archived)
}
