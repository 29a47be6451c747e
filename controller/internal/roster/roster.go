// Package roster decides which instances a run applies, and whether a freeze or a pause lets it.
// It is one function, Decide, of what Consul says, what was last applied, the policy and the time.
//
// Each instance is looked at alone. If Consul has it as it was applied, there is
// nothing to decide. Otherwise the first rule that objects leaves it as it was:
// on the device at its last value, or off it.
package roster

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// Instances are keyed as in the services variable.
type Instances = map[string]snapshot.Instance

// Facts are all that a roster is made from.
type Facts struct {
	Consul  Instances
	Applied Instances // nil if that is not known, as before a task's first run
	Timers  state.Timers
	Policy  config.Instances
	Blip    BlipRule
	Gate    *Gate // nil lets all through
	After   []Dependency
	Before  []Dependent
	// Shown is what the task has shown those two, which covers all that a failed run may have added.
	Shown map[string]string
	// DropReplacedDraining lets no instance drain beside one that has taken its ID or its endpoint.
	DropReplacedDraining bool
}

// Dependency is a task that must add an instance first.
type Dependency struct {
	Name    string
	Watches map[string]bool   // the keys of its instances; nil if they are not known
	Has     map[string]string // as in state.Progress
}

// Dependent is a task that must remove an instance first.
type Dependent struct {
	Name string
	Has  map[string]string
}

// Roster is what a run is to apply.
type Roster struct {
	Instances Instances
	Standings []state.Standing // of those that are not as in Consul, by key
	Timers    state.Timers     // to remember
	Next      time.Time        // when it changes by itself; zero for never
	Pending   bool             // Instances is not what was applied
	// Drained counts the instances that begin to drain, and Served those that were applied and not draining.
	Drained, Served int
	Blip            Blip
	// Digest changes with Instances, and with which of them are quarantined.
	Digest uint64
}

// Has reports whether any instance is under one of some rules.
func (r Roster) Has(kinds ...state.StandingKind) bool {
	return slices.ContainsFunc(r.Standings, func(s state.Standing) bool { return slices.Contains(kinds, s.Kind) })
}

// change is what Consul asks for one instance.
type change struct {
	key           string
	was, wanted   snapshot.Instance
	adds, removes bool // with neither, it alters
}

// subject is the instance as it was last seen.
func (c change) subject() snapshot.Instance {
	if c.removes {
		return c.was
	}
	return c.wanted
}

// returns is true of an instance that is back in Consul while it is draining.
func (c change) returns() bool { return !c.removes && c.was.Status == snapshot.Draining }

// fingerprint identifies the change, for a quarantine.
func (c change) fingerprint() uint64 {
	if c.removes {
		return 0
	}
	return c.wanted.Fingerprint()
}

// objection is a rule's reason to leave an instance as it was. The zero value is none.
type objection struct {
	kind   state.StandingKind
	reason string
	until  time.Time
}

type maker struct {
	Facts
	now    time.Time
	roster Roster
	taken  places // by the instances that stay; nil unless DropReplacedDraining is set
}

// place is what a module may take for an instance's identity, in place of its key.
type place struct{ service, id, endpoint string }

func placesOf(i snapshot.Instance) [2]place {
	return [...]place{{service: i.Name, id: i.ID}, {endpoint: i.Endpoint()}}
}

type places map[place]bool

func placesTakenBy(instances Instances) places {
	taken := places{}
	for _, i := range instances {
		for _, p := range placesOf(i) {
			taken[p] = true
		}
	}
	return taken
}

func (p places) hasAnyOf(i snapshot.Instance) bool {
	its := placesOf(i)
	return p[its[0]] || p[its[1]]
}

// drains reports whether an instance that has left is to stay for a while.
func (m *maker) drains(i snapshot.Instance) bool {
	return m.Policy.Drain > 0 && !m.taken.hasAnyOf(i)
}

// Make returns the roster at some time.
func Make(now time.Time, f Facts) Roster {
	m := &maker{Facts: f, now: now, roster: Roster{Instances: make(Instances, len(f.Consul))}}
	for key, wanted := range f.Consul {
		if was, applied := f.Applied[key]; applied && was.Equal(wanted) {
			m.include(key, wanted)
		} else {
			m.decide(change{key: key, was: was, wanted: wanted, adds: !applied})
		}
	}
	if f.DropReplacedDraining {
		m.taken = placesTakenBy(m.roster.Instances)
	}
	var gone []string
	for key, was := range f.Applied {
		if was.Status != snapshot.Draining {
			m.roster.Served++
		}
		if _, stays := f.Consul[key]; !stays {
			gone = append(gone, key)
		}
	}
	m.timeMissing(gone)
	for _, key := range gone {
		m.decide(change{key: key, was: f.Applied[key], removes: true})
	}
	slices.SortFunc(m.roster.Standings, func(a, b state.Standing) int { return cmp.Compare(a.Key, b.Key) })
	return m.roster
}

