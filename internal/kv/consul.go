package kv

import (
	"context"
	"errors"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/lease"
)

// Consul takes 64 operations in a transaction, and 512 KiB of JSON, in which values are a third longer.
const (
	maxTxnOps = 58
	// MaxValue is the size of the largest value that Consul takes.
	MaxValue = 360 << 10
)

// Consul is a folder of keys in Consul.
type Consul struct {
	Prefix string

	scope lease.Scope
	write func(context.Context, ...*api.KVTxnOp) ([]*api.KVPair, error)
}

// InConsul returns the store whose keys start with prefix.
func InConsul(scope lease.Scope, prefix string) Consul { return Consul{prefix, scope, scope.Txn} }

// Fenced returns a view whose writes fail once lock is lost. A nil lock is no fence.
func (c Consul) Fenced(lock *lease.Lock) Consul {
	if lock != nil {
		c.write = lock.Fenced
	}
	return c
}

// ReadOnly returns a view whose writes all fail.
func (c Consul) ReadOnly() Consul {
	c.write = func(context.Context, ...*api.KVTxnOp) ([]*api.KVPair, error) { return nil, errors.ErrUnsupported }
	return c
}

func (c Consul) explain(err error, doing string) error {
	return consul.ExplainKeys(err, doing+" "+c.Prefix, c.Prefix)
}

func (c Consul) Get(ctx context.Context, key string) ([]byte, error) {
	pair, _, err := c.scope.Get(ctx, c.Prefix+key, lease.Now)
	if pair == nil {
		return nil, c.explain(err, "reading")
	}
	return pair.Value, nil
}

func (c Consul) List(ctx context.Context, prefix string) (pairs []Pair, err error) {
	found, _, err := c.scope.List(ctx, c.Prefix+prefix, lease.Now)
	for _, pair := range found {
		pairs = append(pairs, Pair{strings.TrimPrefix(pair.Key, c.Prefix), pair.Value})
	}
	return pairs, c.explain(err, "reading")
}

func (c Consul) Keys(ctx context.Context, prefix string) ([]string, error) {
	keys, _, err := c.scope.Keys(ctx, c.Prefix+prefix, lease.Now)
	for i, key := range keys {
		keys[i] = strings.TrimPrefix(key, c.Prefix)
	}
	return keys, c.explain(err, "reading")
}

func (c Consul) Watch(ctx context.Context, prefix string, index uint64) (uint64, error) {
	_, index, err := c.scope.Keys(ctx, c.Prefix+prefix, lease.After(index))
	return index, c.explain(err, "watching")
}

// Commit uses as few transactions as Consul's limits allow.
func (c Consul) Commit(ctx context.Context, writes ...Pair) (err error) {
	for len(writes) > 0 && err == nil {
		var batch []*api.KVTxnOp
		size := 0
		for _, w := range writes {
			if len(w.Value) > MaxValue {
				return failure.New(failure.InputInvalid, "%s would take %d KiB, and Consul has room for %d", w.Key, len(w.Value)>>10, MaxValue>>10)
			}
			isVersion := strings.HasPrefix(w.Key, versionsPrefix) // which is small, and goes with its record
			if size += len(w.Value); !isVersion && (len(batch) >= maxTxnOps || size > MaxValue) {
				break
			}
			op := &api.KVTxnOp{Verb: api.KVSet, Key: c.Prefix + w.Key, Value: w.Value}
			if w.Value == nil {
				op.Verb = api.KVDeleteTree
			}
			batch = append(batch, op)
		}
		_, err = c.write(ctx, batch...)
		writes = writes[len(batch):]
	}
	return c.explain(err, "writing")
}
