package source

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

// kind is one row of the contract. Each has a name of its own for what it
// writes, so that all can share one Consul.
type kind struct {
	query Query // of a kind that is asked only for its index
	input Input // of any other
	// write makes the query's answer hold something, and differ for each version.
	write func(c *testenv.Consul, version int)
	// remove takes away all that the input sees.
	remove func(c *testenv.Consul)
}

func kinds() map[string]kind {
	instance := func(service string) func(*testenv.Consul, int) {
		return func(c *testenv.Consul, version int) {
			c.Register(testenv.Instance{Service: service, ID: service, Tags: []string{fmt.Sprint("v", version)}})
		}
	}
	status := func(service string) func(*testenv.Consul, int) {
		return func(c *testenv.Consul, version int) {
			c.Register(testenv.Instance{Service: service, ID: service, Status: []string{"passing", "warning"}[version%2]})
		}
	}
	key := func(path string) func(*testenv.Consul, int) {
		return func(c *testenv.Consul, version int) { c.Put(path, fmt.Sprint(version)) }
	}
	deregister := func(id string) func(*testenv.Consul) { return func(c *testenv.Consul) { c.Remove(id) } }
	deleteKey := func(path string) func(*testenv.Consul) { return func(c *testenv.Consul) { c.Delete(path) } }

	anyStatus := config.ServiceScope{Filter: `Checks.Status != "critical"`}
	return map[string]kind{
		"service":           {input: newServiceInput("web", config.ServiceScope{}), write: instance("web"), remove: deregister("web")},
		"service by status": {input: newServiceInput("db", anyStatus), write: status("db"), remove: deregister("db")},
		"catalog":           {input: newCatalogNames(&config.CatalogServices{Regexp: "^named$"}), write: instance("named"), remove: deregister("named")},
		"listing":           {input: newServiceListing("^listed$", config.ServiceScope{}), write: instance("listed"), remove: deregister("listed")},
		"set listing":       {input: newSetListing(config.TaskSet{Regexp: "^taken$"}), write: instance("Taken"), remove: deregister("Taken")},
		"kinds": {
			input: kindsInput{newMemberInput("kinded", config.ServiceScope{Filter: `Service.Kind == ""`}, "")},
			write: func(c *testenv.Consul, version int) {
				service := map[string]any{"ID": "kinded", "Service": "kinded", "Port": 80, "Kind": []string{"", "mesh-gateway"}[version%2]}
				c.Write("/v1/catalog/register", map[string]any{"Node": "node", "Address": "10.0.0.1", "Service": service})
			},
			remove: deregister("kinded"),
		},
		"key":    {input: kvInput(&config.ConsulKV{Path: "one"}, ""), write: key("one"), remove: deleteKey("one")},
		"prefix": {input: kvInput(&config.ConsulKV{Path: "many/", Recurse: true}, ""), write: key("many/a/b"), remove: deleteKey("many/a/b")},
		"node list": {
			input: newNodesInput(&config.Nodes{Filter: `Node == "listed"`}),
			write: func(c *testenv.Consul, version int) {
				c.Write("/v1/catalog/register", map[string]any{"Node": "listed", "Address": fmt.Sprint("10.0.1.", version)})
			},
			remove: func(c *testenv.Consul) { c.Write("/v1/catalog/deregister", map[string]any{"Node": "listed"}) },
		},
		"intentions": {
			input: newIntentionsInput(&config.Intentions{}),
			write: func(c *testenv.Consul, version int) {
				c.DropIntentions()
				c.Intend(fmt.Sprint("client-", version), "server")
			},
			remove: (*testenv.Consul).DropIntentions,
		},
		"checks":        {query: checksQuery{}, write: status("checked")},
		"all instances": {query: instancesQuery{}, write: instance("dumped")},
		"all keys":      {query: allKeysQuery{}, write: key("any/deep/key")},
		"nodes": {query: allNodesQuery{}, write: func(c *testenv.Consul, version int) {
			c.Register(testenv.Instance{Service: "other", ID: "other", Node: fmt.Sprint("node-", version)})
		}},
	}
}

