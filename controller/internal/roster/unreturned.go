package roster

import (
	"maps"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// This file keeps on the device the instances that Consul has lost with its data, while their agents register
// them again. All else goes on meanwhile, also the removal of an instance that has come back and left.
//
// The wait ends once none has come back for snapshot.ReturnTime. Those that remain then leave by the
// usual rules, unless they are most of the task's: that is for an operator to decide.

// AwaitReturn returns the timers with a wait for each applied instance that Consul lacks just after a loss.
func AwaitReturn(now time.Time, timers state.Timers, applied Instances, inConsul map[string]bool) state.Timers {
	timers.Unreturned = maps.Clone(timers.Unreturned)
	for key, instance := range applied {
		if _, isAwaited := timers.Unreturned[key]; !isAwaited && !inConsul[key] && instance.Status != snapshot.Draining {
			set(&timers.Unreturned, key, now)
		}
	}
	return timers
}

// restartIfAnyReturned ends the waits for the instances that Consul has, and begins the others' again if there are any such.
func restartIfAnyReturned(now time.Time, timers state.Timers, answer Answer) state.Timers {
	if answer == nil || len(timers.Unreturned) == 0 {
		return timers
	}
	was, inConsul := timers.Unreturned, answer.InstanceKeys()
	if !slices.ContainsFunc(slices.Collect(maps.Keys(was)), func(key string) bool { return inConsul[key] }) {
		return timers
	}
	timers.Unreturned = nil
	for key := range was {
		if !inConsul[key] {
			set(&timers.Unreturned, key, now)
		}
	}
	return timers
}

// keepUnreturnedTimers carries over the timers of the lost instances that are still applied. One with a successor
// stays too, unless the device can't have both: both may be live. One whose removal has begun had left before the loss.
func (m *maker) keepUnreturnedTimers(changes []change) {
	for _, c := range changes {
		if since, running := m.Timers.Unreturned[c.key]; running && c.removes && !c.begun && c.was.Status != snapshot.Draining && m.Blip.watches(c.was.Name) && !c.makesWay() {
			set(&m.roster.Timers.Unreturned, c.key, since)
		}
	}
}

func (m *maker) unreturned(c change) objection {
	since, found := m.roster.Timers.Unreturned[c.key]
	switch until := since.Add(snapshot.ReturnTime); {
	case found && m.now.Before(until):
		return objection{kind: state.Missing, reason: "Consul has lost it with its data, so it stays while its agent may register it again", until: until}
	case found && isMost(len(m.roster.Timers.Unreturned), m.roster.Served):
		return objection{kind: state.Missing, reason: "it has not come back since Consul lost its data, nor have most others, so it stays until that is approved"}
	}
	return objection{}
}

// Unreturned returns the question about the instances whose wait is over and that are too many to remove unasked, or nil.
func (r Roster) Unreturned() *failure.Error {
	const mostNamed = 10
	var overdue []string
	for _, s := range r.Standings {
		if s.Kind == state.Missing && s.Until.IsZero() {
			overdue = append(overdue, s.Key)
		}
	}
	if len(overdue) == 0 {
		return nil
	}
	question := failure.New(failure.InputsUntrusted, "%d instances, which are most of the task's, have not come back since Consul lost its data; they stay on the device, and all else is applied", len(overdue)).
		Advise("Register them again. If they are gone for good, approve the task, and they are removed.")
	for _, key := range overdue[:min(len(overdue), mostNamed)] {
		question = question.With("%s", key)
	}
	question.Subject = UnreturnedSubject
	return question
}

// UnreturnedSubject is the subject of the question from Roster.Unreturned.
const UnreturnedSubject = "unreturned"
