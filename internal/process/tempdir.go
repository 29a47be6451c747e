package process

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/gofrs/flock"
)

// FolderLock returns the flock of a folder, not taken yet.
func FolderLock(path string) *flock.Flock { return flock.New(path, flock.SetFlag(os.O_RDONLY)) }

// TempDir is a private folder that is flocked while in use. That tells it from
// one that a killed daemon left, and systemd-tmpfiles respects it.
type TempDir struct {
	Path string
	lock *flock.Flock
	made fs.FileInfo
}

// NewTempDir makes a folder as os.MkdirTemp does.
func NewTempDir(parent, prefix string) (*TempDir, error) {
	path, err := os.MkdirTemp(parent, prefix)
	if err != nil {
		return nil, err
	}
	d := &TempDir{Path: path, lock: FolderLock(path)}
	_ = d.lock.RLock() // where this fails, so does a sweep's
	d.made, err = d.lock.Stat()
	return d, err
}

// Intact reports whether Path still leads to the folder that was made, and not
// to nothing or to another user's. A nil TempDir is not intact.
func (d *TempDir) Intact() bool {
	if d == nil {
		return false
	}
	found, err := os.Lstat(d.Path)
	return err == nil && os.SameFile(d.made, found) && owner(d.made) == owner(found)
}

func owner(info fs.FileInfo) uint32 { return info.Sys().(*syscall.Stat_t).Uid }

// Remove removes the folder, with all that is in it. It does nothing to a nil TempDir.
func (d *TempDir) Remove() {
	if d.Intact() {
		_ = os.RemoveAll(d.Path)
	}
	if d != nil {
		_ = d.lock.Unlock()
	}
}

// SweepTempDirs removes the folders that killed processes have left. There is a moment
// between making a folder and locking it: mayRemove says whether that has surely passed.
func SweepTempDirs(parent, prefix string, mayRemove func(path string) bool) {
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		path := filepath.Join(parent, entry.Name())
		if !entry.IsDir() || !strings.HasPrefix(entry.Name(), prefix) || !mayRemove(path) {
			continue
		}
		lock := FolderLock(path)
		if abandoned, _ := lock.TryLock(); abandoned {
			_ = os.RemoveAll(path)
			_ = lock.Unlock()
		}
	}
}
