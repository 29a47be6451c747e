package backend

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/zclconf/go-cty/cty"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
)

// Local is Terraform's local backend.
type Local struct {
	File string // the state
	dir  string // the workspace's folder; the default workspace has none
}

// NewLocal returns the local backend, whatever kind the settings name.
func NewLocal(o Options) Local {
	path := func(name, fallback string) string {
		value := o.Settings.Text(name, fallback)
		if filepath.IsAbs(value) {
			return value
		}
		return filepath.Join(o.Dir, value)
	}
	if o.Workspace == DefaultWorkspace {
		return Local{File: path("path", "terraform.tfstate")}
	}
	dir := filepath.Join(path("workspace_dir", "terraform.tfstate.d"), o.Workspace)
	return Local{File: filepath.Join(dir, "terraform.tfstate"), dir: dir}
}

// FromAnyFolder returns settings that lead to the same states as they do in dir.
func FromAnyFolder(settings config.Backend, dir string) config.Backend {
	if settings.Type == "local" {
		file := NewLocal(Options{Settings: settings, Workspace: DefaultWorkspace, Dir: dir}).File
		ofWorkspace := NewLocal(Options{Settings: settings, Workspace: "any", Dir: dir}).dir
		settings.Args = map[string]cty.Value{"path": cty.StringVal(file), "workspace_dir": cty.StringVal(filepath.Dir(ofWorkspace))}
	}
	return settings
}

func (Local) Direct() bool { return true }

func (Local) InitSettings() []string { return nil }

func (l Local) HasWorkspace(context.Context) (bool, error) {
	return l.dir == "" || files.Exists(l.dir), nil
}

func (l Local) CreateWorkspace(context.Context) error {
	if l.dir == "" {
		return nil
	}
	return os.MkdirAll(l.dir, 0o700)
}

func (l Local) DeleteWorkspace(context.Context) error {
	if l.dir == "" {
		return nil
	}
	return os.RemoveAll(l.dir)
}

func (l Local) Discard(context.Context) error { return files.Remove(l.File) }

func (l Local) Read(context.Context) (statefile.State, error) {
	stored, err := os.ReadFile(l.File)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return statefile.State{}, err
	}
	return parse(stored)
}

// ConfirmSaved has nothing to check: Terraform and Lockstep see one disk.
func (Local) ConfirmSaved(context.Context, statefile.State, bool) error { return nil }

func (Local) Sweep(context.Context) error { return nil }
