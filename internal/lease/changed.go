package lease

import (
	"context"
	"maps"
	"slices"

	"github.com/hashicorp/consul/api"
)

// Changed returns those of some keys that no longer have their ModifyIndex, which is 0 for one
// that was absent. It transfers no value, and makes one request for every 64 keys.
func (s Scope) Changed(ctx context.Context, indexes map[string]uint64) (map[string]bool, error) {
	const mostOps = 64
	ctx, cancel := context.WithTimeout(ctx, requestLimit)
	defer cancel()
	changed := map[string]bool{}
	for keys := range slices.Chunk(slices.Collect(maps.Keys(indexes)), mostOps) {
		ops := make([]*api.KVTxnOp, len(keys))
		for i, key := range keys {
			ops[i] = &api.KVTxnOp{Verb: api.KVCheckIndex, Key: key, Index: indexes[key]}
			if indexes[key] == 0 {
				ops[i].Verb = api.KVCheckNotExists
			}
		}
		_, response, err := s.Client.Transact(ops, s.Query(ctx))
		if err != nil {
			return nil, err
		}
		for _, refusal := range response.Errors { // Consul goes on past the first
			if refusal.OpIndex < len(keys) {
				changed[keys[refusal.OpIndex]] = true
			}
		}
	}
	return changed, nil
}

// ModifyIndex returns a key's, for Changed.
func (s Scope) ModifyIndex(ctx context.Context, key string) (uint64, error) {
	pair, _, err := s.Get(ctx, key, Now)
	if pair == nil {
		return 0, err
	}
	return pair.ModifyIndex, nil
}
