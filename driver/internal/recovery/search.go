package recovery

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/state"
)

// This file has the rules for seeking the objects that a dead run was creating.

// InFlight returns the creates that a journal shows as sent, and that the state lacks, by address.
func InFlight(entries []state.JournalEntry, current statefile.State) map[string]state.JournalEntry {
	creates := map[string]state.JournalEntry{}
	for _, entry := range entries {
		resourceType := statefile.TypeAt(entry.Address)
		// What the others have lost is their values, which no import brings back.
		if isInFlight(entry, current) && (statefile.OnDevice(resourceType) || resourceType == "terraform_data" && entry.ID != "") {
			creates[entry.Address] = entry
		}
	}
	return creates
}

// ConfirmByName marks as Sure each import that was missed by its name, if an object of its type was found by name, and turns out to have an ID.
func ConfirmByName(found, missed []Import, current statefile.State) []Import {
	missed = slices.Clone(missed)
	for n, i := range missed {
		confirms := func(other Import) bool {
			return other.ByName && other.Type == i.Type && current.Objects[other.Address].ID() != ""
		}
		missed[n].Sure = i.Sure || i.ByName && slices.ContainsFunc(found, confirms)
	}
	return missed
}

// CarryOverSure carries over to a second search which IDs the first has marked as Sure.
func CarryOverSure(first, second []Import) []Import {
	second = slices.Clone(second)
	for n, i := range second {
		second[n].Sure = i.Sure || slices.ContainsFunc(first, func(was Import) bool { return was.Sure && was.Address == i.Address && was.ID == i.ID })
	}
	return second
}

// AfterSearch brings a journal up to date: a create whose object was adopted is
// done but for its provisioners, and one whose object surely does not exist never reached the device.
func AfterSearch(task Task, entries []state.JournalEntry, missed []Import, before, after statefile.State, provisioned map[string]bool) (updated []state.JournalEntry) {
	for _, entry := range entries {
		_, wasThere := before.Objects[entry.Address]
		found, isThere := after.Objects[entry.Address]
		switch n := slices.IndexFunc(missed, func(i Import) bool { return i.Address == entry.Address }); {
		case entry.Action != state.Create:
		case isThere && !wasThere && provisioned[found.Block] && entry.Step != state.StepDone:
			entry.Step = state.StepProvisioning
		case isThere && !wasThere:
			entry = state.JournalEntry{Address: entry.Address, Action: state.Create, Step: state.StepDone}
		case n >= 0 && missed[n].Absent && missed[n].wouldFind():
			continue
		case n >= 0 && missed[n].Later:
			entry.ID = task.Mask(missed[n].ID)
		}
		updated = append(updated, entry)
	}
	return updated
}

// WithGuesses notes the IDs of the objects that were not imported, for the plans that follow.
func WithGuesses(task Task, orphans map[string]state.Orphan, missed []Import, runID string, now time.Time) map[string]state.Orphan {
	orphans = maps.Clone(orphans)
	for _, i := range missed {
		if _, known := orphans[i.Address]; (i.Absent || i.Later || i.Lagging) && task.Mask(i.ID) == i.ID && (known || len(orphans) < maxOrphans) {
			orphan := state.Orphan{RunID: runID, At: now, Guess: i.ID, Sure: i.Sure}
			switch {
			case i.Later: // it exists, and only a plan that still asks for it would import it
				orphan.ID, orphan.Sure, orphan.Ours, orphan.InDoubt = i.ID, true, i.Ours, true
			case i.Sure && !i.wouldFind():
				orphan.InDoubt, orphan.Arguments = true, i.Arguments
			}
			orphans[i.Address] = orphan
		}
	}
	return orphans
}

// Terraform imports nothing at an address that has a deposed object. So while the new half of a
// create_before_destroy is looked for, the old half is moved to a resource of another name, which no search plans.
const hiddenPrefix = "lockstep_aside_"

// HideDeposed returns a state in which some addresses have no deposed objects.
func HideDeposed(current statefile.State, inFlight map[string]state.JournalEntry) (statefile.State, error) {
	return renameDeposed(current, func(address, name string) string {
		if _, sought := inFlight[address]; sought {
			return hiddenPrefix + name
		}
		return name
	})
}

// UnhideDeposed undoes HideDeposed.
func UnhideDeposed(current statefile.State) (statefile.State, error) {
	return renameDeposed(current, func(_, name string) string { return strings.TrimPrefix(name, hiddenPrefix) })
}

func renameDeposed(current statefile.State, rename func(address, name string) string) (statefile.State, error) {
	draft, err := current.Edit()
	if err != nil {
		return current, err
	}
	for address, places := range current.Deposed() {
		to := statefile.ParseAddress(address)
		to.Name = rename(address, to.Name)
		for _, place := range places {
			_, key := statefile.CutDeposed(place)
			if to.String() != address {
				draft.Move(place, statefile.PlaceOf(to.String(), key))
			}
		}
	}
	return draft.State()
}
