package source

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

// intentionsQuery asks for all intentions. Not every Consul can filter them, so each task does that.
type intentionsQuery struct{ scope }

func (q intentionsQuery) String() string { return q.describe("intentions", "") }

// Facts has the rule for services, which covers their intentions.
func (q intentionsQuery) Facts() Facts {
	return Facts{Rule: consul.Rule("service_prefix", "", "read"), FilteringIsNormal: true}
}

func (q intentionsQuery) fetch(client *consul.Client, options *api.QueryOptions) (Answer, *api.QueryMeta, error) {
	listed, meta, err := client.Connect().Intentions(options)
	intentions := make(map[string]snapshot.Intention, len(listed))
	for _, i := range listed {
		source := qualified(i.SourceName, i.SourceNS, "partition:"+i.SourcePartition, "peer:"+i.SourcePeer, "group:"+i.SourceSamenessGroup)
		intentions[source+" => "+qualified(i.DestinationName, i.DestinationNS)] = snapshot.Intention{
			Source: i.SourceName, SourceNamespace: i.SourceNS, SourcePartition: i.SourcePartition, SourcePeer: i.SourcePeer,
			Destination: i.DestinationName, DestinationNamespace: i.DestinationNS,
			Action: cmp.Or(string(i.Action), "l7"), Precedence: i.Precedence, Meta: orEmpty(i.Meta),
		}
	}
	return Answer{intentions: intentions, Digest: digestOf(intentions)}, meta, err
}

// qualified puts before a name those of its places that are not the default, each of which may have a kind.
func qualified(name string, places ...string) string {
	for _, place := range places {
		if value := place[strings.Index(place, ":")+1:]; value != "" && value != "default" {
			name = place + "/" + name
		}
	}
	return name
}

// intentionsInput fills the intentions variable. An intention for "*" matches every pattern, since it bears on every service.
type intentionsInput struct {
	query               intentionsQuery
	source, destination *regexp.Regexp
}

func newIntentionsInput(c *config.Intentions) Input {
	return intentionsInput{intentionsQuery{scope{c.Datacenter, c.Namespace}}, regexp.MustCompile(c.Source), regexp.MustCompile(c.Destination)} // config has checked them
}

func (in intentionsInput) Query() Query { return in.query }

func (in intentionsInput) View(answer *Answer) View {
	matches := func(pattern *regexp.Regexp, name string) bool { return name == "*" || pattern.MatchString(name) }
	view := View{Key: fmt.Sprintf("%s from %q to %q", in.query, in.source, in.destination)}
	taken := map[string]snapshot.Intention{}
	for key, i := range answer.intentions {
		if matches(in.source, i.Source) && matches(in.destination, i.Destination) {
			taken[key], view.Entries = i, append(view.Entries, snapshot.Entry{Subject: i.Destination, ID: key})
		}
	}
	snapshot.Sort(view.Entries)
	digest := digestOfAny(taken)
	view.Count, view.Content, view.Trigger = len(taken), digest, digest
	view.AddTo = func(s *snapshot.Snapshot) error {
		s.Intentions = taken
		return nil
	}
	return view
}

func (intentionsInput) Needs(destinations []string) []consul.Permission {
	return toRead("intention", destinations...)
}

func (intentionsInput) SignOfHiding(ctx context.Context, client *consul.Client, _ *Answer) (string, error) {
	return signOfPowerlessToken(ctx, client)
}
