package watch

import (
	"context"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

const (
	// unhealthyAfter is how long Consul may fail before Health says so.
	unhealthyAfter = 10 * time.Second
	probeInterval  = 2 * time.Second
	// probeName names neither a key nor a node, so that asking for it costs nothing.
	probeName = "lockstep-probe"
)

// Run probes Consul until ctx ends, for two things that a blocking query can't
// show. It looks the same whether Consul has hung or has nothing new. And one
// that reaches a rebuilt Consul with no error in between waits for an index
// that may be far in the future.
func (w *Watcher) Run(ctx context.Context) {
	for {
		err := w.client.CheckLeader(ctx, unhealthyAfter/2)
		if ctx.Err() != nil {
			return
		}
		w.noteProbe(err)
		w.mu.Lock()
		reached := w.highestIndexes
		w.mu.Unlock()
		w.noteIndexes(w.confirmedIndexes(ctx, reached))
		if !wait.Sleep(ctx, probeInterval) {
			return
		}
	}
}

func (w *Watcher) noteProbe(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case err != nil && w.probeError == nil:
		w.log.Warn("Consul is not available", "code", failure.CodeOf(err), "error", err)
	case err == nil && w.probeError != nil:
		w.log.Info("Consul is available again")
	}
	w.probeError = failure.From(err, failure.ConsulUnreachable)
	if err != nil {
		w.lastFailure = time.Now()
	} else {
		w.lastAnswer = time.Now()
	}
}

// RecentlyHealthy reports whether Consul has answered every recent probe. If so, a query that fails has a cause of its own.
func (w *Watcher) RecentlyHealthy() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return time.Since(w.lastFailure) >= unhealthyAfter && time.Since(w.lastAnswer) < unhealthyAfter
}

// confirmedIndexes asks again if they are behind some others. A server that has just
// started answers while it replays its log, and only a consistent read waits for that.
func (w *Watcher) confirmedIndexes(ctx context.Context, others snapshot.Indexes) snapshot.Indexes {
	if indexes := w.indexes(ctx, defaultConsistency); !indexes.Behind(others) {
		return indexes
	}
	return w.indexes(ctx, consistent)
}

// indexes returns the indexes of all keys and of all nodes, or 0 for one that is unknown.
func (w *Watcher) indexes(ctx context.Context, mode consistency) (indexes snapshot.Indexes) {
	ctx, cancel := context.WithTimeout(ctx, probeInterval)
	defer cancel()
	options := (&api.QueryOptions{RequireConsistent: mode == consistent}).WithContext(ctx)
	if _, meta, err := w.client.KV().Keys(w.client.OwnPath()+"/"+probeName+"/", "", options); err == nil {
		indexes[0] = meta.LastIndex
	}
	if _, meta, err := w.client.Catalog().Node(probeName, options); err == nil {
		indexes[1] = meta.LastIndex
	}
	return indexes
}

// noteIndexes starts a new epoch if Consul has gone back in time.
func (w *Watcher) noteIndexes(indexes snapshot.Indexes) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !indexes.Behind(w.highestIndexes) {
		w.highestIndexes = snapshot.Indexes{max(w.highestIndexes[0], indexes[0]), max(w.highestIndexes[1], indexes[1])}
		return
	}
	w.log.Warn("Consul's index went backwards: it was rebuilt or restored")
	w.highestIndexes = indexes
	w.startEpoch()
}

// AwaitConsistentRead returns once Consul serves a consistent read, or after limit. An
// agent goes on naming a dead leader for a while, so asking for that won't do.
func (w *Watcher) AwaitConsistentRead(ctx context.Context, limit time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	_ = consul.RetryDuringOutage(ctx, func() error {
		_, _, err := w.client.Catalog().Node(probeName, (&api.QueryOptions{RequireConsistent: true}).WithContext(ctx))
		return consul.Explain(err, "waiting for it", "")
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
		if watch.err != nil && !consul.IsQuerySpecific(watch.err) && time.Since(watch.failingSince) >= unhealthyAfter {
			refusal = watch.err
			refused++
		}
	}
	if refused == len(w.watches) || refusal != nil && consul.IsUnknownToken(refusal) {
		return refusal
	}
	return nil
}

// epoch is a stretch of time in which Consul's indexes only rise. It ends when
// Consul is found to have been rebuilt or restored, and then no index or answer
// from it means anything.
type epoch struct {
	ctx context.Context
	end context.CancelFunc
}

func newEpoch() *epoch {
	ctx, cancel := context.WithCancel(context.Background())
	return &epoch{ctx: ctx, end: cancel}
}

func (w *Watcher) currentEpoch() *epoch {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.epoch
}

// startEpoch makes every watch read again. Until one has, its answer is
// unknown. The caller holds w.mu.
func (w *Watcher) startEpoch() {
	w.epoch.end()
	w.epoch = newEpoch()
	for _, shared := range w.watches {
		shared.forget()
	}
}
