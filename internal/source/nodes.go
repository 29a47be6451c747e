package source

import (
	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/internal/consul"
)

// nodesQuery is asked only for its index, which moves when any node changes.
type nodesQuery struct{ scope }

func (q nodesQuery) String() string { return q.describe("nodes", "") }

func (q nodesQuery) Facts() Facts { return Facts{Rule: wholeCatalogRule()} }

func (q nodesQuery) fetch(client *consul.Client, options *api.QueryOptions) (Answer, *api.QueryMeta, error) {
	_, meta, err := client.Catalog().Nodes(options)
	return Answer{}, meta, err
}
