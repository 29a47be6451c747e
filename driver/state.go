package driver

import (
	"context"
	"errors"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/backend"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/locator"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/runoutput"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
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

// facts returns what recovery judges the state by.
func (s *trackedState) facts() recovery.States {
	facts := recovery.States{Backend: s.current, Known: s.known, Ledger: s.ledger.LastSeen, Copy: s.copied, CopyPath: s.dir.CopyFile(), Host: engine.Who()}
	facts.InRun = s.ledger.Journal != nil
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

// awaitConsul makes a consistent read. Terraform's own is not one, so a server that is starting would answer it from half
// of its log. Terraform would then go on from an old state, or find none and write an empty one over the real one.
func (s *trackedState) awaitConsul(ctx context.Context) error {
	_, err := s.backend.HasWorkspace(ctx)
	if err != nil && ctx.Err() != nil {
		return failure.From(context.Cause(ctx), failure.Interrupted)
	}
	return err
}

// readFile reads a state in the folder. A missing or damaged one reads as no state.
func (s *trackedState) readFile(ctx context.Context, path string) (statefile.State, error) {
	return s.cipher.Complete(ctx, workdir.ReadState(path))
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
	if lost := recovery.LostState(s.subject, s.facts()); lost != nil { // the copy must not be overwritten
		if journal := s.ledger.Journal; journal != nil {
			journal.Reported = true // which keeps it open, so that the next attempt asks what to do
		}
		return failure.New(failure.Interrupted, "the state was lost while Terraform ran").With("%s", lost.Message)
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

// signLedger notes in the ledger which backend, server and services it is for.
func (s *trackedState) signLedger() {
	settings := s.dir.Backend()
	s.ledger.Backend, s.ledger.Services, s.ledger.Server = backend.Describe(settings), s.task.ServiceNames(), ""
	if settings.Kind().HasServers() {
		s.ledger.Server = locator.ServerSignature(settings)
	}
}
