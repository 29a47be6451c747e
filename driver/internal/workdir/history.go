package workdir

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
)

const (
	historyDir = privateDir + "/states"
	keptStates = 10
)

// KeptState is a state in the folder.
type KeptState struct {
	statefile.State
	File string
	Seen time.Time
}

// Keep adds a state to the history, unless it is there, and drops the oldest beyond ten.
func (d Dir) Keep(s statefile.State) error {
	sum := sha256.Sum256(s.ForDisk())
	file := d.Path(historyDir, fmt.Sprintf("%d-%x.tfstate", s.Serial, sum[:4]))
	if !s.Exists() || files.Exists(file) {
		return nil
	}
	if err := errors.Join(os.MkdirAll(d.Path(historyDir), 0o700), files.Write(file, s.ForDisk())); err != nil {
		return err
	}
	var err error
	history := d.statesAt(historyDir + "/*.tfstate")
	for _, old := range history[min(len(history), keptStates):] {
		err = errors.Join(err, os.Remove(old.File))
	}
	return err
}

// KeptStates returns the history, the copy and the archive, newest first. Each
// state is listed once, and a damaged one not at all.
func (d Dir) KeptStates() (kept []KeptState) {
	for _, s := range d.allStates() {
		s.State = ReadState(s.File)
		if s.Exists() && !slices.ContainsFunc(kept, func(other KeptState) bool { return bytes.Equal(other.Raw, s.Raw) }) {
			kept = append(kept, s)
		}
	}
	return kept
}

// allStates lists the files of the history, the copy and the archive.
func (d Dir) allStates() []KeptState {
	return d.statesAt(historyDir+"/*.tfstate", privateDir+"/*.tfstate")
}

// statesAt lists files without reading them, newest first.
func (d Dir) statesAt(patterns ...string) (found []KeptState) {
	for _, pattern := range patterns {
		names, _ := fs.Glob(os.DirFS(d.root), pattern) // the patterns are well formed
		for _, name := range names {
			if info, err := os.Stat(d.Path(name)); err == nil {
				found = append(found, KeptState{File: d.Path(name), Seen: info.ModTime()})
			}
		}
	}
	slices.SortStableFunc(found, func(a, b KeptState) int { return b.Seen.Compare(a.Seen) })
	return found
}
