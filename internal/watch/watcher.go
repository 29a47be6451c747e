// Package watch follows Consul for tasks. Each distinct query has one watch,
// however many tasks share it, and a task reads only complete answers.
package watch

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/hcat"
	vault "github.com/hashicorp/vault/api"

	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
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
	epoch      int              // rises when Consul is found to have gone back in time
	reached    snapshot.Indexes // the highest indexes that probes have seen in this epoch
	lastAnswer time.Time        // to a probe
	probeError *failure.Error   // of the latest probe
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
