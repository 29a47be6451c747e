package recovery

import (
	"maps"
	"slices"

	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/sorted"
	"github.com/lockstep-sync/lockstep/state"
)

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

// Owe returns what is owed after an attempt.
func Owe(before state.FollowUp, a Attempt) state.FollowUp {
	owed := state.FollowUp{Created: slices.Clone(before.Created), Raced: before.Raced, Found: before.Found, Adopted: before.Adopted, FoundWrong: before.FoundWrong}
	if !a.Refreshed {
		owed.Touched, owed.Destroyed = slices.Clone(before.Touched), before.Destroyed
	}
	changed := map[string]bool{}
	for _, entry := range a.Entries {
		done := entry.Step == state.StepDone
		changed[entry.Address] = changed[entry.Address] || done || entry.Action == state.Create && entry.Step != state.StepPlanned // it may be adopted
		switch {
		case entry.Action == state.Create && done:
			owed.Created = append(owed.Created, entry.Address)
		case entry.Action == state.Delete && done && statefile.OnDevice(statefile.TypeAt(entry.Address)):
			owed.Destroyed, owed.Found = true, nil
			owed.Raced = owed.Raced || a.Raced || len(before.Created) > 0
		case entry.Action != state.Create && entry.Step == state.StepErrored:
			owed.Touched = append(owed.Touched, entry.Address)
		}
	}

	owed.Actions = slices.DeleteFunc(slices.Clone(before.Actions), func(address string) bool { return a.Actions[address].Done > 0 })
	for _, address := range slices.Sorted(maps.Keys(a.Actions)) {
		i := a.Actions[address]
		due := len(slices.DeleteFunc(slices.Clone(i.Triggers), func(resource string) bool { return !changed[resource] }))
		if i.Done < max(i.Begun, due) {
			owed.Actions = append(owed.Actions, address)
		}
	}
	owed.Touched, owed.Created, owed.Actions = sorted.Set(owed.Touched), sorted.Set(owed.Created), sorted.Set(owed.Actions)
	return owed
}

// ExplainOrder names the cause of a destroy that was refused while an update waited
// for it. Terraform destroys a member before it updates the group that lists it.
func ExplainOrder(err error, entries []state.JournalEntry) error {
	failed := failure.From(err, failure.HostError)
	if failed == nil || failed.Code != failure.EventualConsistency && failed.Code != failure.ApplyFailed {
		return err
	}
	refused := slices.ContainsFunc(entries, func(e state.JournalEntry) bool {
		return e.Action == state.Delete && e.Step == state.StepErrored && (failed.Address == "" || concerns(failed, e.Address))
	})
	waiting := slices.IndexFunc(entries, func(e state.JournalEntry) bool { return e.Action == state.Update && e.Step == state.StepPlanned })
	if !refused || waiting < 0 {
		return err
	}
	failed = failed.With("the update of %s waits for that destroy", entries[waiting].Address)
	failed.Code = failure.ApplyFailed // it may sound like lag, and is none
	return failed.Advise("If that still refers to the object, no retry can help. Give the object's resource `lifecycle { create_before_destroy = true }`. " +
		"That counts only for objects that were applied with it, so take this one out of its group on the device.")
}
