package source

import (
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

// ForSet returns the source from which a task_set learns of its services.
func ForSet(set config.TaskSet) []Source {
	return []Source{{Inputs: []Input{newSetListing(set)}, Triggers: true, OnlyKinds: true}}
}

// newSetListing finds the services that a task_set may take. The catalog does not say which
// are proxies, or have an instance that a filter takes, so each is then asked about.
func newSetListing(set config.TaskSet) Listing {
	names := newCatalogNames(&config.CatalogServices{Regexp: set.Regexp, Datacenter: set.Datacenter, Namespace: set.Namespace})
	written, anyCase := set.Pattern(), regexp.MustCompile("(?i)"+set.Regexp) // which finds a member that now has only another spelling
	names.takes = func(name string, tags []string) bool {
		return (set.Tag == "" || slices.Contains(tags, set.Tag)) && (written.MatchString(name) || anyCase.MatchString(name))
	}
	services, memberFilter := set.Scope(true), set.MemberFilter()
	return serviceListing{names, func(name string) Input { return kindsInput{newMemberInput(name, services, memberFilter)} }}
}

// memberQuery is the query of a set's task. It also finds out how the service's instances spell
// its name and of which kinds they are, so that the set and the task share one watch.
type memberQuery struct {
	serviceQuery
	memberFilter string // is sent as it stands
}

func (q memberQuery) fetch(client *consul.Client, options *api.QueryOptions) (Answer, *api.QueryMeta, error) {
	answer, meta, err := q.serviceQuery.fetch(client, options)
	if err != nil {
		return Answer{}, nil, err
	}
	answer.kinds = kindsOf(answer.instances)
	if answer.kinds[q.name] == nil { // the task takes none, but there may be some that fail their checks, or are proxies
		options.Filter, options.WaitIndex = q.memberFilter, 0
		entries, second, err := client.Health().Service(q.name, "", false, options)
		if err != nil {
			return Answer{}, nil, err
		}
		answer.kinds = kindsOf(instancesOf(entries))
		meta.ResultsFilteredByACLs = meta.ResultsFilteredByACLs || second.ResultsFilteredByACLs
	}
	answer.Digest = digestOf([]any{answer.Digest, answer.kinds})
	return answer, meta, nil
}

func kindsOf(instances []snapshot.Instance) map[string][]string {
	kinds := map[string][]string{}
	for _, instance := range instances {
		if !slices.Contains(kinds[instance.Name], instance.Kind) {
			kinds[instance.Name] = sorted(append(kinds[instance.Name], instance.Kind))
		}
	}
	return kinds
}

// memberInput is a serviceInput for the task of a set.
type memberInput struct {
	serviceInput
	memberFilter string
}

func newMemberInput(name string, s config.ServiceScope, memberFilter string) memberInput {
	return memberInput{newServiceInput(name, s), memberFilter}
}

func (in memberInput) Query() Query { return memberQuery{in.query, in.memberFilter} }

// kindsInput tells a set what one service is. No module sees it.
type kindsInput struct{ memberInput }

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
