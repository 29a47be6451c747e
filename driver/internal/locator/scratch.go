package locator

import (
	"context"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/backend"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/templates"
)

// This file reaches a backend from a scratch folder that has no module, with no lock.

func initBackend(ctx context.Context, tf *engine.Terraform, scratch workdir.Dir) error {
	if err := files.Write(scratch.Path("main.tf"), templates.Backend(scratch.Backend())); err != nil {
		return err
	}
	return tf.Init(ctx, engine.InitOptions{})
}

// WithWorkspaces lends a Terraform that has listed the backend's workspaces. The task only stands in for one.
func (l *Locator) WithWorkspaces(ctx context.Context, task config.Task, use func(tf *engine.Terraform, workspaces []string) error) error {
	scratch, remove, err := l.ConfiguredDir(task).BareScratch()
	if err != nil {
		return err
	}
	defer remove()
	tf := l.QuietTerraform(ctx, task, scratch, nil)
	if err := initBackend(ctx, tf, scratch); err != nil {
		return err
	}
	workspaces, err := tf.Workspaces(ctx)
	if err != nil {
		return err
	}
	return use(tf, workspaces)
}

// ReadState reads a task's state, and leaves its folder alone.
func (l *Locator) ReadState(ctx context.Context, task config.Task, providers []config.Provider) (statefile.State, error) {
	dir, err := l.Dir(ctx, task)
	if err != nil {
		return statefile.State{}, err
	}
	return l.readStateOf(ctx, task, dir, providers)
}

func (l *Locator) readStateOf(ctx context.Context, task config.Task, dir workdir.Dir, providers []config.Provider) (statefile.State, error) {
	scratch, remove, err := dir.BareScratch()
	if err != nil {
		return statefile.State{}, err
	}
	defer remove()
	tf := l.QuietTerraform(ctx, task, scratch, providers)
	b := l.Backend(task, scratch, tf)
	if !b.Direct() {
		if err := initBackend(ctx, tf, scratch); err != nil {
			return statefile.State{}, err
		}
	}
	return ReadIfPresent(ctx, b, scratch)
}

// Backend returns a task's real backend, as it is reached from a scratch folder.
func (l *Locator) Backend(task config.Task, scratch workdir.Dir, tf *engine.Terraform) backend.Backend {
	return backend.New(backend.Options{
		Settings: scratch.Backend(), Workspace: task.Name, Dir: task.WorkingDir, Consul: l.States, Terraform: tf, Cipher: scratch.Cipher(tf),
	})
}

// ReadIfPresent creates no workspace. The folder must be initialised, unless the backend is direct.
func ReadIfPresent(ctx context.Context, b backend.Backend, scratch workdir.Dir) (statefile.State, error) {
	if b.Direct() {
		return b.Read(ctx)
	}
	if exists, err := b.HasWorkspace(ctx); err != nil || !exists {
		return statefile.State{}, err
	}
	if err := scratch.SelectWorkspace(); err != nil {
		return statefile.State{}, err
	}
	return b.Read(ctx)
}
