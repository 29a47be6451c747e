package store

import (
	"context"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/internal/lease"
	"github.com/lockstep-sync/lockstep/state"
)

// WitnessKey is the place of a state.Witness.
type WitnessKey struct {
	Scope lease.Scope
	Key   string
}

// Load returns nil if there is none. One that is damaged is later than any, so it proves no loss. The index is for Save.
func (k WitnessKey) Load(ctx context.Context) (_ *state.Witness, index uint64, err error) {
	pair, _, err := k.Scope.Get(ctx, k.Key, lease.Now)
	if pair == nil {
		return nil, 0, consul.ExplainKeys(err, "reading "+k.Key, k.Key)
	}
	witness, err := kv.Decode[state.Witness](pair.Value)
	if err != nil {
		witness.Stamp = time.Now()
	}
	return &witness, pair.ModifyIndex, nil
}

// Save fails if another has written since index.
func (k WitnessKey) Save(ctx context.Context, witness state.Witness, index uint64) error {
	_, err := k.Scope.Txn(ctx, &api.KVTxnOp{Verb: api.KVCAS, Key: k.Key, Value: kv.Encode(witness), Index: index})
	return consul.ExplainKeys(err, "writing "+k.Key, k.Key)
}

// Delete removes the witness of a state that is gone for good.
func (k WitnessKey) Delete(ctx context.Context) error {
	_, err := k.Scope.Txn(ctx, &api.KVTxnOp{Verb: api.KVDelete, Key: k.Key})
	return consul.ExplainKeys(err, "deleting "+k.Key, k.Key)
}
