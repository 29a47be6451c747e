package source

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

// keyQuery asks for one key.
type keyQuery struct {
	scope
	path string
}

func (q keyQuery) String() string { return q.describe("key", q.path) }

func (q keyQuery) Facts() Facts {
	return Facts{Rule: consul.Rule("key", q.path, "read"), Wakers: []Waker{{Query: allKeysQuery{q.scope}}}}
}

func (q keyQuery) fetch(client *consul.Client, options *api.QueryOptions) (Answer, *api.QueryMeta, error) {
	pair, meta, err := client.KV().Get(q.path, options)
	if pair == nil {
		return answerOfKeys(), meta, err
	}
	return answerOfKeys(pair), meta, err
}

func answerOfKeys(pairs ...*api.KVPair) Answer {
	answer := Answer{keys: make(map[string]string, len(pairs))}
	for _, pair := range pairs {
		answer.keys[pair.Key] = string(pair.Value)
	}
	sum := sha256.New()
	fmt.Fprintln(sum, "[null,null]") // the stored form begins so
	for _, key := range slices.Sorted(maps.Keys(answer.keys)) {
		fmt.Fprintf(sum, "%q%q", key, answer.keys[key]) // JSON would blur bytes that aren't UTF-8
	}
	sum.Sum(answer.Digest[:0])
	return answer
}

// keysInput puts a key, or those under a prefix, into the consul_kv variable.
type keysInput struct {
	query Query
	path  string
}

func (in keysInput) Query() Query { return in.query }

func (in keysInput) View(answer *Answer) View {
	view := View{Key: in.query.String(), Count: len(answer.keys), Entries: entriesOf(slices.Sorted(maps.Keys(answer.keys))), NeedsSuffice: true}
	if view.Count > 0 {
		view.Content, view.Trigger = answer.Digest[:], answer.Digest[:]
	}
	view.AddTo = func(s *snapshot.Snapshot) error {
		s.KV = answer.keys
		return nil
	}
	return view
}

func (in keysInput) Needs(keys []string) []consul.Permission {
	if len(keys) == 0 { // the path stands for them
		return toRead("key", in.path)
	}
	return toRead("key", keys...)
}

func (in keysInput) SignOfHiding(ctx context.Context, client *consul.Client, _ *Answer) (string, error) {
	return signOfPowerlessToken(ctx, client)
}