// contract holds one kind to what package watch relies on.
type contract struct {
	kind
	consul *testenv.Consul
	client *consul.Client // whose token has the query's rule, and no other
	blind  *consul.Client // with no token
}

func TestEveryKindKeepsTheContract(t *testing.T) {
	server := testenv.StartConsul(t, testenv.WithACLs)
	for name, k := range kinds() {
		if k.input != nil {
			k.query = k.input.Query()
		}
		c := contract{kind: k, consul: server, client: clientWithRule(t, server, k.query.Facts().Rule), blind: newClient(t, server.Address, "")}
		t.Run(name, func(t *testing.T) {
			t.Run("a blocking query returns on a change", c.blocksUntilAChange)
			t.Run("a waker notices a change", c.wakersNotice)
			t.Run("a failure is no answer", c.failsClearly)
			if k.input != nil {
				t.Run("the view follows the data", c.viewFollowsData)
				t.Run("hidden is told from gone", c.tellsHiddenFromGone)
			}
		})
	}
}

func (c contract) blocksUntilAChange(t *testing.T) {
	c.write(c.consul, 1)
	before := ask(t, c.client, c.query)

	options := c.query.Options(t.Context())
	options.WaitIndex, options.WaitTime = before.Index, 50*time.Millisecond
	start := time.Now()
	same, err := Ask(c.client, c.query, options)
	testenv.Must(t, err)
	if same.Digest != before.Digest || same.Index == before.Index && time.Since(start) < options.WaitTime {
		t.Errorf("with no change, it returned after %s with %+v", time.Since(start), same)
	}

	c.write(c.consul, 2)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	options = c.query.Options(ctx)
	options.WaitIndex, options.WaitTime = same.Index, time.Minute
	after, err := Ask(c.client, c.query, options)
	testenv.Must(t, err)
	if after.Index <= same.Index {
		t.Errorf("the index went from %d to %d", same.Index, after.Index)
	}
	if c.input != nil && after.Digest == before.Digest {
		t.Error("the digest missed the change")
	}
}

func (c contract) wakersNotice(t *testing.T) {
	c.noticed(t, c.query.Facts().Wakers)
	c.noticed(t, c.query.Facts().Fallback)
	if batchable, can := c.query.(Batchable); can {
		digests, err := Digests(t.Context(), c.client, []Batchable{keyQuery{path: "absent"}, batchable})
		if err != nil || digests[1] != ask(t, c.client, c.query).Digest {
			t.Errorf("a batch has another digest: %v", err)
		}
	}
}

func (c contract) noticed(t *testing.T, wakers []Waker) {
	c.write(c.consul, 3)
	before := map[Query]*Answer{}
	for _, waker := range wakers {
		if len(waker.Query.Facts().Wakers) > 0 {
			t.Errorf("%s could itself be polled", waker.Query)
		}
		before[waker.Query] = ask(t, c.client, waker.Query)
	}
	c.write(c.consul, 4)
	noticed := slices.ContainsFunc(wakers, func(waker Waker) bool {
		now := ask(t, c.client, waker.Query)
		return now.Index > before[waker.Query].Index && Compare(before[waker.Query], now).Wakes(waker)
	})
	if len(wakers) > 0 && !noticed {
		t.Error("no waker noticed")
	}
}

func (c contract) failsClearly(t *testing.T) {
	for want, client := range map[failure.Code]*consul.Client{
		failure.ACLDenied:         newClient(t, c.consul.Address, "a-deleted-token"),
		failure.ConsulUnreachable: newClient(t, testenv.Address(testenv.Port(t)), ""),
	} {
		answer, err := Ask(client, c.query, c.query.Options(t.Context()))
		if answer != nil || failure.CodeOf(err) != want {
			t.Errorf("got %v and %v, want only %s", answer, err, want)
		}
	}
}

