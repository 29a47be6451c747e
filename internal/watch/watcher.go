// Package watch follows Consul for tasks. Each distinct query has one watch,
// however many tasks share it, and a task reads only complete answers.
package watch

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/hcat"
	vault "github.com/hashicorp/vault/api"

	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
)

const (
	// unhealthyAfter is how long Consul may fail before Health says so.
	unhealthyAfter = 10 * time.Second
	probeInterval  = time.Second
)

// Watcher owns the watches.
type Watcher struct {
	client      *consul.Client
	kvNamespace string
	log         hclog.Logger
	loops       *hcat.Watcher
	budget      *budget
	errors      atomic.Uint64

	// mu guards the fields below, and those of every watch and subscription.
	mu         sync.Mutex
	watches    map[query]*watch
	generation int
	lastAnswer time.Time      // to a probe
	probeError *failure.Error // of the latest probe
}

// New returns a Watcher. kvNamespace is for key queries that name none.
func New(client *consul.Client, kvNamespace string, log hclog.Logger) *Watcher {
	return &Watcher{
		client:      client,
		kvNamespace: kvNamespace,
		log:         log,
		loops:       hcat.NewWatcher(hcat.WatcherInput{Clients: noClients{}}),
		budget:      newBudget(),
		watches:     map[query]*watch{},
		lastAnswer:  time.Now(),
	}
}

// Run probes Consul for Health until ctx ends. A blocking query can't do that:
// it looks the same whether Consul has hung or has nothing new.
func (w *Watcher) Run(ctx context.Context) {
	for {
		err := w.client.CheckLeader(ctx, unhealthyAfter/2)
		if ctx.Err() != nil {
			return
		}
		w.mu.Lock()
		switch {
		case err != nil && w.probeError == nil:
			w.log.Warn("Consul is not available", "code", failure.CodeOf(err), "error", err)
		case err == nil && w.probeError != nil:
			w.log.Info("Consul is available again")
		}
		if w.probeError = failure.From(err, failure.ConsulUnreachable); err == nil {
			w.lastAnswer = time.Now()
		}
		w.mu.Unlock()
		select {
		case <-ctx.Done():
			return
		case <-time.After(probeInterval):
		}
	}
}

// AwaitService returns once Consul serves a consistent read, or after limit. An
// agent goes on naming a dead leader for a while, so asking for that won't do.
func (w *Watcher) AwaitService(ctx context.Context, limit time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	_ = consul.Persist(ctx, func() error {
		_, err := query{kind: kindKey, name: "lockstep-probe"}.ask(w.client, (&api.QueryOptions{RequireConsistent: true}).WithContext(ctx))
		return err
	})
}

// Health returns why Consul has been unreachable or refusing for 10 s, or nil.
func (w *Watcher) Health() *failure.Error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.probeError != nil && time.Since(w.lastAnswer) >= unhealthyAfter {
		return w.probeError
	}
	// A bad filter or one forbidden key is a task's trouble, and not Consul's.
	var refusal *failure.Error
	refused := 0
	for _, watch := range w.watches {
		if watch.err != nil && watch.err.Code != failure.InputInvalid && time.Since(watch.failingSince) >= unhealthyAfter {
			refusal = watch.err
			refused++
		}
	}
	if refused == len(w.watches) || refusal != nil && consul.UnknownToken(refusal) {
		return refusal
	}
	return nil
}

// Stats returns the number of watches, and of requests that have failed.
func (w *Watcher) Stats() (watches int, errors uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.watches), w.errors.Load()
}

// listener is told, with Watcher.mu held, that a watch has news. It must not block.
type listener interface {
	changed(q query, before, now *answer)
}

// attach returns the watch of q, which it starts if l is the first to ask.
func (w *Watcher) attach(q query, l listener) *watch {
	shared := w.watches[q]
	if shared == nil {
		w.generation++
		shared = newWatch(w, q, w.generation)
		w.watches[q] = shared
		w.loops.Track(shared, shared)
		w.loops.Poll(shared)
	}
	shared.listeners[l] = true
	return shared
}

func (w *Watcher) detach(shared *watch, l listener) {
	if delete(shared.listeners, l); len(shared.listeners) > 0 || w.watches[shared.query] != shared {
		return
	}
	delete(w.watches, shared.query)
	shared.stopPolling()
	// In any other order, hcat can panic.
	w.loops.MarkForSweep(shared)
	w.loops.Sweep(shared)
	w.loops.Deregister(shared)
}

// noClients stands in for hcat's own client set, which skips TLS verification.
type noClients struct{}

func (noClients) Consul() *api.Client  { return nil }
func (noClients) Vault() *vault.Client { return nil }
func (noClients) Env() []string        { return nil }
func (noClients) Stop()                {}
