package workdir

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/lockfile"
	"github.com/lockstep-sync/lockstep/templates"
)

const siblingPrefix, tempPrefix = ".preview-", "lockstep-preview-"

// Scratch makes a folder in which a module's relative paths lead where they do
// from d: it is d's sibling, and links to the operator's files in d.
func (d Dir) Scratch() (scratch Dir, remove func(), err error) {
	if scratch, remove, err = d.BareScratch(); err != nil {
		return Dir{}, nil, err
	}
	if err := d.copyDownloads(scratch); err != nil {
		remove()
		return Dir{}, nil, err
	}
	return scratch, remove, nil
}

// BareScratch is Scratch without the downloaded modules.
func (d Dir) BareScratch() (scratch Dir, remove func(), err error) {
	scratch = d
	SweepScratches(filepath.Dir(d.root))
	if scratch.root, err = os.MkdirTemp(filepath.Dir(d.root), siblingPrefix); err != nil {
		// The working folder may not exist yet, and a preview leaves nothing behind.
		if scratch.root, err = os.MkdirTemp("", tempPrefix); err != nil {
			return Dir{}, nil, err
		}
	}
	inUse, err := os.Open(scratch.root)
	if err != nil {
		return Dir{}, nil, err
	}
	_ = syscall.Flock(int(inUse.Fd()), syscall.LOCK_SH) // where this fails, so does a sweep's
	remove = func() {
		_ = os.RemoveAll(inUse.Name())
		_ = inUse.Close()
	}

	entries, _ := os.ReadDir(d.root) // none before the first run
	own := append(templates.FileNames(), privateDir, ".terraform", erroredFile, logFile, importsFile)
	err = scratch.Create()
	for _, entry := range entries {
		name := entry.Name()
		switch {
		case slices.Contains(own, name) || strings.HasPrefix(name, "terraform.tfstate") || strings.HasSuffix(name, ".new"):
		case name == lockfile.Name: // init may change it
			content, readErr := os.ReadFile(d.Path(name))
			err = errors.Join(err, readErr, files.Write(scratch.Path(name), content))
		default:
			err = errors.Join(err, os.Symlink(d.Path(name), scratch.Path(name)))
		}
	}
	if err != nil {
		remove()
		return Dir{}, nil, err
	}
	return scratch, remove, nil
}

// SweepScratches removes the scratch folders of killed previews, which hold
// secrets and a copy of the state, from beside the tasks' folders in parent.
func SweepScratches(parent string) {
	for _, place := range [][2]string{{parent, siblingPrefix}, {os.TempDir(), tempPrefix}} {
		dir, prefix := place[0], place[1]
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if entry.IsDir() && strings.HasPrefix(entry.Name(), prefix) {
				removeIfAbandoned(filepath.Join(dir, entry.Name()))
			}
		}
	}
}

// removeIfAbandoned spares a folder that is still empty, since its maker is about to lock it.
func removeIfAbandoned(scratch string) {
	folder, err := os.Open(scratch)
	if err != nil {
		return
	}
	defer folder.Close()
	if files.Exists(filepath.Join(scratch, privateDir)) && syscall.Flock(int(folder.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil {
		_ = os.RemoveAll(scratch)
	}
}

// WithBackend returns the same folder, to be prepared for another backend.
func (d Dir) WithBackend(settings config.Backend) Dir {
	d.backend = settings
	return d
}

// Backend returns the settings that the folder is prepared for.
func (d Dir) Backend() config.Backend { return d.backend }

func (d Dir) isScratch() bool { return d.root != d.task.WorkingDir }
