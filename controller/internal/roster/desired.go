package roster

import (
	"fmt"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// This file says what a task would apply now, and whether it may. The machine asks
// that to know when to run, and an attempt asks again under the lock, with newer data.

// Desired is what a run would do at some time.
type Desired struct {
	Gate    *Gate // nil if there is none
	Blocked bool  // the Gate lets no run begin
	Roster  Roster
	Data    *snapshot.Snapshot // for the module; nil if Seen had none
	Digests Digests
	Rest    string    // as in Seen; empty if Data has older keys than Consul
	Next    time.Time // when it changes by itself
}

// HandlesInstances reports whether a task's roster can differ from Consul's answer at any time. Any other task has a
// roster only during a blip.
func HandlesInstances(definition *Definition, constraints Constraints) bool {
	return definition.Task.Instances != config.Instances{} || len(definition.Task.Adopt) > 0 || definition.Task.AppliesAdditions() || len(constraints.Dependencies)+len(constraints.Dependents) > 0 ||
		slices.ContainsFunc(definition.Freezes, func(f config.Freeze) bool { return f.AllowsAdditions || f.AllowsRemovals })
}

// Options say what a decision passes over.
type Options struct {
	Override   bool     // freezes and pauses
	Only       []string // the IDs of those, if it does not override all
	Once       bool     // the end of a wait for another task's object, which only its next pass tries again
	Unbuffered bool     // the wait for missing instances, as -once and a preview do
}

// Decide returns what a task is to apply now.
func Decide(now time.Time, definition *Definition, memory state.Memory, seen Seen, constraints Constraints, options Options) Desired {
	memory.Timers = restartIfAnyReturned(now, withoutReturned(memory.Timers, seen.Answer), seen.Answer)
	d := Desired{Data: seen.Data, Digests: seen.Digests, Rest: seen.Rest, Roster: Roster{Timers: memory.Timers}}
	if !options.Override || len(options.Only) > 0 {
		causes, next := causesAt(now, definition.Freezes, constraints.Pauses)
		d.Gate, d.Next = gateOf(without(causes, options.Only)), next
	}
	d.Blocked = d.Gate != nil

	facts := Facts{Timers: memory.Timers, Policy: definition.Task.Instances, Dependencies: constraints.Dependencies, Dependents: constraints.Dependents, Touched: memory.Device.Touched}
	facts.KeepsAwaiting = options.Once
	applied := memory.Applied.Data()
	if applied != nil {
		facts.Applied = applied.Services
	}
	facts.Blip = blipRule(&definition.Task, memory.Hold, seen.Digests, options)
	if !HandlesInstances(definition, constraints) {
		d.watchForBlip(now, seen, facts)
		return d
	}
	if seen.Data == nil {
		return d
	}

	if d.Gate != nil {
		// What a freeze allows can be told apart only if all else is as it was.
		known := applied != nil && memory.Basis.Definition == definition.Digest() && seen.InstancesTrigger && !constraints.HasNewOutputs(memory.Basis)
		d.Gate.Additions, d.Gate.Removals = d.Gate.Additions && known, d.Gate.Removals && known
		facts.Gate = d.Gate
	}
	d.makeRoster(now, seen, facts)
	if d.Gate.IsPartial() && d.Roster.GatesBegun {
		d.Gate.Additions, d.Gate.Removals = false, false
		d.makeRoster(now, seen, facts)
	}
	if d.Gate.IsPartial() && seen.Rest != memory.Basis.Rest {
		d.Data, d.Rest = applied.WithServices(d.Roster.Instances), memory.Basis.Rest
	}
	d.Digests.Roster = fmt.Sprintf("%x", d.Roster.Digest)
	d.Digests.Weights = "" // the roster has them
	d.Digests.Input, d.Digests.Trigger, d.Digests.Outputs = seen.Rest+d.Digests.Roster, seen.RestTrigger, constraints.Outputs
	if seen.InstancesTrigger {
		d.Digests.Trigger += d.Digests.Roster
	}
	// Any other task goes on, so that it can drop its dead instances.
	if d.Gate == nil && len(constraints.Unready) > 0 && (applied == nil || memory.Basis.UsesOutputs) {
		d.Gate = &Gate{Reason: failure.New(failure.AwaitsDependency, "task %q has yet to succeed", constraints.Unready[0])}
	}
	d.Blocked = d.Gate != nil && (!d.Gate.IsPartial() || !d.Roster.Pending)
	if d.Gate != nil {
		d.Gate.HasAllowedChange = !d.Blocked
	}
	return d
}

// makeRoster bases the decision on a roster of seen's instances.
func (d *Desired) makeRoster(now time.Time, seen Seen, facts Facts) {
	facts.Consul = seen.Data.Services
	d.Roster = Make(now, facts)
	d.Next = Earliest(d.Next, d.Roster.Next)
	d.Data, d.Rest = seen.Data.WithServices(d.Roster.Instances), seen.Rest
	d.Digests.KeepsMissing, d.Digests.Overdue = d.Roster.Blip.Kept > 0, d.Roster.Blip.Overdue
}

// watchForBlip decides for a task that takes its instances as Consul has them. That pays for a roster only while most
// are missing, or some unreturned or evicted.
func (d *Desired) watchForBlip(now time.Time, seen Seen, facts Facts) {
	switch {
	case seen.Answer == nil: // nothing is known, so the timers run on
	case len(facts.Timers.Unreturned)+len(facts.Timers.Evicted) == 0 && (facts.Blip.Wait == 0 || len(facts.Applied) == 0 || !MayBeBlip(facts.Applied, facts.Timers, seen.Answer.InstanceKeys())):
		d.Roster.Timers.Missing = nil
	default:
		if whole, err := seen.WithData(); err == nil { // or else a run says what is wrong
			d.makeRoster(now, whole, facts)
		}
	}
}

// OrderedError returns why an instance waits for another task to add it or, with leaving, to remove it. It is nil if none does.
func OrderedError(standings []state.Standing, leaving bool) *failure.Error {
	for _, s := range standings {
		if s.Kind != state.Ordered || s.Leaving != leaving {
			continue
		}
		code := failure.AwaitsDependency
		if !s.Until.IsZero() { // only the wait for another task's object has a time, at which it is tried again
			code = failure.ObjectInUse
		}
		return failure.New(code, "the instance %q of %s waits: %s", s.ID, s.Service, s.Reason)
	}
	return nil
}

// Omission returns why a run that applies the roster leaves the task out of step, or nil.
func (d Desired) Omission() *failure.Error {
	omission := d.Roster.Unreturned()
	if omission != nil {
		return omission
	}
	const mostNamed = 10
	for _, s := range d.Roster.Standings {
		switch {
		case s.Kind != state.Quarantined:
		case omission == nil:
			omission = failure.New(failure.Quarantined, "the instance %q of %s is quarantined, and all else is applied", s.ID, s.Service).With("%s: %s", s.Key, s.Reason)
		case len(omission.Evidence) < mostNamed:
			omission = omission.With("%s: %s", s.Key, s.Reason)
		}
	}
	return omission
}

// Earliest returns the earliest of the times that are not zero.
func Earliest(times ...time.Time) (first time.Time) {
	for _, t := range times {
		if first.IsZero() || !t.IsZero() && t.Before(first) {
			first = t
		}
	}
	return first
}
