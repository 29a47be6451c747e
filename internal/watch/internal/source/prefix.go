package source

import (
	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/internal/consul"
)

// prefixQuery asks for all keys that begin with a path. Tasks use it as they
// use a single key, through keysInput.
type prefixQuery struct {
	scope
	path string
}

func (q prefixQuery) String() string { return q.describe("prefix", q.path) }

func (q prefixQuery) Facts() Facts {
	return Facts{
		Rule:   consul.Rule("key_prefix", q.path, "list"),
		Wakers: []Waker{{Query: allKeysQuery{q.scope}}},
		// A prefix's own index drops when Consul collects the tombstones of deleted keys.
		IndexWitness: allKeysQuery{q.scope},
	}
}

func (q prefixQuery) fetch(client *consul.Client, options *api.QueryOptions) (Answer, *api.QueryMeta, error) {
	pairs, meta, err := client.KV().List(q.path, options)
	return answerOfKeys(pairs...), meta, err
}
