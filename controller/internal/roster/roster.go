// Package roster decides which instances a run applies, and whether a freeze or a pause lets it.
// It is one function, Decide, of what Consul says, what was last applied, the policy and the time.
//
// If Consul has an instance as it was applied, there is nothing to decide. Otherwise the
// first rule that objects leaves it as it was: on the device at its last value, or off it.
package roster

import (
	"cmp"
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
	Consul       Instances
	Applied      Instances // nil if that is not known, as before a task's first run
	Timers       state.Timers
	Policy       config.Instances
	Blip         BlipRule
	Gate         *Gate // nil lets all through
	Dependencies []Dependency
	Dependents   []Dependent
	Touched      map[string]state.Touch // as in state.Device
	// KeepsAwaiting means that only EndQuarantines ends the wait for another task's object, and time does not.
	KeepsAwaiting bool
}

// Dependency is a task that must add an instance first.
type Dependency struct {
	Name    string
	Watches map[string]bool   // the keys of its instances; nil if they are not known
	Has     map[string]string // as in state.Progress
	Evicts  []string          // likewise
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
	Pending   bool             // some change is let through
	// Changed are the keys at which Consul differs from what was applied. Other tasks bear on no others.
	Changed []string
	// Drained counts the instances that begin to drain, and Served those that were applied and not draining.
	Drained, Served int
	Blip            Blip
	// GatesBegun means that the gate keeps back a change which an unfinished run may have made, so a run could undo that.
	GatesBegun bool
	// Lingering are the keys of those that stay where Consul no longer has them.
	Lingering []string
	// Returning are left out only until a dependency has them, in the place of one that is removed now.
	Returning Instances
	// Strays wait as those do, but only an unfinished run may have added them elsewhere. So no guard counts on them.
	Strays Instances
	// Digest changes with Instances, and with which of them are quarantined or evicted.
	Digest uint64
}

// A Digest is the sum of the instances' fingerprints. These count theirs again, each unlike the others.
const quarantinedWeight, evictedWeight = 3, 5

// Has reports whether any instance is under one of some rules.
func (r Roster) Has(kinds ...state.StandingKind) bool {
	return slices.ContainsFunc(r.Standings, func(s state.Standing) bool { return slices.Contains(kinds, s.Kind) })
}

// WithReturning returns some instances as they will be once the Returning are back.
func (r Roster) WithReturning(instances Instances) Instances {
	return Merged(instances, r.Returning)
}

// change is what Consul asks for one instance.
type change struct {
	key           string
	was, wanted   snapshot.Instance
	adds, removes bool // with neither, it alters

	// begun means that an unfinished run may have made it already, so that to keep it back could undo it.
	begun bool
	// mayBeOff means that one may have removed it, and Consul has it elsewhere. To leave it as it was could put a dead address back.
	mayBeOff bool
	// isReregistered means that its server is alive under a key which a freeze keeps out, so to remove it would cut that off.
	isReregistered bool

	successors []*change
	evicted    bool
	isAwaited  bool     // some arrival shares a place with it
	evictedFor []string // the successors that the device can't have beside it
	objection  objection
	drains     bool // it begins to, if nothing objects
}

// moves is true of an instance that is applied at another endpoint than Consul has.
func (c change) moves() bool {
	return !c.adds && !c.removes && (c.was.Address != c.wanted.Address || c.was.Port != c.wanted.Port)
}

func (c change) vacates() bool { return c.removes || c.moves() }

// stays is true of an instance that is to remain where it was applied.
func (c change) stays() bool {
	return !c.adds && (c.objection.kind != "" && !c.objection.removesMeanwhile || c.drains)
}

// makesWay is true of an evicted instance that the task itself can tell from one that is only missing. A dependency that
// can't run goes on showing an eviction whose cause has gone.
func (c change) makesWay() bool { return len(c.evictedFor) > 0 || c.evicted && c.isAwaited }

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

type maker struct {
	Facts
	now    time.Time
	roster Roster
}

// Make returns the roster at some time.
func Make(now time.Time, f Facts) Roster {
	f.Applied = AsLastSent(f.Touched, f.Applied, f.Consul)
	m := &maker{Facts: f, now: now, roster: Roster{Instances: make(Instances, len(f.Consul))}}
	changes := m.findChanges()
	m.findSuccessors(changes)
	m.findReregistered(changes)
	for i := range changes {
		c := &changes[i]
		m.keepTimers(*c)
		if !c.removes {
			c.objection = cmp.Or(m.quarantine(*c), m.stability(*c), m.gate(*c), m.dependentsFirst(*c), m.dependenciesFirst(*c))
		}
	}
	for i := range changes {
		m.noteEviction(&changes[i])
	}
	m.keepMissingTimers(changes)
	m.keepUnreturnedTimers(changes)
	for i := range changes {
		if c := &changes[i]; c.removes {
			c.objection = cmp.Or(m.quarantine(*c), m.gate(*c), m.unreturned(*c), m.blip(*c), m.dependentsFirst(*c), m.drain(*c))
			c.drains = c.objection.kind == "" && m.mayDrain(*c) && c.was.Status != snapshot.Draining
		}
	}
	keepPairsApart(changes)
	for _, c := range changes {
		m.addToRoster(c)
	}
	return m.roster
}

