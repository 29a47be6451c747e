package driver

import (
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/providerhost"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/internal/cluster"
	"github.com/lockstep-sync/lockstep/internal/lease"
	"github.com/lockstep-sync/lockstep/internal/limit"
)

// providers is what the runs of all tasks share: the host and the limits.
type providers struct {
	host      *providerhost.Host
	limiter   *limit.Limiter
	limits    []config.ProviderLimit
	pluginTLS bool

	mu      sync.Mutex
	folders map[string]providerhost.Folder // by task, as its last run left it
	warned  map[string][]string            // by task

	trying sync.Mutex
	tried  []providerhost.Provider // by TryProviders
}

func newProviders(o Options) *providers {
	options := providerhost.Options{CacheDir: filepath.Join(workdir.SharedDir(o.Config), "host"), Logger: o.Log}
	if o.KeepWarm {
		options.WarmMemory = o.Config.Driver.WarmProviderMemory
	}
	if o.CallEnded != nil {
		options.Observe = func(call providerhost.Call, took time.Duration) { o.CallEnded(call.Provider, call.Method, took) }
	}
	p := &providers{
		host: providerhost.New(options), limiter: limit.New(), limits: o.Config.ProviderLimits, pluginTLS: o.Config.Driver.PluginTLS,
		folders: map[string]providerhost.Folder{}, warned: map[string][]string{},
	}
	if ha := o.Config.HighAvailability; ha != nil {
		p.limiter = limit.NewShared(lease.Scope{Client: o.Consul, Namespace: ha.Namespace}, cluster.Prefix(ha)+"limits/", ha.SessionTTL)
	}
	return p
}

func (p *providers) close() {
	p.host.Close()
	p.limiter.Close()
}

func (p *providers) isLimited(name string) bool {
	return slices.ContainsFunc(p.limits, func(l config.ProviderLimit) bool {
		return l.Provider == name || strings.HasPrefix(l.Provider, name+".")
	})
}

// isNews reports whether a task has not been given a warning yet.
func (p *providers) isNews(task, warning string) bool {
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
func (p *providers) keepWarm(task string, folder providerhost.Folder) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.folders[task] = folder
	p.host.Warm(folder)
}

// letCool undoes keepWarm.
func (p *providers) letCool(task string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if folder, known := p.folders[task]; known {
		p.host.Forget(folder.Dir)
		delete(p.folders, task)
	}
}

// Limiter keeps provider_limit. A run must have its turn before it takes its lock.
func (d *Driver) Limiter() *limit.Limiter { return d.providers.limiter }

// Expect says that a task will run soon, so that its providers are started
// now, unless they are ready. It does not wait for them.
func (d *Driver) Expect(task string) {
	p := d.providers
	p.mu.Lock()
	defer p.mu.Unlock()
	if folder, known := p.folders[task]; known {
		p.host.Warm(folder)
	}
}

// Dismiss ends the providers that wait for a task which will not run here again.
func (d *Driver) Dismiss(task string) {
	p := d.providers
	p.letCool(task)
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.warned, task)
}
