package driver

import (
	"context"
	"slices"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/providerhost"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/state"
)

// TryProviders says which of the providers in a task's folder can be hosted. It
// finds none before the task's first run. Each version of a provider is started
// once, for the first task that has it, and is never configured.
func (d *Driver) TryProviders(ctx context.Context, task config.Task, blocks []config.Provider) ([]state.ProviderUse, error) {
	dir, err := d.dirOf(ctx, task)
	if err != nil || !dir.Initialised(workspace.Spec{Task: task, Providers: blocks}) {
		return nil, err
	}
	found, err := d.providers.try(ctx, providerhost.Folder{Dir: dir.Path(), Env: d.environment(dir, blocks), Engine: d.engine.Binary})
	var uses []state.ProviderUse
	for _, p := range found {
		uses = append(uses, useOf(p))
	}
	return uses, err
}

func (p *providers) try(ctx context.Context, folder providerhost.Folder) ([]providerhost.Provider, error) {
	p.trying.Lock()
	defer p.trying.Unlock()
	found, err := p.host.Check(folder)
	untried := func(one providerhost.Provider) bool { return one.Hosted && !slices.Contains(p.tried, one) }
	if err != nil || !slices.ContainsFunc(found, untried) {
		return found, err
	}
	session, err := p.host.Open(ctx, providerhost.Run{Folder: folder})
	if err != nil {
		return nil, err
	}
	defer session.Close()
	p.tried = append(p.tried, session.Providers()...)
	return session.Providers(), nil
}

func useOf(p providerhost.Provider) state.ProviderUse {
	return state.ProviderUse{Address: p.Address, Version: p.Version, Hosted: p.Hosted, Warm: p.Warm, Reason: p.Reason}
}