// findChanges returns the changes, sorted by key, and puts all other instances into the roster.
func (m *maker) findChanges() (changes []change) {
	for key, wanted := range m.Consul {
		if was, applied := m.Applied[key]; applied && was.Equal(wanted) {
			m.include(key, wanted)
		} else {
			changes = append(changes, change{key: key, was: was, wanted: wanted, adds: !applied})
		}
	}
	for key, was := range m.Applied {
		if was.Status != snapshot.Draining {
			m.roster.Served++
		}
		if _, stays := m.Consul[key]; !stays {
			changes = append(changes, change{key: key, was: was, removes: true})
		}
	}
	for i, c := range changes {
		touch := m.Touched[c.key]
		changes[i].begun, changes[i].mayBeOff = touch.Begun == actionOn(c.key, m.Applied, m.Consul), touch.TakesOff && !c.adds && !c.removes
	}
	slices.SortFunc(changes, func(a, b change) int { return cmp.Compare(a.key, b.key) })
	return changes
}

// addToRoster puts into the roster what has been decided of a change.
func (m *maker) addToRoster(c change) {
	m.roster.Changed = append(m.roster.Changed, c.key)
	m.noteBlip(c)
	m.notePair(c)
	m.roster.Pending = m.roster.Pending || c.objection.kind == "" || c.objection.removesMeanwhile
	m.roster.GatesBegun = m.roster.GatesBegun || m.gatesBegun(c)
	switch {
	case c.drains:
		m.roster.Drained++
		m.addStanding(c, objection{kind: state.Draining, reason: "it has left Consul, and its time begins once the device is told"})
		c.was.Status = snapshot.Draining
	case c.objection.kind != "":
		m.addStanding(c, c.objection)
	case !c.removes:
		m.include(c.key, c.wanted)
	}
	if c.stays() {
		m.include(c.key, c.was)
	}
}

// gatesBegun is Roster.GatesBegun for one change.
func (m *maker) gatesBegun(c change) bool {
	switch {
	case m.Gate == nil, c.objection.kind == "":
		return false
	case c.begun && c.objection.kind == state.Gated:
		return true
	}
	hasToGo := c.mayBeOff || c.adds && c.objection.removesMeanwhile
	return hasToGo && !m.Gate.Removals
}

// keepTimers carries over the timers that still matter, and starts that of a new instance.
func (m *maker) keepTimers(c change) {
	timers := &m.roster.Timers
	switch since := m.Timers.Waiting[c.key]; {
	case m.Policy.StableFor == 0 || m.Applied == nil:
	case c.adds || c.returns():
		set(&timers.Waiting, c.key, cmp.Or(since, m.now))
	case c.moves(): // it may be removed meanwhile, and is no less stable for that
		set(&timers.Waiting, c.key, cmp.Or(since, m.now.Add(-m.Policy.StableFor)))
	}
	if since, running := m.Timers.Draining[c.key]; running && c.was.Status == snapshot.Draining {
		set(&timers.Draining, c.key, since)
	}
	if q, found := m.Timers.Quarantined[c.key]; found && (m.Policy.Quarantine || q.InUse) && q.Fingerprint == c.fingerprint() {
		set(&timers.Quarantined, c.key, q)
	}
}

func set[V any](entries *map[string]V, key string, value V) {
	if *entries == nil {
		*entries = map[string]V{}
	}
	(*entries)[key] = value
}

func (m *maker) include(key string, instance snapshot.Instance) {
	m.roster.Instances[key] = instance
	m.roster.Digest += instance.Fingerprint()
}

func (m *maker) addStanding(c change, o objection) {
	r, instance := &m.roster, c.subject()
	r.Standings = append(r.Standings, state.Standing{
		Key: c.key, ID: instance.ID, Service: instance.Name, Endpoint: instance.Endpoint(), Kind: o.kind, Leaving: c.removes, Reason: o.reason, Until: o.until, Run: o.run,
	})
	if o.kind == state.Quarantined {
		r.Digest += quarantinedWeight * instance.Fingerprint()
	}
	if o.until.After(m.now) {
		r.Next = Earliest(r.Next, o.until)
	}
}