func (c contract) viewFollowsData(t *testing.T) {
	c.write(c.consul, 5)
	answer := ask(t, c.client, c.query)
	full := c.input.View(answer)
	if full.Count != 1 || len(full.Entries) != 1 {
		t.Fatalf("the view of one entry is %+v", full)
	}
	data := snapshot.Snapshot{Services: map[string]snapshot.Instance{}}
	testenv.Must(t, full.AddTo(&data))
	entries := len(data.Services) + len(data.Catalog) + len(data.KV) + len(data.Nodes) + len(data.Intentions) + len(full.Kinds)
	if listing, isListing := c.input.(Listing); isListing {
		entries += len(listing.Inputs(answer))
	} else if len(full.Content) == 0 || len(full.Trigger) == 0 {
		t.Error("the entry is in no digest")
	}
	if entries != 1 {
		t.Errorf("one entry became %d: %+v", entries, data)
	}

	c.remove(c.consul)
	empty := c.input.View(ask(t, c.client, c.query))
	if empty.Key != full.Key || empty.Count+len(empty.Entries)+len(empty.Content)+len(empty.Trigger) > 0 {
		t.Errorf("the view of nothing is %+v", empty)
	}
}

func (c contract) tellsHiddenFromGone(t *testing.T) {
	c.write(c.consul, 6)
	full := c.input.View(ask(t, c.client, c.query))
	doubts := func(client *consul.Client, answer *Answer) (denied []consul.Permission, sign string) {
		needs := c.input.Needs(snapshot.Subjects(snapshot.Missing(full.Entries, c.input.View(answer).Entries)))
		denied, err := client.Denied(c.query.Options(t.Context()), needs)
		testenv.Must(t, err)
		sign, err = c.input.SignOfHiding(t.Context(), client, answer)
		testenv.Must(t, err)
		return denied, sign
	}

	// Consul either refuses, or answers as if there were nothing.
	hidden, err := Ask(c.blind, c.query, c.query.Options(t.Context()))
	if failure.CodeOf(err) != failure.ACLDenied {
		testenv.Must(t, err)
		if denied, sign := doubts(c.blind, hidden); len(denied) == 0 || sign == "" {
			t.Errorf("hidden data: the token lacks %v, and the sign is %q", denied, sign)
		}
	}

	c.remove(c.consul)
	if denied, sign := doubts(c.client, ask(t, c.client, c.query)); len(denied) > 0 || sign != "" {
		t.Errorf("removed data: the token lacks %v, and the sign is %q", denied, sign)
	}
}

func ask(t *testing.T, client *consul.Client, q Query) *Answer {
	t.Helper()
	answer, err := Ask(client, q, q.Options(t.Context()))
	testenv.Must(t, err)
	return answer
}

func newClient(t *testing.T, address, token string) *consul.Client {
	client, err := consul.New(config.Consul{Address: address, Token: token})
	testenv.Must(t, err)
	t.Cleanup(client.Close)
	return client
}

// clientWithRule takes a rule as messages spell it.
func clientWithRule(t *testing.T, server *testenv.Consul, rule string) *consul.Client {
	token, _ := server.Token(strings.ReplaceAll(rule, " and ", "\n"))
	return newClient(t, server.Address, token)
}

func TestAChangeOfChecksWakesOnlyTheServicesConcerned(t *testing.T) {
	web, db, node := check{"n", "1", "web"}, check{"n", "2", "db"}, check{"n", "3", ""}
	before := &Answer{statuses: map[check]string{web: api.HealthPassing, db: api.HealthPassing, node: api.HealthPassing}}
	for name, test := range map[string]struct {
		now  map[check]string
		want bool
	}{
		"only output":       {before.statuses, false},
		"another service":   {map[check]string{web: api.HealthPassing, db: api.HealthCritical, node: api.HealthPassing}, false},
		"its status":        {map[check]string{web: api.HealthCritical, db: api.HealthPassing, node: api.HealthPassing}, true},
		"its check is gone": {map[check]string{db: api.HealthPassing, node: api.HealthPassing}, true},
		"a node's status":   {map[check]string{web: api.HealthPassing, db: api.HealthPassing, node: api.HealthCritical}, true},
	} {
		if got := Compare(before, &Answer{statuses: test.now}).Wakes(Waker{service: "web"}); got != test.want {
			t.Errorf("%s: wakes is %t", name, got)
		}
	}
	if !(Change{}).Wakes(Waker{service: "web"}) {
		t.Error("an unknown change woke nobody")
	}
}
