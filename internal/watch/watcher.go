// Package watch follows Consul for tasks. Each distinct query has one watch,
// however many tasks share it, and a task reads only complete answers.
//
// An answer goes from Consul to a [fetcher], through hcat to a [watch], which
// wakes each [Subscription]. What the queries are is left to package source.
package watch

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/watch/internal/source"
)

// Watcher owns the watches. They work whether or not Run is called, and their
// goroutines end when the last subscription is closed.
type Watcher struct {
	client      *consul.Client
	kvNamespace string
	log         hclog.Logger
	budget      *budget
	keyBatcher  *keyBatcher
	errors      atomic.Uint64

	// mu guards the fields below, and those of every watch and subscription.
	mu             sync.Mutex
	loops          *loops
	watches        map[source.Query]*watch
	started        int // watches so far
	epoch          *epoch
	highestIndexes snapshot.Indexes // the highest indexes that probes have seen in this epoch
	lastAnswer     time.Time        // to a probe
	lastFailure    time.Time        // of one
	probeError     *failure.Error   // of the latest probe
}

// New returns a Watcher. kvNamespace is for key queries that name none.
func New(client *consul.Client, kvNamespace string, log hclog.Logger) *Watcher {
	budget := newBudget()
	return &Watcher{
		client:      client,
		kvNamespace: kvNamespace,
		log:         log,
		budget:      budget,
		keyBatcher:  &keyBatcher{client: client, budget: budget, open: map[source.Query]*batch{}},
		loops:       newLoops(),
		watches:     map[source.Query]*watch{},
		epoch:       newEpoch(),
		lastAnswer:  time.Now(),
	}
}

// Stats returns the number of watches, and of requests that have failed.
func (w *Watcher) Stats() (watches int, errors uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.watches), w.errors.Load()
}

// attach returns the watch of q, which it starts if l is the first to ask.
// The caller holds w.mu.
func (w *Watcher) attach(q source.Query, l listener) *watch {
	shared := w.watches[q]
	if shared == nil {
		w.started++
		shared = newWatch(w, q, w.started)
		w.watches[q] = shared
		w.loops.start(shared.fetcher, shared)
	}
	shared.listeners[l] = true
	return shared
}

// detach ends a watch if l was its last listener. The caller holds w.mu.
func (w *Watcher) detach(shared *watch, l listener) {
	delete(shared.listeners, l)
	if len(shared.listeners) > 0 {
		return
	}
	delete(w.watches, shared.query)
	w.loops.stop(shared)
	shared.fetcher.poller.stop()
}
