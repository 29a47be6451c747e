package workdir

import (
	"errors"
	"io/fs"
	"os"
	"time"

	"github.com/lockstep-sync/lockstep/driver/internal/backend"
	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
)

// CopyFile is a private copy of the state as it was last seen. It also stands
// in the way when the backend's settings are changed to point at nothing.
func (d Dir) CopyFile() string { return d.Path(copyFile) }

// WriteCopy replaces CopyFile, and adds to the history. It syncs: once the backend is lost, there is no other.
func (d Dir) WriteCopy(s statefile.State) error {
	if !files.Exists(d.Path(historyDir)) { // the first release kept only the copy
		if err := d.Keep(ReadState(d.CopyFile())); err != nil {
			return err
		}
	}
	return errors.Join(files.WriteSynced(d.CopyFile(), s.ForDisk()), d.Keep(s))
}

// ErroredFile is where Terraform leaves a state that the backend did not take.
func (d Dir) ErroredFile() string { return d.Path(erroredFile) }

// LocalStateFile is where the local backend keeps the task's state.
func (d Dir) LocalStateFile() string {
	return backend.NewLocal(backend.Options{Settings: d.backend, Workspace: d.task.Name, Dir: d.Path()}).File
}

// SecureErrored makes ErroredFile private, and reports whether there is one.
func (d Dir) SecureErrored() bool {
	return !errors.Is(os.Chmod(d.ErroredFile(), 0o600), fs.ErrNotExist)
}

// ReadState reads a state file. A missing or damaged one reads as no state.
func ReadState(path string) statefile.State {
	stored, _ := os.ReadFile(path)
	s, _ := statefile.Parse(stored)
	return s
}

// Archive is a kind of state that is kept in the private folder, for a person to look at.
type Archive string

// The kinds of Archive.
const (
	Lost     Archive = "lost"     // the copy of a state that the operator gave up
	Replaced Archive = "replaced" // the backend's, before the operator's choice overwrote it
	Errored  Archive = "errored"  // an errored.tfstate that has been settled
)

// ArchiveFile returns a new name for a state of some kind.
func (d Dir) ArchiveFile(kind Archive) string {
	return d.Path(privateDir, string(kind)+"."+time.Now().UTC().Format("20060102T150405.000")+".tfstate")
}

// PruneArchive keeps the latest of the Errored states, which come with every outage.
func (d Dir) PruneArchive() error {
	const kept = 10
	names, err := fs.Glob(os.DirFS(d.Path(privateDir)), string(Errored)+".*.tfstate")
	for _, name := range names[:max(len(names)-kept, 0)] {
		err = errors.Join(err, os.Remove(d.Path(privateDir, name)))
	}
	return err
}
