package workdir

import "github.com/lockstep-sync/lockstep/driver/workspace"

// Render writes the root module of a prepared folder again, for other data. It never
// runs init, even if the module has changed. The providers must have no arguments.
func (d Dir) Render(in workspace.Spec) error { return d.render(in, nil) }

// ManifestFile is the path of the file by which Terraform finds the installed modules.
func (d Dir) ManifestFile() string { return d.Path(manifestFile) }
