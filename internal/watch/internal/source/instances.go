package source

import (
	"crypto/sha256"
	"encoding/json"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/internal/consul"
)

// instancesQuery asks for every node with its services and checks, so as to wake just
// those polled services that have changed. Only the endpoint of Consul's own UI has that
// in one answer. It is not promised to stay, so its wakers have a fallback.
type instancesQuery struct{ scope }

func (q instancesQuery) String() string { return q.describe("all instances", "") }

func (q instancesQuery) Facts() Facts { return Facts{Rule: wholeCatalogRule()} }

// dumpedNode has what a module could see of a node, and leaves out such as a check's output.
type dumpedNode struct {
	ID, Node, Address     string
	TaggedAddresses, Meta map[string]string
	Services              []api.AgentService
	Checks                []struct{ CheckID, ServiceID, Status string }
}

func (q instancesQuery) fetch(client *consul.Client, options *api.QueryOptions) (Answer, *api.QueryMeta, error) {
	var nodes []dumpedNode
	meta, err := client.Raw().Query("/v1/internal/ui/nodes", &nodes, options)
	statuses := map[check]string{}
	for _, node := range nodes {
		checks := map[string][]string{} // by the ID of a service, with "" for the node's own
		for _, c := range node.Checks {
			checks[c.ServiceID] = append(checks[c.ServiceID], c.CheckID, c.Status)
		}
		for _, service := range node.Services {
			encoded, _ := json.Marshal([]any{node.ID, node.Address, node.TaggedAddresses, node.Meta, service, checks[""], checks[service.ID]}) // it came from JSON
			sum := sha256.Sum256(encoded)
			statuses[check{node.Node, service.ID, strings.ToLower(service.Service)}] = string(sum[:16])
		}
	}
	return Answer{statuses: statuses}, meta, err
}
