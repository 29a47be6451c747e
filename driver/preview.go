package driver

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/templates"
)

// Preview plans against a copy of the state, in a scratch folder. It takes no
// lock and writes to no backend, so it is safe beside a run.
func (d *Driver) Preview(ctx context.Context, in Input, destroy bool) (*state.Plan, error) {
	plan, err := d.preview(ctx, in, destroy)
	if err != nil {
		return nil, d.redactor.Error(failure.From(err, failure.HostError))
	}
	return plan, nil
}

func (d *Driver) preview(ctx context.Context, in Input, destroy bool) (*state.Plan, error) {
	scratch, remove, err := scratchBeside(in.Task.WorkingDir)
	if err != nil {
		return nil, err
	}
	defer remove()
	f := &folder{Driver: d, task: in.Task, dir: scratch, backend: d.cfg.Driver.Backend, kill: ctx.Done()}
	f.setEnv(in.Providers)
	defer f.openOutput(nil)()

	current, err := f.borrowState(ctx, in)
	if err != nil {
		return nil, err
	}
	f.backend = config.Backend{Type: "local"}
	if _, err := f.prepare(ctx, in); err != nil {
		return nil, err
	}
	if current.exists() {
		if err := writeFile(f.localStateFile(), current.raw); err != nil {
			return nil, err
		}
	}
	plan, err := f.plan(ctx, Request{Destroy: destroy}, &Outcome{})
	if err != nil {
		return nil, f.explainModule(err, in)
	}
	return &plan.Plan, f.describe(ctx, plan)
}

// borrowState reads the task's real state for a scratch folder.
func (f *folder) borrowState(ctx context.Context, in Input) (stateFile, error) {
	if f.readsDirectly() {
		actual := *f
		actual.dir = f.task.WorkingDir
		return actual.readState(ctx)
	}
	if _, err := f.prepare(ctx, in); err != nil {
		return stateFile{}, err
	}
	if known, err := f.hasWorkspace(ctx); err != nil || !known {
		return stateFile{}, err
	}
	if err := f.selectDirectly(); err != nil {
		return stateFile{}, err
	}
	return f.readState(ctx)
}

// scratchBeside makes a folder in which a module's relative paths lead where
// they do from dir: it is dir's sibling, and links to the files in dir.
func scratchBeside(dir string) (scratch string, remove func(), err error) {
	if scratch, err = os.MkdirTemp(filepath.Dir(dir), ".preview-"); err != nil {
		// The working folder may not exist yet, and a preview leaves nothing behind.
		if scratch, err = os.MkdirTemp("", "lockstep-preview-"); err != nil {
			return "", nil, err
		}
	}
	remove = func() { _ = os.RemoveAll(scratch) }

	entries, _ := os.ReadDir(dir) // none before the first run
	own := append(templates.FileNames(), privateDir, ".terraform", erroredFile, logFile)
	err = os.Mkdir(filepath.Join(scratch, privateDir), 0o700)
	for _, entry := range entries {
		from, to := filepath.Join(dir, entry.Name()), filepath.Join(scratch, entry.Name())
		switch {
		case slices.Contains(own, entry.Name()) || strings.HasPrefix(entry.Name(), "terraform.tfstate") || strings.HasSuffix(entry.Name(), ".new"):
		case entry.Name() == ".terraform.lock.hcl": // init may change it
			content, readErr := os.ReadFile(from)
			err = errors.Join(err, readErr, writeFile(to, content))
		default:
			err = errors.Join(err, os.Symlink(from, to))
		}
	}
	if err != nil {
		remove()
		return "", nil, err
	}
	return scratch, remove, nil
}
