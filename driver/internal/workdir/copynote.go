package workdir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/state/store"
)

const noteFile = privateDir + "/last.note"

// CopyNote has what it takes to write CopyFile back to a Consul that has lost it.
type CopyNote struct {
	Place      string        `json:"place"` // a digest of the Consul's address and the state's key
	Witness    state.Witness `json:"witness"`
	Ledger     state.Ledger  `json:"ledger"`
	OtherHosts bool          `json:"other_hosts,omitempty"` // some have written the state too
}

// Note returns the copy's note, if that was made for a state at some place. It is nil if there is none, or it is damaged.
func (d Dir) Note(place string) *CopyNote {
	stored, _ := os.ReadFile(d.Path(noteFile))
	if note, err := kv.Decode[CopyNote](stored); err == nil && note.Place == place {
		return &note
	}
	return nil
}

// WriteNote replaces the Note.
func (d Dir) WriteNote(note CopyNote) error {
	return files.WriteSynced(d.Path(noteFile), kv.Encode(note))
}

// FollowCopy replaces CopyFile with a state that was written elsewhere. That stays out of
// the history, which only a run here could encrypt once the task's states come to be.
func (d Dir) FollowCopy(s statefile.State) error {
	if err := d.Create(); err != nil {
		return err
	}
	return files.WriteSynced(d.CopyFile(), s.ForDisk())
}

// DropStates deletes every kept state of one lineage, and any ledger of it.
func (d Dir) DropStates(lineage string) error {
	err := files.Remove(d.Path(noteFile))
	for _, kept := range d.allStates() {
		if ReadState(kept.File).Lineage == lineage {
			err = errors.Join(err, files.Remove(kept.File))
		}
	}
	ledgers, _ := fs.Glob(os.DirFS(d.Path(privateDir)), filepath.Base(d.LedgerFile("*"))) // the pattern is well formed
	for _, name := range ledgers {
		stored, _ := os.ReadFile(d.Path(privateDir, name))
		ledger, _ := kv.Decode[state.Ledger](stored)
		if ledger.LastSeen != nil && ledger.LastSeen.Lineage == lineage || filepath.Ext(name) == store.ReceiptSuffix {
			err = errors.Join(err, files.Remove(d.Path(privateDir, name)))
		}
	}
	_, _ = os.Remove(d.Path(privateDir)), os.Remove(d.root) // if the task has never run here
	return err
}
