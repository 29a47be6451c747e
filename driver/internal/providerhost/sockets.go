package providerhost

import (
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/lockstep-sync/lockstep/internal/process"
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
// have no other protection.
type socketDir struct {
	parent string

	mu  sync.Mutex
	dir *process.TempDir
}

// path returns the folder, and makes a new one if it has been cleaned away.
func (d *socketDir) path() (string, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.dir.Intact() {
		sweepSocketDirs(d.parent)
		fresh, err := process.NewTempDir(d.parent, socketDirPrefix)
		if err != nil {
			return "", err
		}
		d.dir.Remove()
		d.dir = fresh
	}
	return d.dir.Path, nil
}

func (d *socketDir) remove() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.dir.Remove()
	d.dir = nil
}

// sweepSocketDirs removes the folders of this user's killed daemons.
func sweepSocketDirs(parent string) {
	process.SweepTempDirs(parent, socketDirPrefix, func(path string) bool {
		info, err := os.Lstat(path)
		return err == nil && int(info.Sys().(*syscall.Stat_t).Uid) == os.Getuid() && time.Since(info.ModTime()) >= time.Minute
	})
}
