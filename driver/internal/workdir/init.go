package workdir

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"github.com/lockstep-sync/lockstep/driver/internal/backend"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/lockfile"
	"github.com/lockstep-sync/lockstep/driver/internal/object"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/templates"
)

// init initialises the private data folder, selects the task's workspace, and
// leaves a .terraform that a person can use. The workspace of a direct backend
// must exist already.
func (d Dir) init(ctx context.Context, tf *engine.Terraform, b backend.Backend, pins Pins) error {
	if err := d.resetDataDir(); err != nil {
		return err
	}
	if err := d.restoreModules(ctx, tf, pins.Modules.Downloads); err != nil {
		return err
	}
	if err := d.restoreSelections(ctx, tf, pins.Providers); err != nil {
		return err
	}
	if err := d.initBesideLocalState(ctx, tf, b); err != nil {
		return err
	}
	if b.Direct() {
		if err := d.SelectWorkspace(); err != nil {
			return err
		}
	}
	if err := d.install(ctx, tf, b); err != nil {
		return err
	}
	// Any other backend can be asked only now, and a preview must not write to it.
	if !b.Direct() && !d.isScratch() {
		if err := backend.EnsureWorkspace(ctx, b); err != nil {
			return err
		}
		if err := d.SelectWorkspace(); err != nil {
			return err
		}
	}
	return errors.Join(d.updateDotTerraform(), d.noteDownloads(ctx))
}

// install runs init. If the configuration no longer allows a provider's version,
// that provider alone is selected anew.
func (d Dir) install(ctx context.Context, tf *engine.Terraform, b backend.Backend) error {
	cache := d.lockPluginCache(ctx)
	defer cache.unlock()
	cache.sweep()
	defer cache.seal(d.Path(lockfile.Name))
	options := engine.InitOptions{Env: cache.env(), BackendConfig: b.InitSettings()}
	err := tf.Init(ctx, options)
	for outdated := recovery.OutdatedProviders(err); len(outdated) > 0; outdated = recovery.OutdatedProviders(err) {
		dropped := false
		editErr := d.editLocks(func(locks lockfile.File) {
			for _, address := range outdated {
				dropped = dropped || locks[address].Version != ""
				delete(locks, address)
			}
		})
		if editErr != nil || !dropped {
			return errors.Join(editErr, err)
		}
		err = tf.Init(ctx, options)
	}
	return err
}

// SelectWorkspace does what `terraform workspace select` does for the task's, with no process.
func (d Dir) SelectWorkspace() error {
	return files.Write(d.Path(DataDir, "environment"), []byte(d.task.Name))
}

// resetDataDir makes the private data folder share its modules and providers with
// .terraform, and forget its backend: the settings decide where the state is,
// and init must never offer to move it.
func (d Dir) resetDataDir() error {
	err := errors.Join(os.MkdirAll(d.Path(DataDir), 0o700),
		files.Remove(d.Path(DataDir, "environment")), files.Remove(d.Path(DataDir, "terraform.tfstate")))
	if manifest, _ := os.ReadFile(d.Path(manifestFile)); !json.Valid(manifest) {
		err = errors.Join(err, os.RemoveAll(d.Path(modulesDir)))
	}
	for _, name := range []string{"modules", "providers", "plugins"} {
		err = errors.Join(err, os.MkdirAll(d.Path(".terraform", name), 0o700),
			os.RemoveAll(d.Path(DataDir, name)), os.Symlink("../../.terraform/"+name, d.Path(DataDir, name)))
	}
	if d.task.LocalModule() != "" && err == nil {
		// Init does not notice that a local module's folder has moved or gone.
		err = os.RemoveAll(d.Path(".terraform", "modules", d.task.Name))
	}
	return err
}

// initBesideLocalState readies a folder that holds a state of the local backend.
// Beside one, a first init insists on migrating it, even onto itself. So the
// backend is initialised in an empty folder, and its record is moved here.
func (d Dir) initBesideLocalState(ctx context.Context, tf *engine.Terraform, b backend.Backend) error {
	found, inUse := false, false
	for _, file := range []string{d.Path("terraform.tfstate"), d.Path("terraform.tfstate.d", d.task.Name, "terraform.tfstate")} {
		local, err := d.Cipher(tf).Complete(ctx, ReadState(file))
		_, hasMoved := local.Move()
		found, inUse = found || local.Exists() || err != nil, inUse || local.Exists() && !hasMoved || err != nil
	}
	if !found {
		return nil
	}
	if inUse && d.backend.Type != "local" {
		return failure.New(failure.StateConflict, "the backend is %s, and %s holds a state of the local backend", d.backend.Type, d.root).
			Advise("Move it with `lockstep state migrate`. If it is no longer the task's, take terraform.tfstate.d and terraform.tfstate out of that folder.")
	}
	return d.inEmptyFolder(templates.Backend(d.backend), func(empty string) error {
		if err := tf.Init(ctx, engine.InitOptions{Dir: empty, BackendConfig: b.InitSettings()}); err != nil {
			return err
		}
		return os.Rename(filepath.Join(empty, DataDir, "terraform.tfstate"), d.Path(DataDir, "terraform.tfstate"))
	})
}

// inEmptyFolder lends a private folder that has nothing but a root module.
func (d Dir) inEmptyFolder(rootModule []byte, use func(empty string) error) error {
	return files.WithModule(d.Path(privateDir, "empty"), rootModule, use)
}

// updateDotTerraform makes .terraform what a plain init in the task's workspace would have left.
func (d Dir) updateDotTerraform() error {
	// path.module comes from this manifest, and may be stored in the state.
	manifest := d.Path(manifestFile)
	modules, err := os.ReadFile(manifest)
	if err != nil {
		return err
	}
	modules = bytes.ReplaceAll(modules, []byte(`"Dir":"`+DataDir+`/`), []byte(`"Dir":".terraform/`))

	settings, err := os.ReadFile(d.Path(DataDir, "terraform.tfstate"))
	if err != nil {
		return err
	}
	if d.backend.Consul != nil && d.backend.Consul.Lock {
		if settings, err = withLock(settings); err != nil {
			return err
		}
	}
	return errors.Join(
		files.Write(manifest, modules),
		files.Write(d.Path(".terraform", "environment"), []byte(d.task.Name)),
		files.Write(d.Path(".terraform", "terraform.tfstate"), settings))
}

// withLock turns the lock back on in Terraform's record of a Consul backend.
func withLock(settings []byte) ([]byte, error) {
	record, _ := object.Decode(settings).(map[string]any)
	block, _ := record["backend"].(map[string]any)
	config, ok := block["config"].(map[string]any)
	if !ok {
		return nil, errors.New("the engine's record of its backend has an unknown form")
	}
	config["lock"] = true
	return json.MarshalIndent(record, "", "  ")
}
