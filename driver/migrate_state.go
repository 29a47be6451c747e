package driver

import (
	"cmp"
	"context"
	"errors"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/backend"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/locator"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/templates"
)

// movingState is one end of a move. Its Terraform works in a scratch folder with no module, so a state needs no task to be moved.
type movingState struct {
	*Workspace
	scratch workdir.Dir
	stored  statefile.State // with any mark
}

func (s *movingState) open(ctx context.Context, providers []config.Provider) error {
	scratch, remove, err := s.dir.BareScratch()
	if err != nil {
		return err
	}
	s.scratch, s.cleanup = scratch, append(s.cleanup, remove)
	s.terraform.Dir, s.terraform.Env = scratch.Path(), s.driver.locator.Environment(scratch, providers)
	if err := files.Write(scratch.Path("main.tf"), templates.Backend(backend.FromAnyFolder(s.dir.Backend(), s.dir.Path()))); err != nil {
		return err
	}
	if err := s.ledger.load(ctx); err != nil {
		return err
	}
	if err := s.terraform.Init(ctx, engine.InitOptions{BackendConfig: s.backend.InitSettings()}); err != nil {
		return err
	}
	if err := s.retryPastDeadLock(ctx, func() error { return s.read(ctx) }); err != nil {
		return err
	}
	return s.releaseDeadLock(ctx)
}

func (s *movingState) read(ctx context.Context) (err error) {
	s.stored, err = locator.ReadIfPresent(ctx, s.backend, s.scratch)
	if _, isMarked := errors.AsType[*backend.MovedError](err); isMarked {
		return nil
	}
	return err
}

// write has push store a state, and checks that the backend has it.
func (s *movingState) write(ctx context.Context, wanted statefile.State, push func(context.Context, []byte) error) error {
	if err := s.scratch.SelectWorkspace(); err != nil {
		return err
	}
	if err := push(ctx, wanted.Raw); err != nil {
		return recovery.ExplainLock(s.subject, s.dir.Backend(), err)
	}
	if err := s.read(ctx); err != nil {
		return err
	}
	if got := s.stored; got.Lineage != wanted.Lineage || got.Serial < wanted.Serial || !got.SameObjects(wanted) || !got.SameOutputs(wanted) {
		return failure.New(failure.BackendUnreachable, "the backend does not hold the state that was just written to it")
	}
	return nil
}

// mark fails if a person's Terraform has written the state since it was read.
func (s *movingState) mark(ctx context.Context, move statefile.Move) error {
	marked, err := s.stored.WithMove(&move, s.stored.Serial+1)
	if err != nil {
		return err
	}
	return s.write(ctx, marked, s.terraform.PushNextState)
}

// takeFrom writes the state last, since a run may go on from it at once. That run recovers any dead one, by its journal and its answers.
func (s *movingState) takeFrom(ctx context.Context, from *movingState) error {
	moved, err := from.stored.WithMove(nil, max(from.stored.Serial, s.stored.Serial)+1)
	if err != nil {
		return err
	}
	s.ledger.Ledger = from.ledger.Ledger
	s.ledger.Inherited = s.ledger.Inherited || s.ledger.LastSeen == nil && len(moved.Objects) > 0
	s.ledger.LastSeen = recovery.VersionOf(moved)
	s.ledger.LastSeen.Serial = from.stored.Serial // until it has arrived
	s.state.signLedger()
	if journal := s.ledger.Journal; journal != nil {
		if err := from.answers().CopyTo(ctx, cmp.Or(journal.Answers, journal.UnboundAnswers), s.answers()); err != nil && !errors.Is(err, statefile.ErrNoKey) {
			return err
		}
	}
	if err := s.takeMemoryOf(ctx, from.Workspace); err != nil {
		return err
	}
	if err := s.ledger.save(ctx); err != nil {
		return err
	}
	if err := s.write(ctx, moved, s.terraform.PushState); err != nil {
		return err
	}
	s.ledger.LastSeen = recovery.VersionOf(s.stored)
	return s.ledger.save(ctx)
}

// takeRenameFrom is for a task with no state. If another has taken that over, the task stays held on the new backend.
func (s *movingState) takeRenameFrom(ctx context.Context, from *movingState) error {
	if from.ledger.RenamedTo == "" || s.ledger.LastSeen != nil {
		return nil
	}
	s.ledger.Ledger = from.ledger.Ledger
	return s.ledger.save(ctx)
}

// dropRecords deletes what Lockstep has kept beside a state that has moved. Two Consul backends that differ only in their address have one ledger.
func (s *movingState) dropRecords(ctx context.Context, to *movingState) error {
	if err := errors.Join(s.ledger.load(ctx), to.ledger.load(ctx)); err != nil {
		return err
	}
	if !s.ledger.Updated.Equal(to.ledger.Updated) {
		if err := s.ledger.store.Delete(ctx); err != nil {
			return err
		}
	}
	return errors.Join(s.forgetMemory(ctx), s.answers().Unshare(ctx))
}
