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
func (s *keyBatcher) unchanged(ctx context.Context, q source.Batchable, digest [sha256.Size]byte) bool {
	b, place := s.join(q)
	select {
	case <-b.done:
		return b.digests != nil && b.digests[place] == digest
	case <-ctx.Done():
		return false
	}
}

func (s *keyBatcher) join(q source.Batchable) (b *batch, place int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	b = s.open[q.Batch()]
	if b == nil || len(b.queries) == consul.MaxTxnOps {
		b = &batch{done: make(chan struct{})}
		s.open[q.Batch()] = b
		time.AfterFunc(gatherFor, func() { s.send(q.Batch(), b) })
	}
	b.queries = append(b.queries, q)
	return b, len(b.queries) - 1
}

func (s *keyBatcher) send(key source.Query, b *batch) {
	defer close(b.done)
	s.mu.Lock()
	if s.open[key] == b {
		delete(s.open, key)
	}
	s.mu.Unlock()

	ctx, cancel := context.WithTimeout(context.Background(), probeInterval)
	defer cancel()
	release, err := s.budget.request(ctx)
	if err != nil {
		return
	}
	defer release()
	b.digests, _ = source.Digests(ctx, s.client, b.queries) // each then reads for itself, and meets any error there
}
