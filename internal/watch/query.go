package watch

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

// query is one question to Consul. Equal queries share a watch.
type query struct {
	kind kind
	scope
	name     string // of the service, key or prefix
	filter   string
	nodeMeta string // URL-encoded, which keeps the type comparable
}

type scope struct{ datacenter, namespace string }

type kind string

const (
	kindService kind = "service"
	kindCatalog kind = "catalog"
	kindKey     kind = "key"
	kindPrefix  kind = "prefix"

	// These are asked only for their indexes, to wake watches that can't block.
	kindChecks  kind = "checks"
	kindNodes   kind = "nodes"
	kindAllKeys kind = "all keys"
)

func serviceQuery(name string, s config.ServiceScope) query {
	return query{kind: kindService, scope: scope{s.Datacenter, s.Namespace}, name: name, filter: s.Filter}
}

func catalogQuery(datacenter, namespace string, nodeMeta map[string]string) query {
	encoded := url.Values{}
	for key, value := range nodeMeta {
		encoded.Set(key, value)
	}
	return query{kind: kindCatalog, scope: scope{datacenter, namespace}, nodeMeta: encoded.Encode()}
}

func keyQuery(kv *config.ConsulKV, defaultNamespace string) query {
	q := query{kind: kindKey, scope: scope{kv.Datacenter, cmp.Or(kv.Namespace, defaultNamespace)}, name: strings.TrimPrefix(kv.Path, "/")}
	if kv.Recurse {
		q.kind = kindPrefix
	}
	return q
}

// String names the query in messages, and in stored summaries.
func (q query) String() string {
	text := string(q.kind)
	if q.name != "" {
		text += fmt.Sprintf(" %q", q.name)
	}
	for _, part := range [][2]string{{"datacenter", q.datacenter}, {"namespace", q.namespace}, {"filter", q.filter}, {"node_meta", q.nodeMeta}} {
		if part[1] != "" {
			text += fmt.Sprintf(" %s=%q", part[0], part[1])
		}
	}
	return text
}

// rule is the ACL policy that the query needs.
func (q query) rule() string {
	andNodes := " and " + consul.Rule("node_prefix", "", "read")
	switch q.kind {
	case kindService:
		return consul.Rule("service", q.name, "read") + andNodes
	case kindKey:
		return consul.Rule("key", q.name, "read")
	case kindPrefix, kindAllKeys:
		return consul.Rule("key_prefix", q.name, "read")
	default:
		return consul.Rule("service_prefix", "", "read") + andNodes
	}
}

func (s scope) options(ctx context.Context) *api.QueryOptions {
	return (&api.QueryOptions{Datacenter: s.datacenter, Namespace: s.namespace}).WithContext(ctx)
}

// answer is what a module could see of Consul's reply. Its data never changes.
type answer struct {
	instances []snapshot.Instance // sorted by node and ID
	catalog   map[string][]string
	keys      map[string]string
	checks    map[check]string // statuses
	touched   map[string]bool  // see touchedSince

	digest   [sha256.Size]byte
	index    uint64
	filtered bool // Consul says that ACLs cut it down
}

type check struct{ node, id, service string }

// ask sends the query once. options holds its scope, and says how to wait.
func (q query) ask(client *consul.Client, options *api.QueryOptions) (*answer, error) {
	a := &answer{}
	meta, err := q.fill(a, client, options)
	if err != nil {
		return nil, consul.Explain(err, "reading "+q.String(), q.rule())
	}
	// Index 0 would make the next query return at once, for ever.
	a.index, a.filtered = max(meta.LastIndex, 1), meta.ResultsFilteredByACLs

	sum := sha256.New()
	_ = json.NewEncoder(sum).Encode([]any{a.instances, a.catalog}) // strings and numbers always encode
	for _, key := range slices.Sorted(maps.Keys(a.keys)) {
		fmt.Fprintf(sum, "%q%q", key, a.keys[key]) // JSON would blur bytes that aren't UTF-8
	}
	sum.Sum(a.digest[:0])
	return a, nil
}

func (q query) fill(a *answer, client *consul.Client, options *api.QueryOptions) (meta *api.QueryMeta, err error) {
	var pairs api.KVPairs
	switch q.kind {
	case kindService:
		var entries []*api.ServiceEntry
		options.Filter = q.filter
		entries, meta, err = client.Health().Service(q.name, "", !strings.Contains(q.filter, "Checks.Status"), options)
		a.instances = instances(entries)
	case kindCatalog:
		values, _ := url.ParseQuery(q.nodeMeta) // catalogQuery encoded it
		options.NodeMeta = map[string]string{}
		for key := range values {
			options.NodeMeta[key] = values.Get(key)
		}
		a.catalog, meta, err = client.Catalog().Services(options)
		for name, tags := range a.catalog {
			a.catalog[name] = slices.Compact(sorted(tags))
		}
	case kindKey:
		var pair *api.KVPair
		if pair, meta, err = client.KV().Get(q.name, options); pair != nil {
			pairs = api.KVPairs{pair}
		}
	case kindPrefix:
		pairs, meta, err = client.KV().List(q.name, options)
	case kindChecks:
		var checks api.HealthChecks
		checks, meta, err = client.Health().State(api.HealthAny, options)
		a.checks = make(map[check]string, len(checks))
		for _, c := range checks {
			a.checks[check{c.Node, c.CheckID, c.ServiceName}] = c.Status
		}
	case kindNodes:
		_, meta, err = client.Catalog().Nodes(options)
	case kindAllKeys:
		_, meta, err = client.KV().Keys("", "/", options)
	}
	a.keys = make(map[string]string, len(pairs))
	for _, pair := range pairs {
		a.keys[pair.Key] = string(pair.Value)
	}
	return meta, err
}

func instances(entries []*api.ServiceEntry) []snapshot.Instance {
	list := make([]snapshot.Instance, 0, len(entries))
	for _, entry := range entries {
		service, node := entry.Service, entry.Node
		if service == nil || node == nil {
			continue
		}
		list = append(list, snapshot.Instance{
			ID:                  service.ID,
			Name:                service.Service,
			Kind:                string(service.Kind),
			Address:             cmp.Or(service.Address, node.Address),
			Port:                service.Port,
			Meta:                orEmpty(service.Meta),
			Tags:                sorted(service.Tags),
			Namespace:           service.Namespace,
			Status:              entry.Checks.AggregatedStatus(),
			Node:                node.Node,
			NodeID:              node.ID,
			NodeAddress:         node.Address,
			NodeDatacenter:      node.Datacenter,
			NodeTaggedAddresses: orEmpty(node.TaggedAddresses),
			NodeMeta:            orEmpty(node.Meta),
		})
	}
	slices.SortFunc(list, func(a, b snapshot.Instance) int {
		return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.ID, b.ID))
	})
	return list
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
