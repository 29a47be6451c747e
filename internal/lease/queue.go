package lease

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

// deadPlacePoll is how often the place of a dead session is tried: the end of
// its lock-delay changes no key.
const deadPlacePoll = time.Second

// Place is a key in a queue, held by a session. A queue is a folder of such
// keys, in the order in which Consul created them. A dead session's place stays
// taken for LockDelay, as its locks do.
type Place struct {
	session *Session
	queue   string
	key     string
}

// NewPlace names a place in the queue under a prefix, without a request.
func (s *Session) NewPlace(prefix string) Place {
	return Place{session: s, queue: prefix, key: prefix + uuid.NewString()}
}

// Await joins the queue, and returns once fewer than size places are ahead. It
// calls waiting, once, if that is not so at once. It outlasts an outage for as
// long as the session does. Leave must follow, whatever it returns.
func (p Place) Await(ctx context.Context, size int, waiting func()) error {
	s := p.session
	// A request that is cut off may arrive after Leave, so this one is not.
	err := consul.RetryDuringOutage(s.ctx, func() error {
		_, err := s.Txn(s.ctx, &api.KVTxnOp{Verb: api.KVLock, Key: p.key, Session: s.ID})
		if errors.Is(err, ErrRefused) {
			s.end(s.lost("Consul refused the session a place in a queue").With("%v", err))
		}
		return consul.ExplainKeys(err, "joining "+p.queue, p.queue)
	})

	ctx, cancel := wait.Either(ctx, s.ctx)
	defer cancel()
	var index uint64
	for blockFor, told := time.Duration(0), false; err == nil; told = true {
		var ahead api.KVPairs
		err = consul.RetryDuringOutage(ctx, func() (err error) {
			ahead, index, err = p.ahead(ctx, index, blockFor)
			return err
		})
		if err != nil {
			break
		}
		if len(ahead) < size {
			return nil
		}
		blockFor = consul.BlockFor
		for _, pair := range ahead {
			if pair.Session == "" {
				blockFor = deadPlacePoll
				// Consul refuses this until the lock-delay is over.
				_, _ = s.Txn(ctx, &api.KVTxnOp{Verb: api.KVLock, Key: pair.Key, Session: s.ID}, &api.KVTxnOp{Verb: api.KVDelete, Key: pair.Key})
			}
		}
		if !told {
			waiting()
		}
	}
	switch {
	case s.ctx.Err() != nil: // the loss of the session says the most
		return context.Cause(s.ctx)
	case ctx.Err() != nil:
		return context.Cause(ctx)
	}
	return err
}

// ahead lists the places before this one, once the queue has changed from index or after blockFor.
func (p Place) ahead(ctx context.Context, index uint64, blockFor time.Duration) (api.KVPairs, uint64, error) {
	s := p.session
	pairs, index, err := s.List(ctx, p.queue, Block{index, blockFor})
	if err != nil {
		return nil, 0, consul.ExplainKeys(err, "reading "+p.queue, p.queue)
	}
	slices.SortFunc(pairs, func(a, b *api.KVPair) int { return cmp.Compare(a.CreateIndex, b.CreateIndex) })
	own := slices.IndexFunc(pairs, func(pair *api.KVPair) bool { return pair.Key == p.key && pair.Session == s.ID })
	if own < 0 {
		return nil, 0, s.lost("a place in a queue was taken from its session").With("%s no longer names the session", p.key)
	}
	return pairs[:own], index, nil
}

// Leave gives the place up.
func (p Place) Leave() error {
	ctx, cancel := context.WithTimeout(context.Background(), cleanupTimeout)
	defer cancel()
	_, err := p.session.Txn(ctx, &api.KVTxnOp{Verb: api.KVDelete, Key: p.key})
	return consul.ExplainKeys(err, "leaving "+p.queue, p.queue)
}

// LeaveAll gives up the session's places in every queue under a prefix.
func (s *Session) LeaveAll(prefix string) error {
	ctx, cancel := context.WithTimeout(context.Background(), cleanupTimeout)
	defer cancel()
	pairs, _, err := s.List(ctx, prefix, Now)
	err = consul.ExplainKeys(err, "reading "+prefix, prefix)
	for _, pair := range pairs {
		if pair.Session == s.ID {
			err = errors.Join(err, Place{session: s, queue: prefix, key: pair.Key}.Leave())
		}
	}
	return err
}
