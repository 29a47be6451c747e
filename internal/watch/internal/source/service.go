package source

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/filter"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

// serviceQuery asks for the instances of one service: those that pass their
// checks, unless the filter chooses by status itself.
type serviceQuery struct {
	scope
	name, filter, peer string
}

func (q serviceQuery) String() string {
	return q.describe("service", q.name) + setting("filter", q.filter) + setting("peer", q.peer)
}

func (q serviceQuery) Facts() Facts {
	if q.peer != "" { // nothing in the local catalog moves with it
		return Facts{Service: q.name, Rule: wholeCatalogRule() + " and " + consul.PeeringRule}
	}
	name := strings.ToLower(q.name) // as Consul matches it
	return Facts{
		Service: q.name,
		Rule:    andNodes(consul.Rule("service", q.name, "read")),
		Wakers:  []Waker{{Query: instancesQuery{q.scope}, service: name}},
		Fallback: []Waker{
			{Query: checksQuery{q.scope}, service: name}, // for a status
			{Query: catalogQuery{scope: q.scope}},        // for a new instance, or a port
			{Query: allNodesQuery{q.scope}},              // for a node's address
		},
	}
}

func (q serviceQuery) fetch(client *consul.Client, options *api.QueryOptions) (Answer, *api.QueryMeta, error) {
	sent, passingOnly, err := filter.ForConsul(q.filter)
	if err != nil {
		return Answer{}, nil, failure.New(failure.InputInvalid, "the filter of %s can't be used: %v", q, err)
	}
	options.Filter, options.Peer = sent, q.peer
	entries, meta, err := client.Health().Service(q.name, "", passingOnly, options)
	if err == nil && q.peer != "" {
		err = q.checkPeering(options.Context(), client, entries)
	}
	if err != nil {
		return Answer{}, nil, err
	}
	return answerOfInstances(instancesOf(entries)), meta, nil
}

func answerOfInstances(instances []snapshot.Instance) Answer {
	digest := func(instances []snapshot.Instance) []byte {
		sum := sha256.New()
		_ = json.NewEncoder(sum).Encode([]any{instances, nil}) // the stored form; strings and numbers always encode
		return sum.Sum(nil)
	}
	whole := digest(instances)
	answer := Answer{instances: instances, Digest: [sha256.Size]byte(whole), unweighted: whole}
	if slices.ContainsFunc(instances, func(i snapshot.Instance) bool { return i.Weights != snapshot.Weights{} }) {
		bare := slices.Clone(instances)
		for i := range bare {
			bare[i].Weights = snapshot.Weights{}
		}
		answer.unweighted, answer.weighted = digest(bare), whole
	}
	return answer
}

// instancesOf keeps what a module sees. A check's output, for one, changes all
// the time and must cause no run.
func instancesOf(entries []*api.ServiceEntry) []snapshot.Instance {
	instances := make([]snapshot.Instance, 0, len(entries))
	for _, entry := range entries {
		service, node := entry.Service, entry.Node
		if service == nil || node == nil {
			continue
		}
		weights := snapshot.Weights(service.Weights)
		if weights == snapshot.DefaultWeights {
			weights = snapshot.Weights{}
		}
		instances = append(instances, snapshot.Instance{
			ID:                  service.ID,
			Name:                service.Service,
			Kind:                string(service.Kind),
			Address:             cmp.Or(service.Address, node.Address),
			Port:                service.Port,
			Meta:                orEmpty(service.Meta),
			Tags:                sorted(service.Tags),
			Namespace:           service.Namespace,
			Status:              cmp.Or(entry.Checks.AggregatedStatus(), api.HealthCritical), // for a status that has no meaning
			Node:                node.Node,
			NodeID:              node.ID,
			NodeAddress:         node.Address,
			NodeDatacenter:      node.Datacenter,
			NodeTaggedAddresses: orEmpty(node.TaggedAddresses),
			NodeMeta:            orEmpty(node.Meta),
			Weights:             weights,
		})
	}
	slices.SortFunc(instances, func(a, b snapshot.Instance) int {
		return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.ID, b.ID))
	})
	return instances
}

// serviceInput puts a service's instances into the services variable.
type serviceInput struct {
	query serviceQuery
	meta  map[string]string // cts_user_defined_meta
}

func newServiceInput(name string, s config.ServiceScope) serviceInput {
	return serviceInput{
		query: serviceQuery{scope: scope{s.Datacenter, s.Namespace}, name: name, filter: s.Filter, peer: s.Peer},
		meta:  orEmpty(s.UserDefinedMeta),
	}
}

func (in serviceInput) Query() Query { return in.query }

func (in serviceInput) View(answer *Answer) View {
	view := View{Key: in.query.String(), Count: len(answer.instances), OfServices: true, Weights: answer.weighted}
	view.Entries = make([]snapshot.Entry, len(answer.instances))
	for i := range answer.instances {
		view.Entries[i] = snapshot.Entry{Subject: answer.instances[i].Node, ID: answer.instances[i].ID}
	}
	if view.Count > 0 { // a module can't see a service with no instance
		view.Content, view.Trigger = answer.unweighted, answer.unweighted
	}
	view.AddKeys = func(keys map[string]bool) {
		for i := range answer.instances {
			keys[answer.instances[i].Key()] = true
		}
	}
	view.AddTo = func(s *snapshot.Snapshot) error {
		for _, instance := range answer.instances {
			instance.UserDefinedMeta = in.meta
			if err := s.Add(instance); err != nil {
				return err
			}
		}
		return nil
	}
	return view
}

func (in serviceInput) Needs(nodes []string) []consul.Permission {
	if in.query.peer != "" { // Consul asks for all names, since a peer's mean nothing here
		return append(toRead("node", ""), toRead("service", "")...)
	}
	return append(toRead("node", nodes...), toRead("service", in.query.name)...)
}

func (in serviceInput) SignOfHiding(ctx context.Context, client *consul.Client, _ *Answer) (string, error) {
	q := in.query
	if q.peer != "" {
		return signOfHiddenNodes(ctx, client, q.scope)
	}
	hasInstances := func() (bool, error) { // in any state, and whatever the filter says
		entries, _, err := client.Health().Service(q.name, "", false, q.Options(ctx))
		return len(entries) > 0, err
	}

	// The catalog is read between two looks at the health, so that an instance
	// that comes or goes just now is not taken for a hidden one.
	if found, err := hasInstances(); found || err != nil {
		return "", err
	}
	catalog, _, err := client.Catalog().Services(q.Options(ctx))
	if err != nil {
		return "", err
	}
	isSpelling := func(name string) bool { return strings.EqualFold(name, q.name) }
	if !slices.ContainsFunc(slices.Collect(maps.Keys(catalog)), isSpelling) {
		return signOfHiddenNodes(ctx, client, q.scope)
	}
	if found, err := hasInstances(); found || err != nil {
		return "", err
	}
	return "the catalog lists the service, and its health shows no instance in any state: the token lacks node:read", nil
}

// sorted and orEmpty never return nil: no value that a module gets is null.
func sorted(list []string) []string {
	list = append([]string{}, list...)
	slices.Sort(list)
	return list
}

func orEmpty(entries map[string]string) map[string]string {
	if entries == nil {
		return map[string]string{}
	}
	return entries
}
