package roster

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// This file keeps a device from being emptied by a blip, such as the seconds in
// which every check fails because the agents restart.
//
// Whenever more than half of the applied instances are missing from Consul, each
// of them gets a timer. It stays until its own timer ends, even if the others
// return or new ones come, and one that returns loses its timer. So a second
// blip is waited out in full, and no removal is put off twice.

// BlipRule says how a task waits out the loss of most of its instances. The zero value does not.
type BlipRule struct {
	Wait time.Duration // the buffer period's max
	// Services are those that the task watches, or nil for any. The instances of another can't come back.
	Services []string
	// Held means that a plan for this very answer is held, which a new wait would take from whoever is judging it.
	Held bool
}

// blipRule returns how a task treats a loss of most of its instances in some data.
func blipRule(task *config.Task, hold *state.Hold, seen Digests, options Options) (rule BlipRule) {
	if task.BufferPeriod.Enabled && !options.Unbuffered {
		rule = BlipRule{Wait: task.BufferPeriod.Max, Held: hold != nil && hold.Plan != nil && hold.Input == seen.All}
	}
	if !slices.ContainsFunc(task.ServiceSources(), func(s *config.Services) bool { return s.Regexp != nil }) {
		rule.Services = task.ServiceNames()
	}
	return rule
}

// Blip is what a roster does about a loss of most of the instances.
type Blip struct {
	Since time.Time // when the earliest wait began
	Kept  int       // the instances that are still waited for
	// Overdue sums up those that leave, or begin to drain, since their wait is over. It is 0 for none.
	Overdue uint64
}

// MayBeBlip reports whether a BlipRule could bear on an answer with these keys. It costs far less than Make.
func MayBeBlip(applied Instances, timers state.Timers, inConsul map[string]bool) bool {
	missing := 0
	for key := range applied {
		if !inConsul[key] {
			missing++
		}
	}
	return isMost(missing, len(applied)) || missing > 0 && len(timers.Missing) > 0
}

func isMost(some, all int) bool { return 2*some > all }

// EndMissingWaits returns the timers with every wait for a missing instance at its end.
func EndMissingWaits(timers state.Timers) state.Timers {
	timers.Missing = maps.Clone(timers.Missing)
	for key := range timers.Missing {
		timers.Missing[key] = time.Time{}
	}
	return timers
}

// withoutReturned ends the waits for the instances that an answer has, even one that no module could take.
func withoutReturned(timers state.Timers, answer Answer) state.Timers {
	if answer == nil || len(timers.Missing) == 0 {
		return timers
	}
	inConsul := answer.InstanceKeys()
	timers.Missing = maps.Clone(timers.Missing)
	maps.DeleteFunc(timers.Missing, func(key string, _ time.Time) bool { return inConsul[key] })
	return timers
}

// keepMissingTimers carries over the timers of the instances that are still missing, and starts the others' if most are.
// One with a successor has moved or has a new ID, and is not missing.
func (m *maker) keepMissingTimers(changes []change) {
	if m.Blip.Wait == 0 {
		return
	}
	var missing []string
	for _, c := range changes {
		if c.removes && c.was.Status != snapshot.Draining && m.Blip.watches(c.was.Name) && !c.isReplaced() && !c.makesWay() {
			missing = append(missing, c.key)
		}
	}
	start := m.now
	if m.Blip.Held {
		start = time.Time{}
	}
	for _, key := range missing {
		if since, running := m.Timers.Missing[key]; running {
			set(&m.roster.Timers.Missing, key, since)
		} else if isMost(len(missing), m.roster.Served) {
			set(&m.roster.Timers.Missing, key, start)
		}
	}
}

func (r BlipRule) watches(service string) bool {
	return r.Services == nil || slices.ContainsFunc(r.Services, func(name string) bool { return strings.EqualFold(name, service) })
}

func (m *maker) blip(c change) objection {
	since, found := m.roster.Timers.Missing[c.key]
	if until := since.Add(m.Blip.Wait); found && !c.begun && m.now.Before(until) {
		return objection{kind: state.Missing, reason: "more than half of the task's instances have left Consul, so it stays for the buffer period's max", until: until}
	}
	return objection{}
}

// noteBlip counts a change towards the roster's Blip, given what has been decided of it.
func (m *maker) noteBlip(c change) {
	since, found := m.roster.Timers.Unreturned[c.key]
	if !found {
		since, found = m.roster.Timers.Missing[c.key]
	}
	b := &m.roster.Blip
	switch {
	case !found:
		return
	case c.objection.kind == state.Missing && c.objection.until.IsZero(): // a run asks about it
		b.Kept++
		b.Overdue += c.was.Fingerprint()
	case c.objection.kind == state.Missing:
		b.Kept++
	case c.objection.kind == "":
		b.Overdue += c.was.Fingerprint()
	}
	b.Since = Earliest(b.Since, since)
}
