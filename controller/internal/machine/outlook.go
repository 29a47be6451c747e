package machine

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// This file says what a task would apply now, and whether it may. The machine asks
// that to know when to run, and a job asks again under the lock, with newer data.

// Seen is one complete answer from Consul.
type Seen struct {
	Digests Digests
	Answer  Answer
	// The rest is filled in by WithData. Most tasks go without, since it is a copy of every instance; see HandlesInstances.
	Data *snapshot.Snapshot
	// Rest and RestTrigger are the Digests of all but the module's instances.
	Rest, RestTrigger string
	InstancesTrigger  bool
}

// Answer gives the data behind some Digests. It never changes.
type Answer interface {
	InstanceKeys() map[string]bool
	Snapshot() (snapshot.Snapshot, error)
	Apart() (rest, restTrigger string, instancesTrigger bool)
}

// WithData fills in all that a roster is made from. Data stays nil if no module could take it.
func (s Seen) WithData() (Seen, error) {
	if s.Data != nil {
		return s, nil
	}
	s.Rest, s.RestTrigger, s.InstancesTrigger = s.Answer.Apart()
	data, err := s.Answer.Snapshot()
	if err == nil {
		s.Data = &data
	}
	return s, err
}

// Circumstances are what bears on a task from outside, besides Consul's data. They never change: new ones replace them.
type Circumstances struct {
	Pauses  []state.Pause // that cover the task
	After   []roster.Dependency
	Before  []roster.Dependent
	Shown   map[string]string // by the task itself, to those
	Unready []string          // the dependencies that have never succeeded
	Outputs string            // sums up the dependencies' outputs
	Giving  []string          // the dependencies that have any
	// NoTwins is set by a job whose module can't take a draining instance beside its successor.
	NoTwins bool
}

// Gate is a freeze, a pause or a dependency that keeps a task back.
type Gate struct {
	Reason *failure.Error
	Until  time.Time // zero if that is not known
	// A freeze may let these through.
	Additions, Removals bool

	ajar bool // there is such a change to make
}

func (g *Gate) isPartial() bool { return g != nil && (g.Additions || g.Removals) }

// Outlook is what a run would do at some time.
type Outlook struct {
	Gate    *Gate // nil if there is none
	Shut    bool  // by the Gate, so that no run may begin
	Roster  roster.Roster
	Data    *snapshot.Snapshot // for the module; nil if Seen had none
	Digests Digests
	Rest    string    // as in Seen; empty if Data has older keys than Consul
	Next    time.Time // when it changes by itself
}

// HandlesInstances reports whether a task's roster can differ from Consul's answer at any time. Any other task has a roster only during a blip.
func HandlesInstances(d *Definition, around Circumstances) bool {
	return d.Task.Instances != config.Instances{} || d.Task.AppliesAdditions() || len(around.After)+len(around.Before) > 0 ||
		slices.ContainsFunc(d.Freezes, func(f config.Freeze) bool { return f.AllowsAdditions || f.AllowsRemovals })
}

// LookOptions say what an outlook passes over.
type LookOptions struct {
	Override   bool // freezes and pauses
	Unbuffered bool // the wait for missing instances, as -once and a preview do
}

// Look returns a task's outlook.
func Look(now time.Time, d *Definition, memory state.Memory, seen Seen, around Circumstances, options LookOptions) Outlook {
	o := Outlook{Data: seen.Data, Digests: seen.Digests, Rest: seen.Rest, Roster: roster.Roster{Timers: memory.Timers}}
	if !options.Override {
		o.Gate, o.Next = gateAt(now, d.Freezes, around.Pauses)
	}
	o.Shut = o.Gate != nil

	facts := roster.Facts{Timers: memory.Timers, Policy: d.Task.Instances, After: around.After, Before: around.Before, Shown: around.Shown, NoTwins: around.NoTwins}
	applied := memory.Applied.Data()
	if applied != nil {
		facts.Applied = applied.Services
	}
	if !options.Unbuffered {
		facts.Blip = blipRule(&d.Task, memory.Hold, seen.Digests)
	}
	if !HandlesInstances(d, around) {
		o.lookForBlip(now, seen, facts)
		return o
	}
	if seen.Data == nil {
		return o
	}

	if o.Gate != nil {
		// What a freeze allows can be told apart only if all else is as it was.
		known := applied != nil && memory.Basis.Definition == d.Digest() && seen.InstancesTrigger && !around.hasNewOutputs(memory.Basis)
		o.Gate.Additions, o.Gate.Removals = o.Gate.Additions && known, o.Gate.Removals && known
		facts.Gate = roster.Gate{Reason: o.Gate.Reason.Message, Until: o.Gate.Until, Additions: o.Gate.Additions, Removals: o.Gate.Removals}
	}
	o.makeRoster(now, seen, facts)
	if o.Gate.isPartial() && seen.Rest != memory.Basis.Rest {
		o.Data, o.Rest = new(*applied), memory.Basis.Rest
		o.Data.Services = o.Roster.Instances
	}
	o.Digests.Roster = fmt.Sprintf("%x", o.Roster.Digest)
	o.Digests.Weights = "" // the roster has them
	o.Digests.Input, o.Digests.Trigger, o.Digests.Outputs = seen.Rest+o.Digests.Roster, seen.RestTrigger, around.Outputs
	if seen.InstancesTrigger {
		o.Digests.Trigger += o.Digests.Roster
	}
	// Any other task goes on, so that it can drop its dead instances.
	if o.Gate == nil && len(around.Unready) > 0 && (applied == nil || memory.Basis.UsesOutputs) {
		o.Gate = &Gate{Reason: failure.New(failure.AwaitsDependency, "task %q has yet to succeed", around.Unready[0])}
	}
	o.Shut = o.Gate != nil && (!o.Gate.isPartial() || !o.Roster.Pending)
	if o.Gate != nil {
		o.Gate.ajar = !o.Shut
	}
	return o
}

