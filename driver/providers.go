package driver

import (
	"context"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/providerhost"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/limit"
	"github.com/lockstep-sync/lockstep/state"
)

// Limiter keeps provider_limit. A run must have its turn before it takes its lock.
func (d *Driver) Limiter() *limit.Limiter { return d.providers.Limiter }

// Expect says that a task will run soon, so that its providers are started
// now, unless they are ready. It does not wait for them.
func (d *Driver) Expect(task string) { d.providers.Expect(task) }

// Dismiss ends the providers that wait for a task which will not run here again.
func (d *Driver) Dismiss(task string) { d.providers.Dismiss(task) }

// TryProviders says which of the providers in a task's folder can be hosted. It
// finds none before the task's first run. Each version of a provider is started
// once, for the first task that has it, and is never configured.
func (d *Driver) TryProviders(ctx context.Context, task config.Task, blocks []config.Provider) ([]state.ProviderUse, error) {
	dir, err := d.locator.Dir(ctx, task)
	if err != nil || !dir.Initialised(workspace.Spec{Task: task, Providers: blocks}) {
		return nil, err
	}
	return d.providers.Probe(ctx, providerhost.Folder{Dir: dir.Path(), Env: d.locator.Environment(dir, blocks), Engine: d.locator.Engine.Binary})
}
