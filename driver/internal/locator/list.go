package locator

import (
	"context"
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

// KeyWorkspacePrefix begins the name of a workspace whose state holds only a key. It is a stored format.
const KeyWorkspacePrefix = "lockstep-key-"

// StateNames names the states in the backend, each after its task, sorted.
func (l *Locator) StateNames(ctx context.Context) (names []string, err error) {
	switch settings := l.Config.Driver.Backend; {
	case settings.Consul != nil:
		names, err = backend.ConsulWorkspaces(ctx, l.States, settings.Consul)
	case settings.Type == "local":
		names = l.localStates()
	default:
		anyTask := config.Task{Name: "list", WorkingDir: filepath.Join(l.Config.WorkingDir, ".list")}
		err = l.WithWorkspaces(ctx, anyTask, func(tf *engine.Terraform, workspaces []string) error {
			if err := l.checkListing(ctx, tf, workspaces); err != nil {
				return err
			}
			names = slices.DeleteFunc(workspaces, func(name string) bool { return name == backend.DefaultWorkspace }) // which every backend lists
			return nil
		})
	}
	names = slices.DeleteFunc(names, func(name string) bool { return strings.HasPrefix(name, KeyWorkspacePrefix) })
	return sorted.Set(names), err
}

// checkListing fails if the first task has a state that the backend's listing hides.
func (l *Locator) checkListing(ctx context.Context, tf *engine.Terraform, workspaces []string) error {
	first := slices.IndexFunc(l.Config.Tasks, func(task config.Task) bool { return !slices.Contains(workspaces, task.Name) })
	if first < 0 {
		return nil
	}
	name := l.Config.Tasks[first].Name
	stored, err := backend.PullUnlisted(ctx, tf, l.Config.Driver.Backend, workspaces, name)
	if len(stored) > 0 {
		return failure.New(failure.BackendUnreachable, "the backend lists no states, and yet has that of task %q", name).Advise("Give its role s3:ListBucket.")
	}
	return err
}

func (l *Locator) localStates() (names []string) {
	folders := map[string]string{}
	entries, _ := os.ReadDir(l.Config.WorkingDir) // there is none before the first run
	for _, entry := range entries {
		folders[entry.Name()] = filepath.Join(l.Config.WorkingDir, entry.Name())
	}
	for _, task := range l.Config.Tasks {
		folders[task.Name] = task.WorkingDir
	}
	for name, folder := range folders {
		if files.Exists(backend.NewLocal(backend.Options{Settings: l.Config.Driver.Backend, Workspace: name, Dir: folder}).File) {
			names = append(names, name)
		}
	}
	return names
}
