package source

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

// setListing finds the services that a task_set may take. The catalog does not say which
// are proxies, or have an instance that a filter takes, so each is then asked about.
type setListing struct {
	serviceListing // of any name; candidates does the choosing
	key            string
	written        *regexp.Regexp
	anyCase        *regexp.Regexp // which finds a member that now has only another spelling
	tag            string
}

// ForSet returns the source from which a task_set learns of its services.
func ForSet(set config.TaskSet) []Source {
	return []Source{{Inputs: []Input{newSetListing(set)}, Triggers: true}}
}

func newSetListing(set config.TaskSet) Listing {
	written := newCatalogNames(&config.CatalogServices{Regexp: set.Regexp, Datacenter: set.Datacenter, Namespace: set.Namespace})
	return setListing{
		serviceListing: serviceListing{
			names:    catalogNames{query: written.query, pattern: regexp.MustCompile("")},
			services: config.ServiceScope{Datacenter: set.Datacenter, Namespace: set.Namespace, Filter: set.MemberFilter()},
		},
		key: written.key(), written: written.pattern, anyCase: regexp.MustCompile("(?i)" + set.Regexp), tag: set.Tag,
	}
}

// candidates cuts the catalog down to the services that match, under one spelling each.
func (in setListing) candidates(answer *Answer) *Answer {
	spellings := map[string]string{}
	for name, tags := range answer.catalog {
		if (in.tag == "" || slices.Contains(tags, in.tag)) && (in.written.MatchString(name) || in.anyCase.MatchString(name)) {
			service := strings.ToLower(name)
			spellings[service] = max(spellings[service], name)
		}
	}
	candidates := &Answer{catalog: make(map[string][]string, len(spellings))}
	for _, name := range spellings {
		candidates.catalog[name] = nil
	}
	return candidates
}

func (in setListing) View(answer *Answer) View {
	view := in.serviceListing.View(in.candidates(answer))
	view.Key = in.key
	return view
}

func (in setListing) Inputs(answer *Answer) (inputs []Input) {
	names, _ := in.matches(in.candidates(answer))
	for _, name := range names {
		inputs = append(inputs, in.InputFor(name))
	}
	return inputs
}

func (in setListing) InputFor(name string) Input {
	return kindsInput{newServiceInput(name, in.services)}
}

// kindsQuery asks how a service's instances spell its name, and of which kinds they are,
// whatever their health. Its filter is sent as it stands.
type kindsQuery struct{ serviceQuery }

func (q kindsQuery) String() string { return "kinds of " + q.serviceQuery.String() }

func (q kindsQuery) fetch(client *consul.Client, options *api.QueryOptions) (Answer, *api.QueryMeta, error) {
	options.Filter = q.filter
	entries, meta, err := client.Health().Service(q.name, "", false, options)
	kinds := map[string][]string{}
	for _, instance := range instancesOf(entries) {
		if !slices.Contains(kinds[instance.Name], instance.Kind) {
			kinds[instance.Name] = sorted(append(kinds[instance.Name], instance.Kind))
		}
	}
	return Answer{kinds: kinds, Digest: digestOf(kinds)}, meta, err
}

// kindsInput tells a set what one service is. No module sees it.
type kindsInput struct{ serviceInput }

func (in kindsInput) Query() Query { return kindsQuery{in.query} }

func (in kindsInput) View(answer *Answer) View {
	names := slices.Sorted(maps.Keys(answer.kinds))
	view := View{
		Key: in.Query().String(), Count: len(names), Entries: entriesOf(names), Kinds: answer.kinds,
		AddTo: func(*snapshot.Snapshot) error { return nil },
	}
	for _, name := range names {
		view.Content = fmt.Appendf(view.Content, "%q%q", name, answer.kinds[name])
	}
	view.Trigger = view.Content
	return view
}

func (in kindsInput) Needs(names []string) []consul.Permission {
	return append(toRead("service", names...), toRead("service", in.query.name)...)
}
