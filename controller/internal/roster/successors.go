package roster

import (
	"fmt"
	"maps"
	"slices"

	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/sorted"
	"github.com/lockstep-sync/lockstep/state"
)

// This file is about an instance that changes its address, its node or its ID. The last two give it
// another key, so one instance seems to leave and a successor to come.
//
// A drain or another task may keep the old one on the device, beside its successor. Many modules take
// the two for one object, and some devices refuse the pair. An attempt that fails with such a pair
// evicts the old one: it no longer drains, here or in any dependent, and the successor waits until it is gone.

// The kinds of place that a module may take for an instance's identity, the likeliest first. Only the first three
// make one a successor by themselves.
const (
	sameID = iota
	sameEndpoint
	sameAddress // within a service
	sameHost
	sameNode
	kindsOfPlace
)

type place struct {
	kind          int
	service, name string
}

func placesOf(i snapshot.Instance) [kindsOfPlace]place {
	return [...]place{{sameID, i.Name, i.ID}, {sameEndpoint, "", i.Endpoint()}, {sameAddress, i.Name, i.Address}, {sameHost, "", i.Address}, {sameNode, "", i.Node}}
}

// Pairs has, for each kind of place, those of some arrivals that take one which a leaving instance had to itself, by that instance's key.
func Pairs(applied, wanted Instances, leaving, arriving []string) (pairs [kindsOfPlace]map[string][]string) {
	if len(leaving) == 0 || len(arriving) == 0 {
		return pairs
	}
	holders := map[place][]string{}
	for key, was := range applied {
		for _, p := range placesOf(was) {
			holders[p] = append(holders[p], key)
		}
	}
	leaving = sorted.Set(leaving)
	for _, arrival := range arriving {
		instance, comes := wanted[arrival]
		for _, p := range placesOf(instance) {
			if held := holders[p]; comes && len(held) == 1 && held[0] != arrival {
				if _, leaves := slices.BinarySearch(leaving, held[0]); leaves {
					set(&pairs[p.kind], held[0], append(pairs[p.kind][held[0]], arrival))
				}
			}
		}
	}
	return pairs
}

// findSuccessors notes, with each instance that vacates a place which it had to itself, those that are to take it.
func (m *maker) findSuccessors(changes []change) {
	byKey, vacating, arriving := map[string]*change{}, []string{}, []string{}
	for i, c := range changes {
		byKey[c.key] = &changes[i]
		if c.vacates() {
			vacating = append(vacating, c.key)
		}
		if !c.removes {
			arriving = append(arriving, c.key)
		}
	}
	pairs := Pairs(m.Applied, m.Consul, vacating, arriving)
	for _, key := range vacating {
		byKey[key].isAwaited = slices.ContainsFunc(pairs[:], func(ofKind map[string][]string) bool { return len(ofKind[key]) > 0 })
		for _, successor := range sorted.Set(m.Timers.Evicted[key], pairs[sameID][key], pairs[sameEndpoint][key], pairs[sameAddress][key]) {
			if s := byKey[successor]; s != nil && !s.removes {
				byKey[key].successors = append(byKey[key].successors, s)
			}
		}
	}
}

// findReregistered marks the serving instances that leave an endpoint which a new instance of their service has, and
// which no other keeps on the device. Only a freeze of additions has to know.
func (m *maker) findReregistered(changes []change) {
	if m.Gate == nil || m.Gate.Additions || !m.Gate.Removals {
		return
	}
	endpointOf := func(i snapshot.Instance) place { return place{sameEndpoint, i.Name, i.Endpoint()} }
	onlyNew := map[place]bool{}
	for _, c := range changes {
		if c.adds {
			onlyNew[endpointOf(c.wanted)] = true
		}
	}
	for key, was := range m.Applied {
		if _, stays := m.Consul[key]; stays {
			delete(onlyNew, endpointOf(was))
		}
	}
	for i, c := range changes {
		changes[i].isReregistered = c.removes && c.was.Status != snapshot.Draining && onlyNew[endpointOf(c.was)]
	}
}

// isReplaced reports whether a successor is to go in now, as far as that has been decided.
func (c change) isReplaced() bool { return slices.ContainsFunc(c.successors, (*change).goesIn) }

func (c *change) goesIn() bool { return c.objection.kind == "" }

// noteEviction carries an eviction over for as long as it has a cause.
func (m *maker) noteEviction(c *change) {
	for _, s := range c.successors {
		if s.goesIn() && slices.Contains(m.Timers.Evicted[c.key], s.key) {
			c.evictedFor = append(c.evictedFor, s.key)
		}
	}
	byDependency := c.removes && slices.ContainsFunc(m.Dependencies, func(d Dependency) bool { return slices.Contains(d.Evicts, c.key) })
	if c.evicted = byDependency || len(c.evictedFor) > 0; c.evicted {
		set(&m.roster.Timers.Evicted, c.key, c.evictedFor)
	}
}

// keepPairsApart has successors wait for the evicted instances that stay. One that waits stays in its turn, if it was to move.
func keepPairsApart(changes []change) {
	for again := true; again; {
		again = false
		for _, c := range changes {
			for _, s := range c.successors {
				if slices.Contains(c.evictedFor, s.key) && c.stays() && s.goesIn() {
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
	_, isUnreturned := r.Timers.Unreturned[c.key]
	mayBeBack := c.objection.kind == state.Missing && (!isUnreturned || !c.isReplaced()) // so it is never evicted
	switch {
	case c.stays() && c.vacates() && !mayBeBack:
		r.Lingering = append(r.Lingering, c.key)
	case c.objection.removesMeanwhile && c.adds:
		set(&r.Strays, c.key, c.wanted)
	case c.objection.removesMeanwhile:
		set(&r.Returning, c.key, c.wanted)
	case c.evicted && len(c.evictedFor) == 0:
		for _, s := range c.successors {
			if s.adds && s.objection.kind == state.Ordered {
				set(&r.Returning, s.key, s.wanted)
			}
		}
	}
	if c.evicted && c.stays() {
		r.Digest += evictedWeight * c.was.Fingerprint() // so that a run tells the dependents
	}
}

// Evict returns the timers with some instances evicted for their successors.
func Evict(timers state.Timers, pairs map[string][]string) state.Timers {
	timers.Evicted = maps.Clone(timers.Evicted)
	for key, successors := range pairs {
		set(&timers.Evicted, key, sorted.Set(timers.Evicted[key], successors))
	}
	return timers
}

// EndEvictions returns the timers without the evictions of the instances that a device has been given where Consul has them.
// The dependents would take such an instance off at once, whenever it next left Consul.
func EndEvictions(timers state.Timers, given, consul Instances) state.Timers {
	timers.Evicted = maps.Clone(timers.Evicted)
	maps.DeleteFunc(timers.Evicted, func(key string, _ []string) bool {
		wanted, stays := consul[key]
		return stays && given[key].Endpoint() == wanted.Endpoint()
	})
	return timers
}
