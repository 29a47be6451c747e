package driver

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/backend"
	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/internal/lease"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/state/store"
)

// This file keeps a host's copies of the states fit to be written back. follow.go keeps them current
// between runs, and writeback.go gives them to a Consul that has lost its data.
//
// No copy ever passes from host to host. Each reads the backend for itself, and whichever has the
// newest writes it there, so a state goes only where the backend's own protection covers it.

// CopyOptions say what a host knows of the others, and whom it tells.
type CopyOptions struct {
	Shared *store.Store // has the states that were destroyed on purpose
	// Members names the other members that are there now. It is nil outside a cluster.
	Members func() []string
	// Restored is told of the tasks whose states were written back, once for each loss and in one of the hosts.
	Restored func(tasks []string)
}

// copies is what one process knows about its copies.
type copies struct {
	CopyOptions
	tasks   sync.Map      // *copyStatus, by name
	closed  chan struct{} // a workspace has been
	fellows fellows

	mu           sync.Mutex
	restored     map[string]bool // and not reported yet
	first, final time.Time       // of those
}

// copyStatus is about one task's copy.
type copyStatus struct {
	// inUse is shared by the open workspaces. Their runs go by the copy that they began with.
	inUse     sync.RWMutex
	watched   atomic.Bool               // this process has seen the backend have it
	sureSince atomic.Pointer[time.Time] // that the loss is Consul's, and nothing later can be unknown
}

func newCopies(cfg *config.Config, own lease.Scope) *copies {
	return &copies{
		CopyOptions: CopyOptions{Shared: store.New(kv.InConsul(own, cfg.Consul.OwnPath()+"/"), 0), Restored: func([]string) {}},
		closed:      make(chan struct{}, 1), fellows: fellows{file: path.Join(workdir.SharedDir(cfg), "members.json")},
	}
}

// KeepCopies must come before the first run.
func (d *Driver) KeepCopies(o CopyOptions) { d.copies.CopyOptions = o }

func (c *copies) of(task string) *copyStatus {
	status, _ := c.tasks.LoadOrStore(task, &copyStatus{})
	return status.(*copyStatus)
}

// placeOf is a stored format. A Consul at another address may be another, which has never had the state.
func placeOf(settings *config.ConsulBackend, task string) string {
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q", settings.Agent.Address, settings.Datacenter, backend.ConsulKey(settings, task))))
}

// witnesses is the folder for them in the Consul that has the states. Its name and their keys are a stored format.
func (d *Driver) witnesses() string {
	if d.states != d.own { // its token may cover no more than the backend's path
		return d.cfg.Driver.Backend.Consul.Path + ".witnesses/"
	}
	return d.cfg.Consul.OwnPath() + "/witnesses/"
}

func (d *Driver) witnessKey(task string, dir workdir.Dir) store.WitnessKey {
	sum := sha256.Sum256([]byte(backend.ConsulKey(dir.Backend().Consul, task)))
	return store.WitnessKey{Scope: d.states, Key: fmt.Sprintf("%s%s.%.6x", d.witnesses(), task, sum)}
}

// sighting is a state as it was found with no Terraform, and so perhaps encrypted.
type sighting struct {
	recovery.Loss
	task         string
	dir          workdir.Dir
	ledger       state.Ledger
	note         *workdir.CopyNote
	witnessIndex uint64
	moved        *backend.MovedError // set if the state is marked, which its copy then is too
}

// beginSighting reads the witness. That comes before the ledger, and the ledger before the
// state, which is the reverse of how they are written: so a run in between does not look like a loss.
func (d *Driver) beginSighting(ctx context.Context, task string, dir workdir.Dir) (_ *sighting, err error) {
	s, settings := &sighting{task: task, dir: dir}, dir.Backend().Consul
	if settings == nil {
		return s, nil
	}
	s.Witness, s.witnessIndex, err = d.witnessKey(task, dir).Load(ctx)
	if failure.CodeOf(err) == failure.ACLDenied { // then every loss is a question
		return s, nil
	}
	if s.note = dir.Note(placeOf(settings, task)); s.note != nil {
		s.Noted = &s.note.Witness
	}
	return s, err
}

// endSighting reads the state and the copy.
func (d *Driver) endSighting(ctx context.Context, s *sighting, ledger state.Ledger) (err error) {
	s.ledger, s.Ledger, s.InRun, s.CopyPath = ledger, ledger.LastSeen, ledger.Journal != nil, s.dir.CopyFile()
	s.Backend, err = backend.New(backend.Options{Settings: s.dir.Backend(), Workspace: s.task, Dir: s.dir.Path(), Consul: d.states}).Read(ctx)
	s.moved, _ = errors.AsType[*backend.MovedError](err)
	if damage, isDamaged := errors.AsType[*backend.DamagedError](err); isDamaged {
		s.Damage = damage.Error()
	} else if err != nil && s.moved == nil {
		return err
	}
	s.Copy, err = d.copies.versionOfCopy(ctx, s.task, s.dir, s.Backend)
	return err
}

