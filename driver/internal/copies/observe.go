package copies

import (
	"context"
	"errors"
	"time"

	"github.com/lockstep-sync/lockstep/driver/internal/backend"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/state/store"
)

// Observation is one reading of a state, with its witness, its ledger and this host's copy.
// It is made with no Terraform, so the state may be encrypted.
type Observation struct {
	recovery.Loss
	Note *workdir.CopyNote // beside the copy; may be nil

	task         string
	dir          workdir.Dir
	ledger       state.Ledger
	witnessIndex uint64
	moved        *backend.MovedError // set if the state is marked, which its copy then is too
}

// readWitness begins an Observation. The witness is read before the ledger, and the ledger before the
// state, which is the reverse of how they are written: so a run in between does not look like a loss.
func (c *Keeper) readWitness(ctx context.Context, task string, dir workdir.Dir) (_ *Observation, err error) {
	s, settings := &Observation{task: task, dir: dir}, dir.Backend().Consul
	if settings == nil {
		return s, nil
	}
	s.Witness, s.witnessIndex, err = c.witnessKey(task, dir).Load(ctx)
	if failure.CodeOf(err) == failure.ACLDenied { // then every loss is a question
		return s, nil
	}
	if s.Note = dir.Note(backend.ConsulPlace(settings, task)); s.Note != nil {
		s.Noted = &s.Note.Witness
	}
	return s, err
}

// readStateAndCopy completes an Observation, once its ledger has been read.
func (c *Keeper) readStateAndCopy(ctx context.Context, s *Observation, ledger state.Ledger) (err error) {
	s.ledger, s.Ledger, s.InRun, s.CopyPath = ledger, ledger.LastSeen, ledger.Journal != nil, s.dir.CopyFile()
	s.Backend, err = backend.New(backend.Options{Settings: s.dir.Backend(), Workspace: s.task, Dir: s.dir.Path(), Consul: c.locator.States}).Read(ctx)
	s.moved, _ = errors.AsType[*backend.MovedError](err)
	if damage, isDamaged := errors.AsType[*backend.DamagedError](err); isDamaged {
		s.Damage = damage.Error()
	} else if err != nil && s.moved == nil {
		return err
	}
	s.Copy, err = c.VersionOfCopy(ctx, s.task, s.dir, s.Backend)
	return err
}

// noteCopy follows the copying of a version that the backend has. It has the witness name that,
// unless a run is under way, and keeps the witness and the ledger beside the copy.
func (c *Keeper) noteCopy(ctx context.Context, s *Observation, version state.StateVersion) error {
	self := writerOf(s.dir)
	note := workdir.CopyNote{Place: backend.ConsulPlace(s.dir.Backend().Consul, s.task), Ledger: s.ledger}
	note.OtherHosts = s.Note != nil && s.Note.OtherHosts || s.Witness != nil && s.Witness.Writer != self
	if s.Witness != nil {
		note.Witness = *s.Witness
	}
	isOutdated := s.Witness == nil || !s.Witness.Matches(version.Lineage, version.Serial) && s.ledger.Journal == nil
	becomesShared := note.OtherHosts && !note.Witness.Shared && c.Members == nil // a cluster's always are
	if isOutdated {
		stamp := time.Now().Round(0)
		if !stamp.After(note.Witness.Stamp) {
			stamp = note.Witness.Stamp.Add(time.Nanosecond)
		}
		note.Witness = state.Witness{Lineage: version.Lineage, Serial: version.Serial, Stamp: stamp, Writer: self, Shared: note.Witness.Shared}
	}
	if isOutdated || becomesShared {
		note.Witness.Shared = note.Witness.Shared || note.OtherHosts || c.Members != nil
		if err := c.witnessKey(s.task, s.dir).Save(ctx, note.Witness, s.witnessIndex); err != nil {
			return c.warnIfDenied(err)
		}
	}
	status := c.statusOf(s.task)
	status.watched.Store(true)
	status.sureSince.Store(nil)
	return s.dir.WriteNote(note)
}

// warnIfDenied returns any other error than the token's lack of a rule for the witnesses.
func (c *Keeper) warnIfDenied(err error) error {
	if failure.CodeOf(err) != failure.ACLDenied {
		return err
	}
	c.denied.Do(func() {
		c.log.Warn("the token may not keep the states' witnesses, so no state is written back after a loss of Consul's data",
			"advice", "Give the token this rule: "+consul.WriteRule(c.witnesses()))
	})
	return nil
}

// NoteRun is for the end of a run on the Consul backend, whose lock is still held. copied is the version that it has copied.
func (c *Keeper) NoteRun(ctx context.Context, task string, dir workdir.Dir, ledger store.LedgerStore, copied state.StateVersion) error {
	s, err := c.readWitness(ctx, task, dir)
	if err != nil {
		return err
	}
	if s.ledger, err = ledger.Load(ctx); err != nil {
		return err
	}
	if s.Witness == nil || recovery.WitnessWentBack(s.Witness, s.Noted) { // Consul may have lost the state since it was read
		if err := c.readStateAndCopy(ctx, s, s.ledger); err != nil || s.Backend.Lineage != copied.Lineage || s.Backend.Serial != copied.Serial {
			return err
		}
	}
	return c.noteCopy(ctx, s, copied)
}
