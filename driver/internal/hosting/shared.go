package hosting

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/providerhost"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/internal/cluster"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/lease"
	"github.com/lockstep-sync/lockstep/internal/limit"
	"github.com/lockstep-sync/lockstep/state"
)

// Shared is what the runs of all tasks share: the host and the limits.
type Shared struct {
	host      *providerhost.Host
	Limiter   *limit.Limiter
	limits    []config.ProviderLimit
	pluginTLS bool

	mu      sync.Mutex
	folders map[string]providerhost.Folder // by task, as its last run left it
	warned  map[string][]string            // by task

	trying sync.Mutex
	tried  []providerhost.Provider // by Probe
}

// NewShared returns a Shared, which must be closed. keepWarm has providers started ahead of their runs.
// callEnded, if set, is told of each call to a hosted provider.
func NewShared(cfg *config.Config, client *consul.Client, log hclog.Logger, keepWarm bool, callEnded func(provider, method string, took time.Duration)) *Shared {
	options := providerhost.Options{CacheDir: filepath.Join(workdir.SharedDir(cfg), "host"), Logger: log}
	if keepWarm {
		options.WarmMemory = cfg.Driver.WarmProviderMemory
	}
	if callEnded != nil {
		options.Observe = func(call providerhost.Call, took time.Duration) { callEnded(call.Provider, call.Method, took) }
	}
	p := &Shared{
		host: providerhost.New(options), Limiter: limit.New(), limits: cfg.ProviderLimits, pluginTLS: cfg.Driver.PluginTLS,
		folders: map[string]providerhost.Folder{}, warned: map[string][]string{},
	}
	if ha := cfg.HighAvailability; ha != nil {
		p.Limiter = limit.NewShared(lease.Scope{Client: client, Namespace: ha.Namespace}, cluster.Prefix(ha)+"limits/", ha.SessionTTL)
	}
	return p
}

// Close ends the spare providers.
func (p *Shared) Close() {
	p.host.Close()
	p.Limiter.Close()
}

func (p *Shared) isLimited(name string) bool {
	return slices.ContainsFunc(p.limits, func(l config.ProviderLimit) bool {
		return l.Provider == name || strings.HasPrefix(l.Provider, name+".")
	})
}

// isNewWarning reports whether a task has not been given a warning yet.
func (p *Shared) isNewWarning(task, warning string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if slices.Contains(p.warned[task], warning) {
		return false
	}
	const remembered = 16 // a warning may quote what differs each time
	older := p.warned[task]
	p.warned[task] = append(older[max(0, len(older)-remembered):], warning)
	return true
}

// keepWarm starts a folder's providers for its task's next run.
func (p *Shared) keepWarm(task string, folder providerhost.Folder) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.folders[task] = folder
	p.host.Warm(folder)
}

// endSpares undoes keepWarm.
func (p *Shared) endSpares(task string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if folder, known := p.folders[task]; known {
		p.host.Forget(folder.Dir)
		delete(p.folders, task)
	}
}

// Expect starts a task's providers, if it has run here and they are not ready. It does not wait for them.
func (p *Shared) Expect(task string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if folder, known := p.folders[task]; known {
		p.host.Warm(folder)
	}
}

// Dismiss forgets a task, and ends the providers that wait for it.
func (p *Shared) Dismiss(task string) {
	p.endSpares(task)
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.warned, task)
}

// Probe says which of a folder's providers can be hosted. It starts each version of a provider only once.
func (p *Shared) Probe(ctx context.Context, folder providerhost.Folder) (uses []state.ProviderUse, err error) {
	found, err := p.try(ctx, folder)
	for _, provider := range found {
		uses = append(uses, useOf(provider))
	}
	return uses, err
}

func (p *Shared) try(ctx context.Context, folder providerhost.Folder) ([]providerhost.Provider, error) {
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