// versionOfCopy returns nil if there is none. It first deletes the copies of a state that was destroyed on purpose.
func (c *copies) versionOfCopy(ctx context.Context, task string, dir workdir.Dir, inBackend statefile.State) (*state.StateVersion, error) {
	if inBackend.Exists() && files.Holds(dir.CopyFile(), inBackend.ForDisk()) { // which saves parsing it
		return recovery.VersionOf(inBackend), nil
	}
	saved := workdir.ReadState(dir.CopyFile())
	if !saved.Exists() {
		return nil, nil
	}
	version := recovery.VersionOf(saved)
	if saved.Lineage == inBackend.Lineage && saved.Serial <= inBackend.Serial {
		return version, nil
	}
	switch destroyed, err := c.Shared.WasDestroyed(ctx, task, *version); {
	case destroyed:
		return nil, dir.DropStates(saved.Lineage)
	case failure.CodeOf(err) == failure.ACLDenied:
		return version, nil
	default:
		return version, err
	}
}

// loadState neither asks about nor restores the copy of a state that was destroyed on purpose.
func (w *Workspace) loadState(ctx context.Context, o workspace.OpenOptions) error {
	loaded := w.state.load(ctx, o)
	if w.state.copied == nil || recovery.LostState(w.subject, w.state.facts()) == nil {
		return loaded
	}
	if kept, err := w.driver.copies.versionOfCopy(ctx, w.task.Name, w.dir, w.state.current); err != nil || kept != nil {
		return cmp.Or(err, loaded)
	}
	if last := w.ledger.LastSeen; last != nil && last.Lineage == w.state.copied.Lineage { // it may have gone with the copy
		if err := w.ledger.load(ctx); err != nil {
			return err
		}
	}
	w.state.conflict = "" // so that it is judged afresh
	return w.state.load(ctx, o)
}

// noteCopy follows the copying of a version that the backend has. It has the witness name that,
// unless a run is under way, and keeps the witness and the ledger beside the copy.
func (d *Driver) noteCopy(ctx context.Context, s *sighting, version state.StateVersion) error {
	self := writerOf(s.dir)
	note := workdir.CopyNote{Place: placeOf(s.dir.Backend().Consul, s.task), Ledger: s.ledger}
	note.OtherHosts = s.note != nil && s.note.OtherHosts || s.Witness != nil && s.Witness.Writer != self
	if s.Witness != nil {
		note.Witness = *s.Witness
	}
	isOutdated := s.Witness == nil || !s.Witness.Matches(version.Lineage, version.Serial) && s.ledger.Journal == nil
	becomesShared := note.OtherHosts && !note.Witness.Shared && d.copies.Members == nil // a cluster's always are
	if isOutdated {
		stamp := time.Now().Round(0)
		if !stamp.After(note.Witness.Stamp) {
			stamp = note.Witness.Stamp.Add(time.Nanosecond)
		}
		note.Witness = state.Witness{Lineage: version.Lineage, Serial: version.Serial, Stamp: stamp, Writer: self, Shared: note.Witness.Shared}
	}
	if isOutdated || becomesShared {
		note.Witness.Shared = note.Witness.Shared || note.OtherHosts || d.copies.Members != nil
		switch err := d.witnessKey(s.task, s.dir).Save(ctx, note.Witness, s.witnessIndex); {
		case failure.CodeOf(err) == failure.ACLDenied:
			return nil
		case err != nil:
			return err
		}
	}
	status := d.copies.of(s.task)
	status.watched.Store(true)
	status.sureSince.Store(nil)
	return s.dir.WriteNote(note)
}

func writerOf(dir workdir.Dir) string {
	return fmt.Sprintf("%.6x", sha256.Sum256([]byte(who()+dir.Path())))
}

// noteCopy is for the end of a run, whose lock is still held.
func (w *Workspace) noteCopy() error {
	seen, copied := w.state.seen, w.state.copied
	if w.dir.Backend().Consul == nil || seen == nil || copied == nil || !files.Exists(w.dir.CopyFile()) || w.lock.err() != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(w.lock.alive, saveLimit)
	defer cancel()
	s, err := w.driver.beginSighting(ctx, w.task.Name, w.dir)
	if err != nil {
		return err
	}
	if s.ledger, err = w.ledger.store.Load(ctx); err != nil {
		return err
	}
	if s.Witness == nil || recovery.WitnessWentBack(s.Witness, s.Noted) { // Consul may have lost the state since it was read
		if err := w.driver.endSighting(ctx, s, s.ledger); err != nil || s.Backend.Lineage != copied.Lineage || s.Backend.Serial != copied.Serial {
			return err
		}
	}
	return w.driver.noteCopy(ctx, s, *copied)
}

// deleteState first notes that this is on purpose, so that no other host takes it for a loss.
func (w *Workspace) deleteState(ctx context.Context) error {
	if last := w.state.seen; last != nil && last.Lineage != "" && !w.hasTheOnlyCopy(ctx) {
		if err := w.driver.copies.Shared.SaveDestruction(ctx, w.task.Name, *last); err != nil && failure.CodeOf(err) != failure.ACLDenied {
			return err
		}
	}
	if err := w.backend.DeleteWorkspace(ctx); err != nil || w.dir.Backend().Consul == nil {
		return err
	}
	if err := w.driver.witnessKey(w.task.Name, w.dir).Delete(ctx); failure.CodeOf(err) != failure.ACLDenied {
		return err
	}
	return nil
}

// hasTheOnlyCopy is false if that is not known.
func (w *Workspace) hasTheOnlyCopy(ctx context.Context) bool {
	if w.dir.Backend().Consul == nil || w.driver.copies.Members != nil {
		return false
	}
	witness, _, _ := w.driver.witnessKey(w.task.Name, w.dir).Load(ctx)
	return witness != nil && !witness.Shared && witness.Writer == writerOf(w.dir)
}
