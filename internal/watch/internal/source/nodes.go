package source

import (
	"context"
	"maps"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

// allNodesQuery is asked only for its index, which moves when any node changes.
type allNodesQuery struct{ scope }

func (q allNodesQuery) String() string { return q.describe("nodes", "") }

func (q allNodesQuery) Facts() Facts { return Facts{Rule: wholeCatalogRule()} }

func (q allNodesQuery) fetch(client *consul.Client, options *api.QueryOptions) (Answer, *api.QueryMeta, error) {
	_, meta, err := client.Catalog().Nodes(options)
	return Answer{}, meta, err
}

// nodeListQuery asks for the nodes that pass a filter, whatever their health.
type nodeListQuery struct {
	scope
	filter string
}

func (q nodeListQuery) String() string {
	return q.describe("node list", "") + setting("filter", q.filter)
}

func (q nodeListQuery) Facts() Facts { return Facts{Rule: consul.Rule("node_prefix", "", "read")} }

func (q nodeListQuery) fetch(client *consul.Client, options *api.QueryOptions) (Answer, *api.QueryMeta, error) {
	options.Filter = q.filter
	listed, meta, err := client.Catalog().Nodes(options)
	nodes := make(map[string]snapshot.Node, len(listed))
	for _, n := range listed {
		nodes[n.Node] = snapshot.Node{
			ID: n.ID, Name: n.Node, Address: n.Address, Datacenter: n.Datacenter, TaggedAddresses: orEmpty(n.TaggedAddresses), Meta: orEmpty(n.Meta),
		}
	}
	return Answer{nodes: nodes, Digest: digestOf(nodes)}, meta, err
}

// nodesInput fills the nodes variable.
type nodesInput struct{ query nodeListQuery }

func newNodesInput(c *config.Nodes) Input {
	return nodesInput{nodeListQuery{scope{datacenter: c.Datacenter}, c.Filter}}
}

func (in nodesInput) Query() Query { return in.query }

func (in nodesInput) View(answer *Answer) View {
	digest := digestOfAny(answer.nodes)
	return View{
		Key: in.query.String(), Count: len(answer.nodes), Entries: entriesOf(slices.Sorted(maps.Keys(answer.nodes))),
		Content: digest, Trigger: digest,
		AddTo: func(s *snapshot.Snapshot) error {
			s.Nodes = answer.nodes
			return nil
		},
	}
}

func (nodesInput) Needs(nodes []string) []consul.Permission { return toRead("node", nodes...) }

func (in nodesInput) SignOfHiding(ctx context.Context, client *consul.Client, _ *Answer) (string, error) {
	return signOfHiddenNodes(ctx, client, in.query.scope)
}
