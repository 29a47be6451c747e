package source

import (
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/internal/consul"
)

// checksQuery asks for all health checks, to wake the polled queries of
// services. Its index moves with every new line of a check's output, so it
// keeps the statuses, and wakes only the services whose statuses change.
type checksQuery struct{ scope }

// check names a health check, or an instance. A check of the node itself has no service.
type check struct{ node, id, service string }

func (q checksQuery) String() string { return q.describe("checks", "") }

func (q checksQuery) Facts() Facts { return Facts{Rule: wholeCatalogRule()} }

func (q checksQuery) fetch(client *consul.Client, options *api.QueryOptions) (Answer, *api.QueryMeta, error) {
	checks, meta, err := client.Health().State(api.HealthAny, options)
	statuses := make(map[check]string, len(checks))
	for _, c := range checks {
		statuses[check{c.Node, c.CheckID, strings.ToLower(c.ServiceName)}] = c.Status
	}
	return Answer{statuses: statuses}, meta, err
}

// Change is the difference between two answers to a query. The zero
// Change is an unknown one, which concerns everybody.
type Change struct {
	// SameKinds means that a set would see no difference between the two.
	SameKinds bool

	known    bool
	services map[string]bool // whose checks differ, with "" for a node's own
}

// Compare returns the change from one answer to the next.
func Compare(before, now *Answer) Change {
	change := Change{known: true, services: map[string]bool{}}
	change.SameKinds = now.kinds != nil && maps.EqualFunc(before.kinds, now.kinds, slices.Equal)
	note := func(these, others map[check]string) {
		for c, status := range these {
			if others[c] != status {
				change.services[c.service] = true
			}
		}
	}
	note(before.statuses, now.statuses)
	note(now.statuses, before.statuses)
	return change
}

// Wakes reports whether a query that waits on w must read again.
func (c Change) Wakes(w Waker) bool {
	return !c.known || w.service == "" || c.services[w.service] || c.services[""]
}
