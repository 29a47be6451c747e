package driver

import (
	"cmp"
	"context"
	"errors"
	"os"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/backend"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/locator"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/runoutput"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// trackedState is the task's Terraform state as it was last read. It keeps the
// two records by which a loss is noticed in step with that: the version in the
// ledger, and the private copy in the folder.
type trackedState struct {
	subject   recovery.Task
	backend   backend.Backend
	dir       workdir.Dir
	terraform *engine.Terraform
	cipher    workdir.Cipher
	ledger    *ledger
	output    *runoutput.Writer
	locator   *locator.Locator
	task      config.Task

	current statefile.State
	damage  *backend.DamagedError // why there is none, if the backend has something else
	copied  *state.StateVersion   // of the private copy; nil if there is none
	known   *state.StateVersion   // what a cluster last saw of it; may be nil
	seen    *state.StateVersion   // of the latest state that this run has gone on from, or written

	formerBackend string       // the task's former backend, if its state from there is to be in this one
	conflict      string       // the Subject of any conflict, as the run found it
	choice        state.Choice // the operator's, if it answers that conflict
}

func (s *trackedState) facts() recovery.States {
	facts := recovery.States{Backend: s.current, Known: s.known, Ledger: s.ledger.LastSeen, Copy: s.copied, CopyPath: s.dir.CopyFile(), Host: engine.Who()}
	if s.damage != nil {
		facts.Damage = s.damage.Error()
	}
	return facts
}

// read reads the backend's state. A damaged one is no error, but sets s.damage.
func (s *trackedState) read(ctx context.Context) (err error) {
	s.current, err = s.backend.Read(ctx)
	s.damage, _ = errors.AsType[*backend.DamagedError](err)
	if s.damage != nil {
		return nil //nolint:nilerr // damage has it
	}
	return err
}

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
		if s.known == nil && s.ledger.LastSeen == nil && s.copied == nil {
			s.noteUnknownState(ctx)
		}
		errored, _ := os.ReadFile(s.dir.ErroredFile())
		s.conflict = s.facts().Subject(errored)
		if o.Conflict == "" || o.Conflict == s.conflict {
			s.choice = o.Choice
		}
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

// noteUnknownState is for a state of which Lockstep has no record. Another program wrote it, or it may be at another path.
func (s *trackedState) noteUnknownState(ctx context.Context) {
	s.ledger.Inherited = len(s.current.Objects) > 0
	if !s.current.Exists() {
		s.locator.WarnOfNearbyState(ctx, s.dir.Backend().Consul, s.task.Name, s.output)
	}
}

// readFile reads a state in the folder. A missing or damaged one reads as no state.
func (s *trackedState) readFile(ctx context.Context, path string) (statefile.State, error) {
	return s.cipher.Complete(ctx, workdir.ReadState(path))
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

// push writes the JSON of a state to the backend, and checks that it arrived.
func (s *trackedState) push(ctx context.Context, wanted statefile.State, content []byte) (err error) {
	if err := s.terraform.PushState(ctx, content); err != nil {
		return err
	}
	if s.current, err = s.backend.Read(ctx); err != nil {
		return err
	}
	if !s.current.SameObjects(wanted) {
		return failure.New(failure.BackendUnreachable, "the backend does not hold the state that was just written to it")
	}
	return nil
}

// replace writes another state to the backend, under a new serial, and keeps the present one.
func (s *trackedState) replace(ctx context.Context, wanted statefile.State, serial uint64) error {
	renumbered, err := wanted.WithSerial(serial)
	if err != nil {
		return err
	}
	if err := s.dir.Keep(s.current); err != nil {
		return err
	}
	if err := s.push(ctx, wanted, renumbered); err != nil {
		return err
	}
	return s.remember(ctx)
}

// addToHistory adds the backend's state to the history, and judges nothing. It returns that state, if it can be read.
func (s *trackedState) addToHistory(ctx context.Context) statefile.State {
	present, err := s.backend.Read(ctx)
	if err == nil {
		err = s.dir.Keep(present)
	}
	if err != nil {
		s.output.Log.Warn("the state could not be added to its history", "error", err)
	}
	return present
}

// noteManualWrite takes note of what a person's command has written, if that goes on from the last state seen.
func (s *trackedState) noteManualWrite(ctx context.Context, written statefile.State) error {
	was := s.ledger.LastSeen
	s.current = written
	if was == nil || s.current.Lineage != was.Lineage || s.current.Serial <= was.Serial || s.dir.SecureErrored() {
		return nil
	}
	if err := s.remember(ctx); err != nil {
		return err
	}
	s.ledger.Stale, s.ledger.LastSeen.Replaces = true, was.Replaces
	return s.ledger.save(ctx)
}

// setTainted taints or untaints objects, unless they are so already.
func (s *trackedState) setTainted(ctx context.Context, addresses []string, tainted bool) error {
	for _, address := range addresses {
		if s.current.Objects[address].Tainted == tainted {
			continue
		}
		if err := s.terraform.SetTainted(ctx, address, tainted); err != nil {
			return err
		}
	}
	return s.reread(ctx)
}

// reread takes note of the state after Terraform has written it.
func (s *trackedState) reread(ctx context.Context) error {
	written, err := s.backend.Read(ctx)
	if err != nil {
		return err
	}
	s.current = written
	if recovery.LostState(s.subject, s.facts()) != nil {
		return nil //nolint:nilerr // the next run says so; the copy must not be overwritten
	}
	if err := s.remember(ctx); err != nil {
		s.output.Log.Warn("the private copy of the state could not be written", "error", err)
	}
	return nil
}

// remember updates the version in the ledger, and the private copy.
func (s *trackedState) remember(ctx context.Context) error {
	s.seen = recovery.VersionOf(s.current)
	s.seen.Host = engine.Who()
	s.ledger.LastSeen, s.known = s.seen, nil
	s.signLedger()
	if !s.current.Exists() {
		return nil
	}
	if err := s.dir.WriteCopy(s.current); err != nil {
		return err
	}
	s.copied = recovery.VersionOf(s.current)
	if s.current.Envelope == nil {
		return nil
	}
	return s.cipher.SealKept(ctx)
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

// signLedger notes in the ledger which backend, server and services it is for.
func (s *trackedState) signLedger() {
	settings := s.dir.Backend()
	s.ledger.Backend, s.ledger.Services, s.ledger.Server = backend.Describe(settings), s.task.ServiceNames(), ""
	if settings.Kind().HasServers() {
		s.ledger.Server = locator.ServerSignature(settings)
	}
}
