package source

import (
	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/internal/consul"
)

// allKeysQuery is asked only for its index, which moves when any key changes.
type allKeysQuery struct{ scope }

func (q allKeysQuery) String() string { return q.describe("all keys", "") }

func (q allKeysQuery) Facts() Facts { return Facts{Rule: consul.Rule("key_prefix", "", "list")} }

func (q allKeysQuery) fetch(client *consul.Client, options *api.QueryOptions) (Answer, *api.QueryMeta, error) {
	_, meta, err := client.KV().Keys("", "/", options) // only the top level, to keep the reply small
	return Answer{}, meta, err
}
