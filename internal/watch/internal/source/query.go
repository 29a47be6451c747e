// Package source knows what Lockstep can ask Consul. Each kind of query has one
// file, which says how to ask it, which ACL rule it needs, what a module sees of
// its answer, and how to tell whether a smaller answer can be trusted.
//
// A new kind is a [Query]. If tasks can use it, it is also an [Input], with a
// case in [ForTask]. Either way it gets a row in the contract test.
package source

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"

	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

// Query is one question to Consul. Queries are comparable, and equal ones
// share a watch.
type Query interface {
	// String names the query in messages. Summaries are stored under it, so it
	// must never change.
	String() string
	// Options returns the options of a request in the query's datacenter and namespace.
	Options(context.Context) *api.QueryOptions
	Facts() Facts

	// fetch sends the request, and fills in an answer's data and digest.
	fetch(*consul.Client, *api.QueryOptions) (Answer, *api.QueryMeta, error)
}

// Facts are what a watch must know about how Consul treats a query.
type Facts struct {
	// Rule is the ACL policy that the query needs.
	Rule string
	// Service is set if the answer has the instances of that service alone.
	Service string
	// Wakers are broad queries, of which one moves whenever this one's answer
	// changes. A query with wakers can be polled when connections are short.
	Wakers []Waker
	// Fallback does the same less exactly, once one of the Wakers has failed.
	Fallback []Waker
	// FilteringIsNormal says that Consul's "filtered by ACLs" mark is no cause
	// for doubt, since every token with a narrow policy gets it.
	FilteringIsNormal bool
	// IndexWitness is set if the query's index can drop although Consul has lost
	// nothing. It is a query whose index drops only with a loss.
	IndexWitness Query
}

// Waker is a query that tells a polled one when to read again.
type Waker struct {
	Query Query
	// service, if set, narrows a change to what concerns one service.
	service string
}

// Answer is what Lockstep keeps of a reply. It never changes.
type Answer struct {
	// Digest covers all that a module or a set could see, and nothing else. It is zero
	// for a query that is asked only for its index.
	Digest   [sha256.Size]byte
	Index    uint64 // at least 1
	Filtered bool   // Consul says that ACLs cut the answer down

	// Each kind fills in its own.
	instances  []snapshot.Instance // sorted by node and ID
	catalog    map[string][]string // tags, by service
	kinds      map[string][]string // of instances, by service
	keys       map[string]string
	statuses   map[check]string
	nodes      map[string]snapshot.Node
	intentions map[string]snapshot.Intention
	// The digests of instances: as if none had weights, and with the weights if any has.
	unweighted, weighted []byte
}

// Ask sends a query once. options comes from q.Options, and may say how to wait.
// Any error is a *failure.Error.
func Ask(client *consul.Client, q Query, options *api.QueryOptions) (*Answer, error) {
	answer, meta, err := q.fetch(client, options)
	if err != nil {
		return nil, consul.Explain(err, "reading "+q.String(), q.Facts().Rule)
	}
	answer.Index = max(meta.LastIndex, 1) // a query that waits for index 0 returns at once
	answer.Filtered = meta.ResultsFilteredByACLs
	return &answer, nil
}

// scope is where a query is asked. An empty field stands for the agent's own.
type scope struct{ datacenter, namespace string }

func (s scope) Options(ctx context.Context) *api.QueryOptions {
	return (&api.QueryOptions{Datacenter: s.datacenter, Namespace: s.namespace}).WithContext(ctx)
}

// describe spells the part of a query's String that every kind shares.
func (s scope) describe(kind, name string) string {
	text := kind
	if name != "" {
		text += fmt.Sprintf(" %q", name)
	}
	return text + setting("datacenter", s.datacenter) + setting("namespace", s.namespace)
}

// setting is empty for an unset value, so that a new setting changes no stored name.
func setting(name, value string) string {
	if value == "" {
		return ""
	}
	return fmt.Sprintf(" %s=%q", name, value)
}

func digestOf(data any) [sha256.Size]byte {
	encoded, _ := json.Marshal(data) // strings and numbers always encode
	return sha256.Sum256(encoded)
}
