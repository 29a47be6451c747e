package workdir

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/lockfile"
	"github.com/lockstep-sync/lockstep/templates"
)

// Scratch makes a folder in which a module's relative paths lead where they do
// from d: it is d's sibling, and links to the operator's files in d.
func (d Dir) Scratch() (scratch Dir, remove func(), err error) {
	scratch = d
	if scratch.root, err = os.MkdirTemp(filepath.Dir(d.root), ".preview-"); err != nil {
		// The working folder may not exist yet, and a preview leaves nothing behind.
		if scratch.root, err = os.MkdirTemp("", "lockstep-preview-"); err != nil {
			return Dir{}, nil, err
		}
	}
	root := scratch.root
	remove = func() { _ = os.RemoveAll(root) }

	entries, _ := os.ReadDir(d.root) // none before the first run
	own := append(templates.FileNames(), privateDir, ".terraform", erroredFile, logFile)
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

// WithBackend returns the same folder, to be prepared for another backend.
func (d Dir) WithBackend(settings config.Backend) Dir {
	d.backend = settings
	return d
}

func (d Dir) isScratch() bool { return d.root != d.task.WorkingDir }
