package source

import (
	"context"
	"crypto/sha256"
	"errors"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/internal/consul"
)

// Batchable is a query of keys. Many in one scope can be checked with one request.
type Batchable interface {
	Query
	// Batch is equal for queries that can share a request.
	Batch() Query
	tree() (path string, whole bool)
}

func (q keyQuery) Batch() Query            { return allKeysQuery{q.scope} }
func (q keyQuery) tree() (string, bool)    { return q.path, false }
func (q prefixQuery) Batch() Query         { return allKeysQuery{q.scope} }
func (q prefixQuery) tree() (string, bool) { return q.path, true }

// Digests returns the digest that the answer to each query would have now.
func Digests(ctx context.Context, client *consul.Client, queries []Batchable) ([][sha256.Size]byte, error) {
	options := queries[0].Options(ctx)
	var operations []*api.KVTxnOp
	for _, q := range queries {
		path, _ := q.tree() // a plain get would fail the whole for a missing key
		operations = append(operations, &api.KVTxnOp{Verb: api.KVGetTree, Key: path})
	}
	done, reply, err := client.Transact(operations, options)
	if err != nil || !done {
		return nil, errors.Join(errors.New("the keys could not be read together"), err)
	}
	var pairs []*api.KVPair
	for _, result := range reply.Results {
		if result.KV != nil {
			pairs = append(pairs, result.KV)
		}
	}
	digests := make([][sha256.Size]byte, len(queries))
	for i, q := range queries {
		path, whole := q.tree()
		digests[i] = answerOfKeys(slices.DeleteFunc(slices.Clone(pairs), func(pair *api.KVPair) bool {
			return pair.Key != path && (!whole || !strings.HasPrefix(pair.Key, path))
		})...).Digest
	}
	return digests, nil
}
