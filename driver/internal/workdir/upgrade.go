package workdir

import (
	"errors"
	"os"

	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/lockfile"
)

// asideDir has the versions from before an upgrade, until that is kept or given up.
const asideDir = privateDir + "/before-upgrade"

// versionFiles are all that makes init keep a version.
var versionFiles = []string{modulesDir, pluginsDir, lockfile.Name, agreedFile}

// SetVersionsAside has the next init download everything anew.
func (d Dir) SetVersionsAside() error {
	err := errors.Join(d.PutVersionsBack(), d.ForgetInit())
	for _, name := range versionFiles {
		err = errors.Join(err, replaceFolder(d.Path(asideDir, name), d.Path(name)))
	}
	return err
}

// PutVersionsBack returns to what was set aside, if anything was.
func (d Dir) PutVersionsBack() error {
	if !files.Exists(d.Path(asideDir)) {
		return nil
	}
	err := d.ForgetInit()
	for _, name := range versionFiles {
		err = errors.Join(err, replaceFolder(d.Path(name), d.Path(asideDir, name)))
	}
	return errors.Join(err, d.DropVersionsAside())
}

// DropVersionsAside deletes what was set aside.
func (d Dir) DropVersionsAside() error { return os.RemoveAll(d.Path(asideDir)) }
