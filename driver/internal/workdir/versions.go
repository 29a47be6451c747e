package workdir

import (
	"errors"
	"maps"
	"os"
	"path/filepath"

	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/lockfile"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
)

// A task's provider versions are in its folder's lock file, and in its ledger,
// which outlives the folder. agreedFile has them as the two last agreed, which
// tells which of them has moved since.

// Versions returns the version of each provider that init has selected.
func (d Dir) Versions() (map[string]string, error) {
	locks, err := lockfile.Read(d.Path(lockfile.Name))
	return locks.Versions(), err
}

// NoteAgreement records that the ledger has these versions too.
func (d Dir) NoteAgreement(versions map[string]string) error {
	return files.WriteCache(d.Path(agreedFile), versions)
}

// KeepVersions has the next init select the versions that the task last ran
// with, wherever that was. One that a person has changed in this folder stays.
func (d Dir) KeepVersions(lastRun map[string]string) error {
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
	return errors.Join(d.ForgetInit(), locks.Write(d.Path(lockfile.Name)), d.NoteAgreement(nowAgreed))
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
