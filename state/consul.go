package state

import (
	"context"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/lease"
)

// Consul takes 64 operations in a transaction, and 512 KiB of JSON, in which
// values are a third longer.
const (
	maxTxnOps   = 58
	maxTxnBytes = 360 << 10
	readLimit   = 20 * time.Second
)

// OpenConsul returns a cluster's store, whose keys start with prefix.
func OpenConsul(scope lease.Scope, prefix string, history int) *Store {
	return &Store{db: consulDB{scope: scope, prefix: prefix, txn: scope.Txn}, history: history}
}

// Fenced returns a view of a cluster's store whose writes fail once lock is
// lost. A single daemon's store needs no fence, and is returned as it is.
func (s *Store) Fenced(lock *lease.Lock) *Store {
	db, shared := s.inConsul()
	if !shared || lock == nil {
		return s
	}
	db.txn = lock.Fenced
	fenced := *s
	fenced.db = db
	if mirrored, ok := s.db.(mirroredDB); ok {
		fenced.db = mirroredDB{db, mirrored.mirror}
	}
	return &fenced
}

func (s *Store) inConsul() (db consulDB, shared bool) {
	if mirrored, ok := s.db.(mirroredDB); ok {
		return mirrored.consulDB, true
	}
	db, shared = s.db.(consulDB)
	return db, shared
}

// AwaitOverrides returns a new index once another member may have changed the
// overrides since index. On a single daemon's store it waits for ctx.
func (s *Store) AwaitOverrides(ctx context.Context, index uint64) (uint64, error) {
	return s.await(ctx, overridesPrefix, index)
}

func (s *Store) await(ctx context.Context, prefix string, index uint64) (uint64, error) {
	db, shared := s.inConsul()
	if !shared {
		<-ctx.Done()
		return 0, ctx.Err()
	}
	ctx, cancel := context.WithTimeout(ctx, consul.BlockFor+readLimit)
	defer cancel()
	options := db.scope.Query(ctx)
	options.WaitIndex, options.WaitTime = index, consul.BlockFor
	_, meta, err := db.scope.Client.KV().Keys(db.prefix+prefix, "", options)
	if err != nil {
		return 0, db.explain(err, "watching")
	}
	return max(meta.LastIndex, 1), nil
}

type consulDB struct {
	scope  lease.Scope
	prefix string
	txn    func(context.Context, ...*api.KVTxnOp) ([]*api.KVPair, error)
}

func (c consulDB) explain(err error, doing string) error {
	if err == nil {
		return nil
	}
	return consul.Explain(err, doing+" "+c.prefix, consul.WriteRule(c.prefix))
}

func (c consulDB) get(ctx context.Context, key string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, readLimit)
	defer cancel()
	pair, _, err := c.scope.Client.KV().Get(c.prefix+key, c.scope.Query(ctx))
	if pair == nil {
		return nil, c.explain(err, "reading")
	}
	return pair.Value, nil
}

func (c consulDB) keys(ctx context.Context, prefix string) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, readLimit)
	defer cancel()
	keys, _, err := c.scope.Client.KV().Keys(c.prefix+prefix, "", c.scope.Query(ctx))
	for i, key := range keys {
		keys[i] = strings.TrimPrefix(key, c.prefix)
	}
	return keys, c.explain(err, "reading")
}

func (c consulDB) list(ctx context.Context, prefix string) ([][]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, readLimit)
	defer cancel()
	pairs, _, err := c.scope.Client.KV().List(c.prefix+prefix, c.scope.Query(ctx))
	values := make([][]byte, len(pairs))
	for i, pair := range pairs {
		values[i] = pair.Value
	}
	return values, c.explain(err, "reading")
}

// commit uses as few transactions as Consul's limits allow.
func (c consulDB) commit(ctx context.Context, writes []write) error {
	var batch []*api.KVTxnOp
	size := 0
	for _, w := range writes {
		if len(w.value) > maxTxnBytes {
			return failure.New(failure.InputInvalid, "%s would take %d KiB, and Consul has room for %d", w.key, len(w.value)>>10, maxTxnBytes>>10)
		}
		isVersion := strings.HasPrefix(w.key, versionsPrefix) // which is small, and goes with its record
		if !isVersion && (len(batch) >= maxTxnOps || size+len(w.value) > maxTxnBytes) {
			if _, err := c.txn(ctx, batch...); err != nil {
				return c.explain(err, "writing")
			}
			batch, size = nil, 0
		}
		op := &api.KVTxnOp{Verb: api.KVSet, Key: c.prefix + w.key, Value: w.value}
		if w.value == nil {
			op.Verb = api.KVDeleteTree
		}
		batch, size = append(batch, op), size+len(w.value)
	}
	_, err := c.txn(ctx, batch...)
	return c.explain(err, "writing")
}

func (consulDB) close() error { return nil }
