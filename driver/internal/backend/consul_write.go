package backend

import (
	"context"
	"crypto/md5" //nolint:gosec // the backend's format
	"encoding/json"
	"fmt"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/internal/gzipped"
	"github.com/lockstep-sync/lockstep/internal/kv"
)

// WriteToConsul stores a state's file as Terraform would, whole or not at all. It needs no Terraform and no
// initialised folder, so any host can write back any number of states. The caller holds the lock.
func WriteToConsul(ctx context.Context, o Options, file []byte) error {
	c, value := newConsul(o), gzipped.Pack(file)
	if len(value) > kv.MaxValue {
		pointer := chunkPointer{Hash: fmt.Sprintf("%x", md5.Sum(file))} //nolint:gosec // as above
		for chunk := range slices.Chunk(value, kv.MaxValue) {
			key := fmt.Sprintf("%s%s/%d", c.chunksPrefix(), pointer.Hash, len(pointer.Chunks))
			if _, err := c.txn(ctx, &api.KVTxnOp{Verb: api.KVSet, Key: key, Value: chunk}); err != nil {
				return c.explain(err, "writing the state")
			}
			pointer.Chunks = append(pointer.Chunks, key)
		}
		value, _ = json.Marshal(pointer) // strings always encode
	}
	if _, err := c.txn(ctx, &api.KVTxnOp{Verb: api.KVSet, Key: c.key, Value: value}); err != nil {
		return c.explain(err, "writing the state")
	}
	return c.Sweep(ctx)
}
