package source

import (
	"context"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

// catalogQuery asks for the names and tags of all services.
type catalogQuery struct {
	scope
	nodeMeta string // URL-encoded, which keeps the type comparable
}

func (q catalogQuery) String() string {
	return q.describe("catalog", "") + setting("node_meta", q.nodeMeta)
}

func (q catalogQuery) Facts() Facts {
	return Facts{Rule: wholeCatalogRule(), FilteringIsNormal: true}
}

func (q catalogQuery) fetch(client *consul.Client, options *api.QueryOptions) (Answer, *api.QueryMeta, error) {
	nodeMeta, _ := url.ParseQuery(q.nodeMeta) // newCatalogNames encoded it
	options.NodeMeta = map[string]string{}
	for key := range nodeMeta {
		options.NodeMeta[key] = nodeMeta.Get(key)
	}
	catalog, meta, err := client.Catalog().Services(options)
	if err != nil {
		return Answer{}, nil, err
	}
	for name, tags := range catalog {
		catalog[name] = slices.Compact(sorted(tags))
	}
	return Answer{catalog: catalog, Digest: digestOf(catalog)}, meta, nil
}

// catalogNames puts the names that match, with their tags, into the
// catalog_services variable. Only the names trigger a run.
type catalogNames struct {
	query catalogQuery
	key   string // of its view
	takes func(name string, tags []string) bool
}

func newCatalogNames(c *config.CatalogServices) catalogNames {
	nodeMeta := url.Values{}
	for key, value := range c.NodeMeta {
		nodeMeta.Set(key, value)
	}
	query := catalogQuery{scope: scope{c.Datacenter, c.Namespace}, nodeMeta: nodeMeta.Encode()}
	pattern := regexp.MustCompile(c.Regexp) // config has checked it
	return catalogNames{
		query: query, key: fmt.Sprintf("%s matching %q", query, pattern),
		takes: func(name string, _ []string) bool { return pattern.MatchString(name) },
	}
}

func (in catalogNames) Query() Query { return in.query }

// matches returns the names that match, sorted.
func (in catalogNames) matches(answer *Answer) []string {
	var names []string
	for name, tags := range answer.catalog {
		if in.takes(name, tags) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func (in catalogNames) View(answer *Answer) View {
	names := in.matches(answer)
	view := View{Key: in.key, Count: len(names), Entries: entriesOf(names)}
	for _, name := range names {
		view.Content = fmt.Appendf(view.Content, "%q%q", name, answer.catalog[name])
		view.Trigger = fmt.Appendf(view.Trigger, "%q", name)
	}
	view.AddTo = func(s *snapshot.Snapshot) error {
		s.Catalog = make(map[string][]string, len(names))
		for _, name := range names {
			s.Catalog[name] = answer.catalog[name]
		}
		return nil
	}
	return view
}

func (catalogNames) Needs(names []string) []consul.Permission { return toRead("service", names...) }

func (in catalogNames) SignOfHiding(ctx context.Context, client *consul.Client, answer *Answer) (string, error) {
	if len(answer.catalog) > 0 { // the token sees services, though none that match
		return "", nil
	}
	return signOfPowerlessToken(ctx, client)
}

// serviceListing finds the services whose names match, for a task that wants
// their instances.
type serviceListing struct {
	catalogNames
	inputFor func(name string) Input
}

func newServiceListing(pattern string, services config.ServiceScope) Listing {
	names := newCatalogNames(&config.CatalogServices{Regexp: pattern, Datacenter: services.Datacenter, Namespace: services.Namespace})
	return serviceListing{names, func(name string) Input { return newServiceInput(name, services) }}
}

// askable sets apart the names that Consul accepts, and can't then be asked for:
// it tidies the path of a request, and redirects to another service.
func (in serviceListing) askable(answer *Answer) (readable, unreadable []string) {
	for _, name := range in.matches(answer) {
		if path.Clean("/"+name) == "/"+strings.TrimSuffix(name, "/") {
			readable = append(readable, name)
		} else {
			unreadable = append(unreadable, name)
		}
	}
	return readable, unreadable
}

func (in serviceListing) Inputs(answer *Answer) []Input {
	var inputs []Input
	names, _ := in.askable(answer)
	for _, name := range names {
		inputs = append(inputs, in.InputFor(name))
	}
	return inputs
}

func (in serviceListing) InputFor(name string) Input { return in.inputFor(name) }

func (in serviceListing) View(answer *Answer) View {
	names, unreadable := in.askable(answer)
	view := View{
		Key: in.key, Count: len(names), Entries: entriesOf(names), OfServices: true, Omitted: unreadable,
		AddTo: func(*snapshot.Snapshot) error { return nil },
	}
	for _, name := range unreadable { // so that a run tells of each that comes or goes
		view.Content = fmt.Appendf(view.Content, "%q", name)
	}
	view.Trigger = view.Content
	return view
}

func (in serviceListing) SignOfHiding(ctx context.Context, client *consul.Client, answer *Answer) (string, error) {
	if sign, err := signOfHiddenNodes(ctx, client, in.query.scope); sign != "" || err != nil {
		return sign, err
	}
	return in.catalogNames.SignOfHiding(ctx, client, answer)
}