// makeRoster has the outlook go by a roster of seen's instances.
func (o *Outlook) makeRoster(now time.Time, seen Seen, facts roster.Facts) {
	facts.Consul = seen.Data.Services
	o.Roster = roster.Make(now, facts)
	o.Next = earliest(o.Next, o.Roster.Next)
	o.Data, o.Rest = new(*seen.Data), seen.Rest
	o.Data.Services = o.Roster.Instances
	o.Digests.KeepsMissing, o.Digests.Overdue = o.Roster.Blip.Kept > 0, o.Roster.Blip.Overdue
}

// lookForBlip is for a task that takes its instances as Consul has them, and so pays for a roster only while most are missing.
func (o *Outlook) lookForBlip(now time.Time, seen Seen, facts roster.Facts) {
	switch {
	case seen.Answer == nil: // nothing is known, so the timers run on
	case facts.Blip.Wait == 0 || len(facts.Applied) == 0 || !roster.MayBeBlip(facts.Applied, facts.Timers, seen.Answer.InstanceKeys()):
		o.Roster.Timers.Missing = nil
	default:
		if whole, err := seen.WithData(); err == nil { // or else a run says what is wrong
			o.makeRoster(now, whole, facts)
		}
	}
}

// hasNewOutputs reports whether a module would get other outputs than it last had.
func (c Circumstances) hasNewOutputs(applied state.Basis) bool {
	return applied.UsesOutputs && applied.Dependencies != c.Outputs
}

// gateAt returns the pauses and freezes that are on, as one gate, and when that changes.
func gateAt(now time.Time, freezes []config.Freeze, pauses []state.Pause) (gate *Gate, next time.Time) {
	for _, f := range freezes {
		on, until := f.At(now)
		next = earliest(next, until)
		if !on {
			continue
		}
		this := &Gate{Until: until, Additions: f.AllowsAdditions, Removals: f.AllowsRemovals}
		this.Reason = failure.New(failure.Frozen, "the freeze %q is on until %s", f.Name, until.Format("Mon 2 Jan 15:04 MST"))
		gate = stricter(gate, this)
	}
	for _, p := range pauses {
		if !p.Over(now) {
			next = earliest(next, p.Until)
			gate = stricter(gate, &Gate{Reason: failure.New(failure.Paused, "%s has paused the task: %s", p.By, p.Reason), Until: p.Until})
		}
	}
	return gate, next
}

// stricter allows what both gates allow, and gives the reason of the one that lasts longer.
func stricter(a, b *Gate) *Gate {
	if a == nil {
		return b
	}
	both := *b
	if a.Until.IsZero() || !b.Until.IsZero() && a.Until.After(b.Until) {
		both = *a
	}
	both.Additions, both.Removals = a.Additions && b.Additions, a.Removals && b.Removals
	return &both
}

// Awaited returns why an instance waits for another task to add it or, with leaving, to remove it. It is nil if none does.
func Awaited(standings []state.Standing, leaving bool) *failure.Error {
	for _, s := range standings {
		if s.Kind == state.Ordered && s.Leaving == leaving {
			return failure.New(failure.AwaitsDependency, "the instance %q of %s waits: %s", s.ID, s.Service, s.Reason)
		}
	}
	return nil
}

// Omission returns why a run that applies the outlook leaves the task out of step, or nil.
func (o Outlook) Omission() *failure.Error {
	var omission *failure.Error
	const mostNamed = 10
	for _, s := range o.Roster.Standings {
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

// Population counts the instances that guards go by, given how many Consul has.
func (o Outlook) Population(inConsul Population) Population {
	if len(o.Roster.Standings) == 0 {
		return inConsul
	}
	serving := Population{Watched: true, Drained: o.Roster.Drained, Served: o.Roster.Served}
	for _, instance := range o.Roster.Instances {
		if instance.Status != snapshot.Draining {
			serving.Instances++
		}
	}
	return serving
}

// Digest sums up what, besides Consul's data, decides what a run makes.
func (d *Definition) Digest() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q", d.Task.Module, d.Task.Version, d.Task.Providers, d.Task.WrittenVariables()))
	return fmt.Sprintf("%x", sum[:8])
}
