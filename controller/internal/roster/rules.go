package roster

import (
	"fmt"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// This file has the rules that may object to a change. Make says in which order they are asked.
// Those for missing instances are in blip.go and unreturned.go.

// objection is a rule's reason to leave an instance as it was. The zero value is none.
type objection struct {
	kind             state.StandingKind
	reason           string
	until            time.Time
	run              string // that has failed, for a quarantine
	removesMeanwhile bool   // it is taken off the device meanwhile
}

func (m *maker) quarantine(c change) objection {
	switch q, found := m.roster.Timers.Quarantined[c.key]; {
	case !found || q.Until.IsZero():
		return objection{}
	case q.InUse && (m.KeepsAwaiting || m.now.Before(q.Until)):
		return objection{kind: state.Ordered, reason: q.Error, until: q.Until, removesMeanwhile: c.mayBeOff}
	case !m.now.Before(q.Until):
		return objection{}
	default:
		return objection{kind: state.Quarantined, reason: q.Error, until: q.Until, run: q.Run, removesMeanwhile: c.mayBeOff}
	}
}

func (m *maker) stability(c change) objection {
	if since, found := m.roster.Timers.Waiting[c.key]; found && m.now.Before(since.Add(m.Policy.StableFor)) {
		return objection{kind: state.Waiting, reason: "it has not been in Consul for stable_for yet", until: since.Add(m.Policy.StableFor), removesMeanwhile: c.mayBeOff}
	}
	return objection{}
}

func (m *maker) gate(c change) objection {
	g := m.Gate
	switch {
	case g == nil, c.adds && g.Additions, c.removes && g.Removals && !c.isReregistered:
		return objection{}
	case c.returns() && (g.Additions || g.Removals) && !c.moves(): // it only stays
		return objection{}
	}
	return objection{kind: state.Gated, reason: g.Reason.Message, until: g.Until, removesMeanwhile: c.mayBeOff && g.Removals}
}

// dependentsFirst keeps an endpoint for as long as a dependent may have it.
func (m *maker) dependentsFirst(c change) objection {
	if !c.vacates() {
		return objection{}
	}
	for _, d := range m.Dependents {
		switch endpoint, has := d.Has[c.key]; {
		case has && c.removes:
			return objection{kind: state.Ordered, reason: fmt.Sprintf("task %q has yet to remove it", d.Name)}
		case has && endpoint != c.wanted.Endpoint():
			return objection{kind: state.Ordered, reason: fmt.Sprintf("task %q has yet to let go of %s", d.Name, c.was.Endpoint())}
		}
	}
	return objection{}
}

// dependenciesFirst takes no endpoint that a dependency lacks. One key can't have two, so
// an instance that moves is removed, and comes back once its dependencies have moved it.
func (m *maker) dependenciesFirst(c change) objection {
	if !c.adds && !c.returns() && !c.moves() {
		return objection{}
	}
	wanted, touch := c.wanted.Endpoint(), m.Touched[c.key]
	isTouchedThere := slices.Contains(touch.Endpoints, wanted)
	moves := c.moves() || c.adds && len(touch.Endpoints) > 0 && !isTouchedThere // an unfinished run may have added it elsewhere
	for _, d := range m.Dependencies {
		endpoint, has := d.Has[c.key]
		hasHadItsTurn := has && isTouchedThere && (c.adds || c.moves()) // so to leave it out would destroy it
		if (d.Watches == nil || d.Watches[c.key]) && endpoint != wanted && !hasHadItsTurn {
			// A dependency that has it at another endpoint can't move it while it drains here.
			mustGoFirst := moves || c.returns() && endpoint != ""
			return objection{kind: state.Ordered, reason: fmt.Sprintf("task %q has yet to add it", d.Name), removesMeanwhile: mustGoFirst}
		}
	}
	return objection{}
}

// mayDrain is false of an instance that an unfinished run may have removed or moved, since to drain it would put it back.
func (m *maker) mayDrain(c change) bool {
	touch := m.Touched[c.key]
	mayHaveMoved := !touch.WasRefused() && slices.ContainsFunc(touch.Endpoints, func(endpoint string) bool { return endpoint != c.was.Endpoint() })
	return m.Policy.Drain > 0 && !c.evicted && !touch.TakesOff && !mayHaveMoved
}

func (m *maker) drain(c change) objection {
	if c.was.Status != snapshot.Draining || !m.mayDrain(c) {
		return objection{}
	}
	since, running := m.Timers.Draining[c.key]
	switch until := since.Add(m.Policy.Drain); {
	case !running:
		return objection{kind: state.Draining, reason: "it has left Consul, and its time begins once the device is sure to have been told"}
	case m.now.Before(until):
		return objection{kind: state.Draining, reason: "it has left Consul", until: until}
	}
	return objection{}
}
