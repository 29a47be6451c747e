package driver

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/backend"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/sorted"
)

// StateNames names the states in the backend, each after its task, sorted.
func (d *Driver) StateNames(ctx context.Context) (names []string, err error) {
	switch settings := d.cfg.Driver.Backend; {
	case settings.Consul != nil:
		names, err = backend.ConsulWorkspaces(ctx, d.states, settings.Consul)
	case settings.Type == "local":
		names = d.localStates()
	default:
		anyTask := config.Task{Name: "list", WorkingDir: filepath.Join(d.cfg.WorkingDir, ".list")}
		err = d.withWorkspaces(ctx, anyTask, func(tf *engine.Terraform, workspaces []string) error {
			if err := d.checkListing(ctx, tf, workspaces); err != nil {
				return err
			}
			names = slices.DeleteFunc(workspaces, func(name string) bool { return name == "default" }) // which every backend lists
			return nil
		})
	}
	names = slices.DeleteFunc(names, func(name string) bool { return strings.HasPrefix(name, keyWorkspacePrefix) })
	return sorted.Set(names), err
}

// checkListing fails if the first task has a state that the backend's listing hides.
func (d *Driver) checkListing(ctx context.Context, tf *engine.Terraform, workspaces []string) error {
	first := slices.IndexFunc(d.cfg.Tasks, func(task config.Task) bool { return !slices.Contains(workspaces, task.Name) })
	if first < 0 {
		return nil
	}
	name := d.cfg.Tasks[first].Name
	stored, err := backend.PullUnlisted(ctx, tf, d.cfg.Driver.Backend, workspaces, name)
	if len(stored) > 0 {
		return failure.New(failure.BackendUnreachable, "the backend lists no states, and yet has that of task %q", name).Advise("Give its role s3:ListBucket.")
	}
	return err
}

func (d *Driver) localStates() (names []string) {
	folders := map[string]string{}
	entries, _ := os.ReadDir(d.cfg.WorkingDir) // there is none before the first run
	for _, entry := range entries {
		folders[entry.Name()] = filepath.Join(d.cfg.WorkingDir, entry.Name())
	}
	for _, task := range d.cfg.Tasks {
		folders[task.Name] = task.WorkingDir
	}
	for name, folder := range folders {
		if files.Exists(backend.NewLocal(backend.Options{Settings: d.cfg.Driver.Backend, Workspace: name, Dir: folder}).File) {
			names = append(names, name)
		}
	}
	return names
}

// Resources counts those in a task's state.
func (d *Driver) Resources(ctx context.Context, task config.Task) (int, error) {
	current, err := d.readState(ctx, task, nil)
	return len(current.Objects), err
}

// Addresses lists the objects in a task's state.
func (d *Driver) Addresses(ctx context.Context, task config.Task) (addresses []string, err error) {
	current, err := d.readState(ctx, task, nil)
	for _, address := range slices.Sorted(maps.Keys(current.Objects)) {
		addresses = append(addresses, d.redactor.String(address))
	}
	return addresses, err
}
