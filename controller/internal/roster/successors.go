package roster

import (
	"fmt"
	"maps"
	"slices"

	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// This file is about an instance that changes its address, its node or its ID. The last two give it
// another key, so one instance seems to leave and a successor to come.
//
// A drain or another task may keep the old one on the device, beside its successor. Many modules take
// the two for one object, and some devices refuse the pair. An attempt that fails with such a pair
// evicts the old one: it no longer drains, here or in any dependent, and the successor waits until it is gone.

// place is what a module may take for an instance's identity, in place of its key.
type place struct{ service, id, address, endpoint string }

func placesOf(i snapshot.Instance) [3]place {
	return [...]place{{service: i.Name, id: i.ID}, {service: i.Name, address: i.Address}, {endpoint: i.Endpoint()}}
}

// findSuccessors notes, with each instance that vacates a place which it had to itself, those that are to take it.
func (m *maker) findSuccessors(changes []change) {
	takers := map[place][]*change{}
	for i := range changes {
		if c := &changes[i]; !c.removes {
			for _, p := range placesOf(c.wanted) {
				takers[p] = append(takers[p], c)
			}
		}
	}
	if len(takers) == 0 || !slices.ContainsFunc(changes, change.vacates) {
		return
	}
	holders := map[place]int{}
	for _, was := range m.Applied {
		for _, p := range placesOf(was) {
			holders[p]++
		}
	}
	for i := range changes {
		c := &changes[i]
		for _, p := range placesOf(c.was) {
			if c.vacates() && holders[p] == 1 {
				c.successors = append(c.successors, takers[p]...)
			}
		}
		c.successors = slices.DeleteFunc(c.successors, func(s *change) bool { return s == c })
	}
}

// isReplaced reports whether a successor is to go in now, as far as that has been decided.
func (c change) isReplaced() bool { return slices.ContainsFunc(c.successors, (*change).goesIn) }

func (c *change) goesIn() bool { return c.objection.kind == "" }

// noteEviction carries one over for as long as it has a cause.
func (m *maker) noteEviction(c *change) {
	switch {
	case m.Timers.Evicted[c.key] == state.ForSuccessor && c.isReplaced():
		c.evicted = state.ForSuccessor
	case c.removes && slices.ContainsFunc(m.After, func(d Dependency) bool { return slices.Contains(d.Evicts, c.key) }):
		c.evicted = state.ForDependency
	default:
		return
	}
	set(&m.roster.Timers.Evicted, c.key, c.evicted)
}

// keepPairsApart has successors wait for the evicted instances that stay. One that waits stays in its turn, if it was to move.
func keepPairsApart(changes []change) {
	for again := true; again; {
		again = false
		for _, c := range changes {
			for _, s := range c.successors {
				if c.evicted == state.ForSuccessor && c.stays() && s.goesIn() {
					s.objection.kind, again = state.Ordered, true
					s.objection.reason = fmt.Sprintf("the task can't have it beside %s, which stays because %s", c.key, c.objection.reason)
				}
			}
		}
	}
}

// notePair puts into the roster what an attempt needs to know of an instance that vacates its place.
func (m *maker) notePair(c change) {
	r := &m.roster
	switch {
	case c.stays() && c.isReplaced():
		for _, s := range c.successors {
			set(&r.Pairs, c.key, append(r.Pairs[c.key], s.key))
		}
	case c.objection.letsGo:
		set(&r.Returning, c.key, c.wanted)
	case c.evicted == state.ForDependency && !c.stays():
		for _, s := range c.successors {
			if s.adds && s.objection.kind == state.Ordered {
				set(&r.Returning, s.key, s.wanted)
			}
		}
	}
	if c.evicted != "" && c.stays() {
		r.Digest += 5 * c.was.Fingerprint() // so that a run tells the dependents
	}
}

// Evict returns the timers with some instances evicted for their successors.
func Evict(timers state.Timers, keys []string) state.Timers {
	timers.Evicted = maps.Clone(timers.Evicted)
	for _, key := range keys {
		set(&timers.Evicted, key, state.ForSuccessor)
	}
	return timers
}