func (m *maker) decide(c change) {
	m.keepTimers(c)
	o := cmp.Or(m.quarantine(c), m.stability(c), m.gate(c), m.blip(c), m.order(c), m.drain(c))
	m.noteBlip(c, o)
	if o.kind != "" {
		m.note(c, o)
		if !c.adds {
			m.include(c.key, c.was)
		}
		return
	}
	m.roster.Pending = true
	switch {
	case !c.removes:
		m.include(c.key, c.wanted)
	case m.drains(c.was) && c.was.Status != snapshot.Draining:
		m.roster.Drained++
		m.note(c, objection{kind: state.Draining, reason: "it has left Consul, and its time begins once the device is told"})
		c.was.Status = snapshot.Draining
		m.include(c.key, c.was)
	}
}

// keepTimers carries over those that still matter, and starts that of a new instance.
func (m *maker) keepTimers(c change) {
	timers := &m.roster.Timers
	if (c.adds || c.returns()) && m.Policy.StableFor > 0 && m.Applied != nil {
		set(&timers.Waiting, c.key, cmp.Or(m.Timers.Waiting[c.key], m.now))
	}
	if since, running := m.Timers.Draining[c.key]; running && c.was.Status == snapshot.Draining {
		set(&timers.Draining, c.key, since)
	}
	if q, found := m.Timers.Quarantined[c.key]; found && m.Policy.Quarantine && q.Fingerprint == c.fingerprint() {
		set(&timers.Quarantined, c.key, q)
	}
}

func set[V any](entries *map[string]V, key string, value V) {
	if *entries == nil {
		*entries = map[string]V{}
	}
	(*entries)[key] = value
}

func (m *maker) quarantine(c change) objection {
	if q, found := m.roster.Timers.Quarantined[c.key]; found && m.now.Before(q.Until) {
		return objection{state.Quarantined, q.Error, q.Until}
	}
	return objection{}
}

func (m *maker) stability(c change) objection {
	if since, found := m.roster.Timers.Waiting[c.key]; found && m.now.Before(since.Add(m.Policy.StableFor)) {
		return objection{state.Waiting, "it has not been in Consul for stable_for yet", since.Add(m.Policy.StableFor)}
	}
	return objection{}
}

func (m *maker) gate(c change) objection {
	g := m.Gate
	switch {
	case g == nil, c.adds && g.Additions, c.removes && g.Removals:
		return objection{}
	case c.returns() && (g.Additions || g.Removals) && c.was.Endpoint() == c.wanted.Endpoint(): // it only stays
		return objection{}
	}
	return objection{state.Gated, g.Reason.Message, g.Until}
}

func (m *maker) order(c change) objection {
	if c.removes {
		for _, d := range m.Before {
			if _, has := d.Has[c.key]; has {
				return objection{kind: state.Ordered, reason: fmt.Sprintf("task %q has yet to remove it", d.Name)}
			}
		}
		return objection{}
	}
	if !c.adds && !c.returns() && c.was.Endpoint() == c.wanted.Endpoint() {
		return objection{}
	}
	_, mayBeThere := m.Shown[c.key]
	for _, d := range m.After {
		endpoint, has := d.Has[c.key]
		if c.adds && mayBeThere && has { // it has had its turn, and to leave it out now would destroy it
			continue
		}
		if (d.Watches == nil || d.Watches[c.key]) && endpoint != c.wanted.Endpoint() {
			return objection{kind: state.Ordered, reason: fmt.Sprintf("task %q has yet to add it", d.Name)}
		}
	}
	return objection{}
}

func (m *maker) drain(c change) objection {
	if !c.removes || c.was.Status != snapshot.Draining || !m.drains(c.was) {
		return objection{}
	}
	since, running := m.Timers.Draining[c.key]
	switch until := since.Add(m.Policy.Drain); {
	case !running:
		return objection{kind: state.Draining, reason: "it has left Consul, and its time begins once the run has ended well"}
	case m.now.Before(until):
		return objection{state.Draining, "it has left Consul", until}
	}
	return objection{}
}

func (m *maker) include(key string, instance snapshot.Instance) {
	m.roster.Instances[key] = instance
	m.roster.Digest += instance.Fingerprint()
}

func (m *maker) note(c change, o objection) {
	r, instance := &m.roster, c.subject()
	r.Standings = append(r.Standings, state.Standing{
		Key: c.key, ID: instance.ID, Service: instance.Name, Endpoint: instance.Endpoint(), Kind: o.kind, Leaving: c.removes, Reason: o.reason, Until: o.until,
	})
	if o.kind == state.Quarantined {
		r.Digest += 3 * instance.Fingerprint() // unlike its presence
	}
	if o.until.After(m.now) && (r.Next.IsZero() || o.until.Before(r.Next)) {
		r.Next = o.until
	}
}
