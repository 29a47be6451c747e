package kv

import (
	"context"

	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/lease"
)

// ConsulKey is a single key that several hosts write with no lock.
type ConsulKey struct {
	Scope lease.Scope
	Key   string
}

// Get returns the index that Swap needs. It is 0 if the key is absent.
func (k ConsulKey) Get(ctx context.Context) (value []byte, index uint64, err error) {
	pair, _, err := k.Scope.Get(ctx, k.Key, lease.Now)
	if pair == nil {
		return nil, 0, consul.ExplainKeys(err, "reading "+k.Key, k.Key)
	}
	return pair.Value, pair.ModifyIndex, nil
}

// Swap fails if another has written since index.
func (k ConsulKey) Swap(ctx context.Context, value []byte, index uint64) error {
	_, err := k.Scope.Txn(ctx, &api.KVTxnOp{Verb: api.KVCAS, Key: k.Key, Value: value, Index: index})
	return consul.ExplainKeys(err, "writing "+k.Key, k.Key)
}

// Delete removes the key, and none that it is a prefix of.
func (k ConsulKey) Delete(ctx context.Context) error {
	_, err := k.Scope.Txn(ctx, &api.KVTxnOp{Verb: api.KVDelete, Key: k.Key})
	return consul.ExplainKeys(err, "deleting "+k.Key, k.Key)
}
