package workdir

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"

	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/lockfile"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/templates"
)

// A task's provider versions are in its folder's lock file, and in its ledger,
// which outlives the folder. agreedFile has them as the two last agreed, which
// tells which of them has moved since.

const pluginsDir = ".terraform/plugins"

// Providers returns the version of each provider that init has selected.
func (d Dir) Providers() (map[string]string, error) {
	if !d.engine.HasLockFile() {
		selections, err := lockfile.ReadSelections(d.Path(pluginsDir))
		return selections.Versions(), err
	}
	locks, err := lockfile.Read(d.Path(lockfile.Name))
	return locks.Versions(), err
}

// NoteAgreedProviders records that the ledger has these versions too.
func (d Dir) NoteAgreedProviders(versions map[string]string) error {
	return files.WriteCache(d.Path(agreedFile), versions)
}

// pinProviders has the next init select the versions that the task last ran
// with, wherever that was. One that a person has changed in this folder's lock file stays.
func (d Dir) pinProviders(lastRun map[string]string) error {
	if !d.engine.HasLockFile() {
		if d.hasSelected(lastRun) {
			return nil
		}
		return d.ForgetInit()
	}
	locks, err := lockfile.Read(d.Path(lockfile.Name))
	if err != nil { // it is damaged, and the ledger has its versions
		if err := os.Rename(d.Path(lockfile.Name), d.Path(privateDir, "damaged"+lockfile.Name)); err != nil {
			return err
		}
		locks = lockfile.File{}
	}
	agreed := files.ReadCache[map[string]string](filepath.Join(d.task.WorkingDir, agreedFile)) // also for a scratch folder
	present := locks.Versions()
	wanted := recovery.ProviderVersions(present, agreed, lastRun)
	if maps.Equal(wanted, present) {
		return nil
	}
	// What is moved here is agreed from now on, even if init then fails: it is no person's change.
	nowAgreed := map[string]string{}
	maps.Copy(nowAgreed, agreed)
	for address, version := range wanted {
		if version != present[address] {
			locks[address], nowAgreed[address] = lockfile.Selection{Version: version}, version
		}
	}
	return errors.Join(d.ForgetInit(), locks.Write(d.Path(lockfile.Name)), d.NoteAgreedProviders(nowAgreed))
}

func (d Dir) hasSelected(versions map[string]string) bool {
	present, _ := d.Providers() // a damaged list has none
	return len(versions) == 0 || maps.Equal(present, versions)
}

// restoreSelections installs the pinned providers for an engine that has no lock file.
func (d Dir) restoreSelections(ctx context.Context, tf *engine.Terraform, pinned map[string]string) error {
	if d.engine.HasLockFile() || d.hasSelected(pinned) {
		return nil
	}
	return d.inEmptyFolder(templates.ProviderRequirements(pinned), func(empty string) error {
		if err := tf.Init(ctx, engine.InitOptions{Dir: empty, Env: pluginCache{}.env()}); err != nil {
			return failure.From(err, failure.HostError).With("a previously-selected version of a provider is no longer available")
		}
		return replaceFolder(d.Path(pluginsDir), filepath.Join(empty, DataDir, "plugins"))
	})
}

// editLocks changes the lock file, if there is one that can be read.
func (d Dir) editLocks(edit func(lockfile.File)) error {
	locks, _ := lockfile.Read(d.Path(lockfile.Name)) // Terraform will say what is wrong with the file
	if len(locks) == 0 {
		return nil
	}
	edit(locks)
	return locks.Write(d.Path(lockfile.Name))
}
