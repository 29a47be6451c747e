package providerhost

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	socketDirPrefix = "lockstep-host-"
	// maxSocketParent leaves room, in the 104 bytes of a socket's path, for
	// /lockstep-host-N/plugin-dirN/pluginN with ten digits in each.
	maxSocketParent = 40
)

func socketParent(tempDir string) string {
	if len(tempDir) > maxSocketParent || !filepath.IsAbs(tempDir) {
		return "/tmp"
	}
	return tempDir
}

// socketDir is a folder that only this user can enter, since the sockets in it
// have no other protection. It is flocked while in use, which tells it from one
// that a killed daemon left, and which systemd-tmpfiles respects.
type socketDir struct {
	parent string

	mu   sync.Mutex
	held *os.File
}

// path returns the folder, and makes a new one if it has been cleaned away.
func (d *socketDir) path() (string, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.intact() {
		return d.held.Name(), nil
	}
	sweepSocketDirs(d.parent)
	path, err := os.MkdirTemp(d.parent, socketDirPrefix)
	if err != nil {
		return "", err
	}
	held, err := os.Open(path)
	if err != nil {
		return "", err
	}
	_ = syscall.Flock(int(held.Fd()), syscall.LOCK_SH) // where this fails, so does a sweep's
	_ = d.held.Close()
	d.held = held
	return path, nil
}

// intact reports whether the path still leads to the folder that was made, and
// not to nothing or to another user's.
func (d *socketDir) intact() bool {
	if d.held == nil {
		return false
	}
	made, madeErr := d.held.Stat()
	found, foundErr := os.Lstat(d.held.Name())
	return madeErr == nil && foundErr == nil && os.SameFile(made, found)
}

func (d *socketDir) remove() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.intact() {
		_ = os.RemoveAll(d.held.Name())
	}
	_ = d.held.Close()
	d.held = nil
}

// sweepSocketDirs removes the folders of this user's killed daemons. A new one
// is spared, since its maker may be about to lock it.
func sweepSocketDirs(parent string) {
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		if !entry.IsDir() || !strings.HasPrefix(entry.Name(), socketDirPrefix) {
			continue
		}
		info, err := entry.Info()
		if err != nil || int(info.Sys().(*syscall.Stat_t).Uid) != os.Getuid() || time.Since(info.ModTime()) < time.Minute {
			continue
		}
		dir, err := os.Open(filepath.Join(parent, entry.Name()))
		if err != nil {
			continue
		}
		if syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil {
			_ = os.RemoveAll(dir.Name())
		}
		_ = dir.Close()
	}
}
