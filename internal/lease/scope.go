package lease

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/internal/consul"
)

// Scope is where a session and its keys live.
type Scope struct {
	Client     *consul.Client
	Datacenter string
	Namespace  string
}

// Query returns the options for a read in the scope. It is consistent: a server that has just
// started would otherwise answer from half of its log, with a lock or a record as it once was.
func (s Scope) Query(ctx context.Context) *api.QueryOptions {
	return (&api.QueryOptions{Datacenter: s.Datacenter, Namespace: s.Namespace, RequireConsistent: true}).WithContext(ctx)
}

// Write returns the options for a write in the scope.
func (s Scope) Write(ctx context.Context) *api.WriteOptions {
	return (&api.WriteOptions{Datacenter: s.Datacenter, Namespace: s.Namespace}).WithContext(ctx)
}

// Block makes a read wait until what it reads has changed from Index, or until For has passed.
type Block struct {
	Index uint64
	For   time.Duration
}

// Now is for a read that does not wait.
var Now Block

// After waits for as long as any blocking query does.
func After(index uint64) Block { return Block{index, consul.BlockFor} }

// Get reads a key, which is nil if it is absent. Like List and Keys, it
// returns the index for the next Block, which is 0 after an error.
func (s Scope) Get(ctx context.Context, key string, b Block) (*api.KVPair, uint64, error) {
	return read(ctx, s, b, key, s.Client.KV().Get)
}

// List reads the keys with a prefix, and their values.
func (s Scope) List(ctx context.Context, prefix string, b Block) (api.KVPairs, uint64, error) {
	return read(ctx, s, b, prefix, s.Client.KV().List)
}

// Keys is List without the values.
func (s Scope) Keys(ctx context.Context, prefix string, b Block) ([]string, uint64, error) {
	return read(ctx, s, b, prefix, func(prefix string, o *api.QueryOptions) ([]string, *api.QueryMeta, error) {
		return s.Client.KV().Keys(prefix, "", o)
	})
}

func read[T any](ctx context.Context, s Scope, b Block, path string, ask func(string, *api.QueryOptions) (T, *api.QueryMeta, error)) (T, uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, max(requestTimeout, b.For+consul.BlockLimit-consul.BlockFor))
	defer cancel()
	options := s.Query(ctx)
	options.WaitIndex, options.WaitTime = b.Index, b.For
	found, meta, err := ask(path, options)
	if err != nil {
		return found, 0, err
	}
	return found, max(meta.LastIndex, 1), nil
}

// Txn carries out key operations, all or none.
func (s Scope) Txn(ctx context.Context, ops ...*api.KVTxnOp) ([]*api.KVPair, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	ok, response, err := s.Client.Transact(ops, s.Query(ctx))
	if err != nil {
		return nil, err
	}
	if !ok {
		var reasons []string
		for _, e := range response.Errors {
			reasons = append(reasons, e.What)
		}
		return nil, fmt.Errorf("%w: %s", ErrRefused, strings.Join(reasons, "; "))
	}
	pairs := make([]*api.KVPair, len(response.Results))
	for i, result := range response.Results {
		pairs[i] = result.KV
	}
	return pairs, nil
}

// Changed returns the keys that no longer have their ModifyIndex, which is 0 for one
// that was absent. It transfers no value, and makes one request for every 64 keys.
func (s Scope) Changed(ctx context.Context, indexes map[string]uint64) (map[string]bool, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	changed := map[string]bool{}
	for keys := range slices.Chunk(slices.Collect(maps.Keys(indexes)), consul.MaxTxnOps) {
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

// ModifyIndex returns a key's index for Changed, which is 0 if the key is absent.
func (s Scope) ModifyIndex(ctx context.Context, key string) (uint64, error) {
	pair, _, err := s.Get(ctx, key, Now)
	if pair == nil {
		return 0, err
	}
	return pair.ModifyIndex, nil
}

// ErrRefused is matched by the error of a transaction that Consul rolled back.
var ErrRefused = errors.New("transaction refused")
