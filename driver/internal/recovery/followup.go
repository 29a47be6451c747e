package recovery

import (
	"maps"
	"slices"

	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/internal/sorted"
	"github.com/lockstep-sync/lockstep/state"
)

// This file notes what has to be checked after an apply, and suspects.go does the checking.
//
// Terraform's success says that its plan was carried out, and no more. After a failed
// update many providers leave the planned value in the state, so that the next plan is
// empty. A destroy can take along any object that is the same one on the device. And an
// action that failed is never planned again.

// Attempt is what one apply has done.
type Attempt struct {
	Entries   []state.JournalEntry
	Refreshed bool // it got through a refresh
	Raced     bool // a destroy ended after a create had begun
	Actions   map[string]Invocations
}

// Invocations is what came of one of a provider's actions.
type Invocations struct {
	Triggers    []string // the resource for which each was planned
	Begun, Done int
}

// NextFollowUp returns what is still to be read or run after an attempt.
func NextFollowUp(before state.FollowUp, a Attempt) state.FollowUp {
	followUp := state.FollowUp{Created: slices.Clone(before.Created), Raced: before.Raced, Found: before.Found, Adopted: before.Adopted, FoundWrong: before.FoundWrong}
	if !a.Refreshed {
		followUp.Touched, followUp.Destroyed = slices.Clone(before.Touched), before.Destroyed
	}
	changed := map[string]bool{}
	for _, entry := range a.Entries {
		done := entry.Step == state.StepDone
		changed[entry.Address] = changed[entry.Address] || done || entry.Action == state.Create && entry.Step != state.StepPlanned // it may be adopted
		switch {
		case entry.Action == state.Create && done:
			followUp.Created = append(followUp.Created, entry.Address)
		case entry.Action == state.Delete && done && statefile.OnDevice(statefile.TypeAt(entry.Address)):
			followUp.Destroyed, followUp.Found = true, nil
			followUp.Raced = followUp.Raced || a.Raced || len(before.Created) > 0
		case entry.Action != state.Create && entry.Step == state.StepErrored:
			followUp.Touched = append(followUp.Touched, entry.Address)
		}
	}

	followUp.Actions = slices.DeleteFunc(slices.Clone(before.Actions), func(address string) bool { return a.Actions[address].Done > 0 })
	for _, address := range slices.Sorted(maps.Keys(a.Actions)) {
		i := a.Actions[address]
		due := len(slices.DeleteFunc(slices.Clone(i.Triggers), func(resource string) bool { return !changed[resource] }))
		if i.Done < max(i.Begun, due) {
			followUp.Actions = append(followUp.Actions, address)
		}
	}
	followUp.Touched, followUp.Created, followUp.Actions = sorted.Set(followUp.Touched), sorted.Set(followUp.Created), sorted.Set(followUp.Actions)
	return followUp
}
