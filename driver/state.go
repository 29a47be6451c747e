package driver

import (
	"context"
	"os"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/driver/internal/backend"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// trackedState is the task's Terraform state as it was last read. It keeps the
// two records by which a loss is noticed in step with that: the mark in the
// ledger, and the private copy in the folder.
type trackedState struct {
	subject   recovery.Task
	backend   backend.Backend
	dir       workdir.Dir
	terraform *engine.Terraform
	ledger    *ledger
	output    *output

	current statefile.State
	copied  *state.Mark // of the private copy; nil if there is none
}

func (s *trackedState) facts() recovery.States {
	return recovery.States{Backend: s.current, Mark: s.ledger.Mark, Copy: s.copied, CopyPath: s.dir.CopyFile()}
}

// load reads the state. It refuses to go on if that is lost, unless an operator's
// choice or an errored.tfstate may yet settle the matter.
func (s *trackedState) load(ctx context.Context, choice state.Choice) (err error) {
	if s.current, err = s.backend.Read(ctx); err != nil {
		return err
	}
	s.copied = nil
	if saved := workdir.ReadState(s.dir.CopyFile()); saved.Exists() {
		s.copied = recovery.MarkOf(saved)
	}
	if lost := recovery.LostState(s.subject, s.facts()); lost != nil && choice == "" && !s.dir.SecureErrored() {
		return lost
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

// settle makes the backend's state the one to go on from, or returns state_conflict.
func (s *trackedState) settle(ctx context.Context, choice state.Choice) (err error) {
	if s.dir.SecureErrored() {
		err = s.settleErrored(ctx, choice)
	} else {
		err = s.carryOut(ctx, recovery.SettleLost(s.subject, s.facts(), choice), s.dir.CopyFile(), workdir.Lost)
	}
	if err != nil {
		return err
	}
	if err := s.remember(ctx); err != nil || choice == "" {
		return err
	}
	return s.ledger.save(ctx) // or the old mark would raise the same question again
}

func (s *trackedState) settleErrored(ctx context.Context, choice state.Choice) error {
	path := s.dir.ErroredFile()
	errored := recovery.Errored{Path: path, Final: workdir.ReadState(path), Base: workdir.ReadState(s.dir.CopyFile())}
	if err := s.carryOut(ctx, recovery.SettleErrored(s.subject, s.facts(), errored, choice), path, workdir.Errored); err != nil {
		return err
	}
	return s.dir.PruneArchive()
}

// carryOut acts on the verdict about the state file at path.
func (s *trackedState) carryOut(ctx context.Context, verdict recovery.Settlement, path string, kind workdir.Archive) error {
	if verdict.Conflict != nil {
		return verdict.Conflict
	}
	if verdict.Warning != "" {
		s.output.note(hclog.Warn, "%s", verdict.Warning)
	}
	if verdict.KeepBackend {
		if err := files.WriteSynced(s.dir.ArchiveFile(workdir.Replaced), s.current.Raw); err != nil {
			return err
		}
	}
	if verdict.Push {
		if err := s.push(ctx, path); err != nil {
			return err
		}
	}
	if verdict.Note != "" {
		s.output.note(hclog.Info, "%s", verdict.Note)
	}
	if !verdict.Archive || !files.Exists(path) {
		return nil
	}
	if path == s.dir.CopyFile() {
		s.copied = nil
	}
	archived := s.dir.ArchiveFile(kind)
	s.output.note(hclog.Info, "keeping %s as %s", path, archived)
	return os.Rename(path, archived)
}

// push writes a state file to the backend, and checks that it arrived.
func (s *trackedState) push(ctx context.Context, path string) (err error) {
	if err := s.terraform.PushState(ctx, path); err != nil {
		return err
	}
	if s.current, err = s.backend.Read(ctx); err != nil {
		return err
	}
	if !s.current.SameObjects(workdir.ReadState(path)) {
		return failure.New(failure.BackendUnreachable, "the backend does not hold what was pushed from %s", path)
	}
	return nil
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
		s.output.log.Warn("the private copy of the state could not be written", "error", err)
	}
	return nil
}

// remember updates the mark and the private copy.
func (s *trackedState) remember(ctx context.Context) error {
	if s.current.Encrypted {
		// The copy stays encrypted, but taints and recovery need the objects.
		if raw, err := s.terraform.PullState(ctx); err == nil {
			if plain, err := statefile.Parse(raw); err == nil {
				s.current.Objects = plain.Objects
			}
		}
	}
	s.ledger.Mark = recovery.MarkOf(s.current)
	if !s.current.Exists() {
		return nil
	}
	if err := s.dir.WriteCopy(s.current); err != nil {
		return err
	}
	s.copied = recovery.MarkOf(s.current)
	return nil
}
