package workdir

import (
	"os"

	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/templates"
)

// RefreshProviders gives an initialised folder the providers' arguments as they are now,
// since the lease of its last run may have ended. It keeps that run's data. If done is
// false, the providers' blocks have changed too, and the folder must be prepared.
func (d Dir) RefreshProviders(in workspace.Spec) (done bool, err error) {
	record := files.ReadCache[initRecord](d.Path(initRecordFile))
	name, content, fits := templates.RefreshProviders(templates.Input{Providers: in.Providers, Schemas: record.Schemas},
		func(name string) ([]byte, error) { return os.ReadFile(d.Path(name)) })
	if !fits {
		return false, nil
	}
	return true, files.Write(d.Path(name), content)
}
