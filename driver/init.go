package driver

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"syscall"
	"time"

	"github.com/hashicorp/terraform-exec/tfexec"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/templates"
)

// cacheWait is how long one task's slow download may hold up another's init.
const cacheWait = 30 * time.Second

var outdatedLockFile = regexp.MustCompile(`(?i)init -upgrade|locked provider .* does not match`)

// init initialises the private data folder, selects the task's workspace, and
// leaves a .terraform that a person can use.
func (f *folder) init(ctx context.Context) error {
	if err := f.layOut(); err != nil {
		return err
	}
	args := []string{"init", "-input=false", "-no-color"}
	if f.backend.Type == "local" && f.hasLocalState() {
		if err := f.recordLocalBackend(ctx); err != nil {
			return err
		}
	} else if f.hasLocalState() {
		return failure.New(failure.StateConflict, "the backend is %s, and %s holds a state of the local backend", f.backend.Type, f.dir).
			Advise("Move terraform.tfstate.d and terraform.tfstate out of that folder. Lockstep then offers to restore its own copy to the new backend.")
	}
	// These two backends need nothing made before a workspace is selected.
	if f.readsDirectly() {
		if err := f.selectDirectly(); err != nil {
			return err
		}
	}
	if f.backend.Consul != nil {
		// The backend takes a lock of its own that -lock=false does not turn off.
		args = append(args, "-backend-config=lock=false")
	}
	release := f.useProviderCache(ctx)
	_, err := f.run(ctx, nil, args...)
	if mentions(err, outdatedLockFile) {
		_, err = f.run(ctx, nil, append(args, "-upgrade")...)
	}
	release()
	if err != nil {
		return err
	}
	if !f.readsDirectly() && f.dir == f.task.WorkingDir {
		if err := f.selectWorkspace(ctx); err != nil {
			return err
		}
	}
	return f.publish()
}

// layOut makes the private data folder share its modules and providers with
// .terraform, and forget its backend: the settings decide where the state is,
// and init must never offer to move it.
func (f *folder) layOut() error {
	err := errors.Join(os.MkdirAll(f.path(dataDir), 0o700),
		removeFile(f.path(dataDir, "environment")), removeFile(f.path(dataDir, "terraform.tfstate")))
	for _, name := range []string{"modules", "providers", "plugins"} {
		err = errors.Join(err, os.MkdirAll(f.path(".terraform", name), 0o750))
		if linkErr := os.Symlink("../../.terraform/"+name, f.path(dataDir, name)); !errors.Is(linkErr, fs.ErrExist) {
			err = errors.Join(err, linkErr)
		}
	}
	if f.task.LocalModule() != "" && err == nil {
		// Init does not notice that a local module's folder has moved or gone.
		err = os.RemoveAll(f.path(".terraform", "modules", f.task.Name))
	}
	return err
}

func (f *folder) hasLocalState() bool {
	for _, path := range []string{f.path("terraform.tfstate"), f.path("terraform.tfstate.d", f.task.Name, "terraform.tfstate")} {
		if s, err := readStateFile(path); err == nil && s.exists() {
			return true
		}
	}
	return false
}

// recordLocalBackend has the backend initialised in an empty folder. Beside a
// local state, a first init insists on migrating it, even onto itself.
func (f *folder) recordLocalBackend(ctx context.Context) error {
	empty := *f
	empty.dir = f.path(privateDir, "backend")
	defer os.RemoveAll(empty.dir)
	if err := errors.Join(os.MkdirAll(empty.dir, 0o700), writeFile(empty.path("main.tf"), templates.Backend(f.backend))); err != nil {
		return err
	}
	if _, err := empty.run(ctx, nil, "init", "-input=false", "-no-color"); err != nil {
		return err
	}
	return os.Rename(empty.path(dataDir, "terraform.tfstate"), f.path(dataDir, "terraform.tfstate"))
}

func (f *folder) selectDirectly() error {
	if f.backend.Type == "local" && f.task.Name != "default" {
		if err := os.MkdirAll(f.localWorkspace(), 0o700); err != nil {
			return err
		}
	}
	return writeFile(f.path(dataDir, "environment"), []byte(f.task.Name))
}

func (f *folder) hasWorkspace(ctx context.Context) (bool, error) {
	return call(ctx, f, func(ctx context.Context, tf *tfexec.Terraform) (bool, error) {
		names, _, err := tf.WorkspaceList(ctx)
		return slices.Contains(names, f.task.Name), err
	})
}

func (f *folder) selectWorkspace(ctx context.Context) error {
	known, err := f.hasWorkspace(ctx)
	switch {
	case err != nil:
		return err
	case known:
		return f.selectDirectly()
	}
	return f.do(ctx, func(ctx context.Context, tf *tfexec.Terraform) error { return tf.WorkspaceNew(ctx, f.task.Name) })
}

// useProviderCache points the next init at the cache that all tasks share.
// Terraform does not guard that cache, so one init uses it at a time, in this
// process or any other; one that has waited too long goes without.
func (f *folder) useProviderCache(ctx context.Context) (release func()) {
	plain := f.env
	dir := f.shared("plugins")
	if own := os.Getenv("TF_PLUGIN_CACHE_DIR"); own != "" {
		dir = own
	} else if !exists(f.shared("")) || os.MkdirAll(dir, 0o700) != nil {
		return func() {}
	}
	cache, err := os.Open(dir)
	if err != nil {
		return func() {}
	}
	f.env = append(slices.Clip(plain), "TF_PLUGIN_CACHE_DIR=")
	for begun := time.Now(); ctx.Err() == nil && time.Since(begun) < cacheWait; time.Sleep(5 * time.Millisecond) {
		if syscall.Flock(int(cache.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil {
			// Without the second, a folder with no lock file yet would download
			// the provider again, over the copy that other tasks are running.
			f.env = append(f.env, "TF_PLUGIN_CACHE_DIR="+dir, "TF_PLUGIN_CACHE_MAY_BREAK_DEPENDENCY_LOCK_FILE=true")
			break
		}
	}
	return func() {
		f.env = plain
		_ = cache.Close()
	}
}

// publish makes .terraform what a plain init in the task's workspace would have left.
func (f *folder) publish() error {
	// path.module comes from this manifest, and may be stored in the state.
	manifest := f.path(".terraform", "modules", "modules.json")
	modules, err := os.ReadFile(manifest)
	if err != nil {
		return err
	}
	modules = bytes.ReplaceAll(modules, []byte(`"Dir":"`+dataDir+`/`), []byte(`"Dir":".terraform/`))

	settings, err := os.ReadFile(f.path(dataDir, "terraform.tfstate"))
	if err != nil {
		return err
	}
	if backend := f.backend.Consul; backend != nil && backend.Lock {
		if settings, err = withLock(settings); err != nil {
			return err
		}
	}
	return errors.Join(
		writeFile(manifest, modules),
		writeFile(f.path(".terraform", "environment"), []byte(f.task.Name)),
		writeFile(f.path(".terraform", "terraform.tfstate"), settings))
}

// withLock turns the lock back on in Terraform's record of a Consul backend.
func withLock(settings []byte) ([]byte, error) {
	var record map[string]any
	decoder := json.NewDecoder(bytes.NewReader(settings))
	decoder.UseNumber()
	if err := decoder.Decode(&record); err != nil {
		return nil, err
	}
	backend, _ := record["backend"].(map[string]any)
	config, ok := backend["config"].(map[string]any)
	if !ok {
		return nil, errors.New("the engine's record of its backend has an unknown form")
	}
	config["lock"] = true
	return json.MarshalIndent(record, "", "  ")
}
