package watch

import (
	"context"
	"crypto/sha256"
	"sync"
	"time"

	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/watch/internal/source"
)

// gatherFor lets the pollers that one change has woken meet in a batch.
const gatherFor = 20 * time.Millisecond

// keyBatcher tells polled keys whether they have changed, many with one request. All
// that Consul says of its keys as a whole is that some key has.
type keyBatcher struct {
	client *consul.Client
	budget *budget

	mu   sync.Mutex
	open map[source.Query]*batch
}

type batch struct {
	queries []source.Batchable
	digests [][sha256.Size]byte // nil if the request failed
	done    chan struct{}
}

// unchanged reports whether a query's answer is known to have this digest still.
func (k *keyBatcher) unchanged(ctx context.Context, q source.Batchable, digest [sha256.Size]byte) bool {
	b, place := k.join(q)
	select {
	case <-b.done:
		return b.digests != nil && b.digests[place] == digest
	case <-ctx.Done():
		return false
	}
}

func (k *keyBatcher) join(q source.Batchable) (b *batch, place int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	b = k.open[q.Batch()]
	if b == nil || len(b.queries) == consul.MaxTxnOps {
		b = &batch{done: make(chan struct{})}
		k.open[q.Batch()] = b
		time.AfterFunc(gatherFor, func() { k.send(q.Batch(), b) })
	}
	b.queries = append(b.queries, q)
	return b, len(b.queries) - 1
}

func (k *keyBatcher) send(key source.Query, b *batch) {
	defer close(b.done)
	k.mu.Lock()
	if k.open[key] == b {
		delete(k.open, key)
	}
	k.mu.Unlock()

	ctx, cancel := context.WithTimeout(context.Background(), probeInterval)
	defer cancel()
	release, err := k.budget.request(ctx)
	if err != nil {
		return
	}
	defer release()
	b.digests, _ = source.Digests(ctx, k.client, b.queries) // each then reads for itself, and meets any error there
}
