package attempt

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/controller/internal/guard"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/sorted"
)

// Where instances take each other's addresses and the device lets none go first, they leave it, and are added again.
// If a guard holds that removal, the hold names them. So the next run begins with it, and an approval meets the same plan.

var (
	takenWords = regexp.MustCompile(`(?i)\b(in use|being used|used by|duplicate|conflicts with|overlaps|(be|not) unique|another \w+ has|the same|` +
		`is (taken|occupied)|(assigned|allocated|bound) to|already (been )?(exists|has|taken|used|assigned|allocated|bound|registered|configured))`)
	addressWords = regexp.MustCompile(`(?i)\b(ip(v[46])?|address(es)?)\b`)
	// A resource's key and a URL may have an address, whatever the refusal is about.
	clauseEnd = regexp.MustCompile(`\[".*?"\]|\w+://\S+|[:;.,]\s|\n`)
)

// soundsTaken reports whether a device says that another object has one of some addresses. A wrong yes takes live members
// off, and a wrong no only fails the run, so one clause must say both that something is taken and that it is an address.
func soundsTaken(text string, addresses []string) bool {
	return slices.ContainsFunc(clauseEnd.Split(text, -1), func(clause string) bool {
		return takenWords.MatchString(clause) &&
			(addressWords.MatchString(clause) || slices.ContainsFunc(addresses, func(address string) bool { return strings.Contains(clause, address) }))
	})
}

// noteSwap reports whether some of the refused instances are in a swap. It does so once in an attempt, and only if the
// device says that a place is taken: after any other refusal they might leave it, and not get back.
func (a *Attempt) noteSwap(refused []string, why *failure.Error) bool {
	var addresses []string
	for _, key := range refused {
		if instance, stays := a.spec.Data.Services[key]; stays && instance.Address != "" {
			addresses = append(addresses, instance.Address)
		}
	}
	if a.hasFoundSwap || !why.Has(failure.AlreadyExists) && !soundsTaken(why.WithDetail(), addresses) {
		return false
	}
	a.swapped = refused
	if a.hasFoundSwap = len(a.swappedIn(a.spec.Data)) > 0; a.hasFoundSwap {
		a.wholePlan = cmp.Or(a.wholePlan, a.latestPlan)
	}
	return a.hasFoundSwap
}

// swappedIn returns those of the refused instances that wait for each other's places, in a circle. Any other can move in its turn.
func (a *Attempt) swappedIn(data *snapshot.Snapshot) []string {
	for circle := sorted.Set(a.swapped); ; {
		var awaited []string
		for _, pairs := range roster.Pairs(a.appliedInstances(), data.Services, circle, circle) {
			awaited = sorted.Set(awaited, slices.Collect(maps.Keys(pairs)))
		}
		if len(awaited) == len(circle) {
			return awaited
		}
		circle = awaited
	}
}

// withoutSwapped returns what is to be applied first, on the way to some data, and the instances that it lacks.
func (a *Attempt) withoutSwapped(data *snapshot.Snapshot) (first *snapshot.Snapshot, swapped []string) {
	if swapped = a.swappedIn(data); len(swapped) > 0 {
		return data.WithServices(roster.WithChanges(data.Services, nil, swapped)), swapped
	}
	return data, nil
}

// checkHeldSwap forgets the swap that a hold names if the state has changed since, as when a person has finished it.
func (a *Attempt) checkHeldSwap(data *snapshot.Snapshot) *failure.Error {
	if len(a.swapped) == 0 || a.hasFoundSwap || a.hasBegunApply {
		return nil
	}
	was := a.Memory.Device.State
	a.spec.Data = data
	err := a.open()
	if a.Memory.Device.State != was || a.repaired {
		a.swapped = nil
	}
	return err
}

// applyAfterSwap is apply, but first takes off the instances of any swap.
func (a *Attempt) applyAfterSwap(data *snapshot.Snapshot, c guard.Case) *failure.Error {
	const why = "the device refuses instances that take each other's addresses"
	if err := a.checkHeldSwap(data); err != nil {
		return err
	}
	if first, swapped := a.withoutSwapped(data); len(swapped) > 0 {
		fewer := c
		fewer.Population.Instances = min(c.Population.Instances, countServing(first.Services))
		a.do(Print{"Lockstep: " + why + ", so they leave it first\n"})
		switch err := a.apply(first, fewer); {
		case err.IsHeld() && a.outcome.Plan != nil:
			a.outcome.Swapped = swapped
			return err.With("%s, so this plan takes them off, and the next adds them again", why)
		case err != nil:
			return err
		}
		a.swapped, a.hasFoundSwap = nil, true
	}
	return a.apply(data, c)
}
