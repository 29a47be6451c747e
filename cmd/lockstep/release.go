package main

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/state"
)

// release is one set of versions for each module that some tasks ask for. The first
// task to be planned fixes it, so a branch that moves on meanwhile reaches none.
type release struct {
	mu      sync.Mutex
	modules map[string]*fixedVersions
}

type fixedVersions struct {
	mu       sync.Mutex // is held while the first task is planned
	versions *state.Versions
}

// versionsFor returns the entry for a task, which it shares with all that ask for the same module and providers.
func (r *release) versionsFor(ctx context.Context, client *api.Client, name string) (*fixedVersions, error) {
	task, err := client.Task(ctx, name)
	if err != nil {
		return nil, err
	}
	var asks struct {
		Module, Version string
		Providers       []string
	}
	if err := json.Unmarshal(task, &asks); err != nil {
		return nil, err
	}
	for i, provider := range asks.Providers {
		asks.Providers[i], _, _ = strings.Cut(provider, ".") // an alias is another device, and the same plugin
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	if r.modules == nil {
		r.modules = map[string]*fixedVersions{}
	}
	key := fmt.Sprintf("%q", asks)
	if r.modules[key] == nil {
		r.modules[key] = &fixedVersions{}
	}
	return r.modules[key], nil
}

// plan shows a task's upgrade, and returns the versions that it was planned with.
func (r *release) plan(ctx context.Context, client *api.Client, term *terminal, name string) (*state.Versions, error) {
	kept, err := client.KeptVersions(ctx, name)
	if err != nil {
		return nil, err
	}
	fixed, err := r.versionsFor(ctx, client, name)
	if err != nil {
		return nil, err
	}
	fixed.mu.Lock()
	to := fixed.versions
	if to == nil {
		defer fixed.mu.Unlock()
	} else {
		fixed.mu.Unlock()
	}

	inspection, err := client.PlanUpgrade(ctx, name, to)
	switch {
	case err != nil:
		return nil, err
	case to == nil:
		fixed.versions = inspection.Versions
	case len(to.Differences(inspection.Versions)) > 0:
		return nil, fmt.Errorf("it can't have the versions of the other tasks: %s", strings.Join(to.Differences(inspection.Versions), "; "))
	}
	printMove(term, kept, inspection)
	return inspection.Versions, nil
}
