package workdir

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/lockfile"
	"github.com/lockstep-sync/lockstep/internal/process"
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
	SweepScratches(filepath.Dir(d.root))
	folder, err := process.NewTempDir(filepath.Dir(d.root), siblingPrefix)
	if err != nil {
		// The working folder may not exist yet, and a preview leaves nothing behind.
		if folder, err = process.NewTempDir("", tempPrefix); err != nil {
			return Dir{}, nil, err
		}
	}
	scratch, remove = d, folder.Remove
	scratch.root = folder.Path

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
	isFilled := func(scratch string) bool { return files.Exists(filepath.Join(scratch, privateDir)) }
	process.SweepTempDirs(parent, siblingPrefix, isFilled)
	process.SweepTempDirs(os.TempDir(), tempPrefix, isFilled)
}

func (d Dir) isScratch() bool { return d.root != d.task.WorkingDir }
