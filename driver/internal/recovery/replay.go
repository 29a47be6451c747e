package recovery

import (
	"slices"

	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// Replayed is what came of applying a dead run's input again, with its kept answers.
type Replayed struct {
	Entries  []state.JournalEntry
	InFlight []string         // the addresses of the creates that were sent and never answered
	Failures []*failure.Error // that were among the answers
	// Exact means that every create is accounted for. The journal, which is
	// written a moment late, then has nothing to add.
	Exact bool
}

// AfterReplay returns the journal that the dead run would have written, had it known all.
func AfterReplay(journal []state.JournalEntry, replayed Replayed, current statefile.State) []state.JournalEntry {
	// An old engine names only a resource's block, so the journal is needed after all.
	exact := replayed.Exact && !slices.ContainsFunc(replayed.InFlight, func(address string) bool {
		return !slices.ContainsFunc(replayed.Entries, func(entry state.JournalEntry) bool { return entry.Address == address })
	})
	var entries []state.JournalEntry
	known := map[state.Change]bool{}
	add := func(entry state.JournalEntry) {
		if key := (state.Change{Address: entry.Address, Action: entry.Action}); !known[key] {
			known[key], entries = true, append(entries, entry)
		}
	}
	for _, entry := range replayed.Entries {
		switch {
		case entry.Action == state.Create && slices.Contains(replayed.InFlight, entry.Address):
			add(state.JournalEntry{Address: entry.Address, Action: state.Create, Step: state.StepStarted, Unanswered: true})
		case entry.Step == state.StepDone, entry.Action == state.Create && len(failuresAt(replayed.Failures, entry.Address)) > 0:
			add(entry)
		}
	}
	for _, entry := range journal {
		_, inState := current.Objects[entry.Address]
		tookEffect := entry.Step == state.StepDone
		if entry.Action == state.Create {
			tookEffect = inState && entry.Step != state.StepPlanned
		}
		if tookEffect || !exact {
			add(entry)
		}
	}
	return entries
}

// CreatedIDs returns the ID of each create that a journal shows as finished, by address.
func CreatedIDs(journal []state.JournalEntry) map[string]string {
	ids := map[string]string{}
	for _, entry := range journal {
		if entry.Action == state.Create && entry.ID != "" {
			ids[entry.Address] = entry.ID
		}
	}
	return ids
}

// StillTriggered returns those of the replacements that replace_triggered_by asked
// of a replay which were not made, if their triggers may be used up. Terraform
// applies a terraform_data by itself, so a replay can't refuse that.
func StillTriggered(triggered []string, before, after statefile.State) (owed []string) {
	fired := false
	for address, o := range after.Objects {
		fired = fired || o.Type() == "terraform_data" && !statefile.SameJSON(o.Attributes, before.Objects[address].Attributes)
	}
	for _, address := range triggered {
		if o, there := after.Objects[address]; fired && there && statefile.SameJSON(o.Attributes, before.Objects[address].Attributes) {
			owed = append(owed, address)
		}
	}
	return owed
}

// Unplaced is the doubt about an object that a provider's answer shows, and
// that no address of the configuration asks for any more.
func Unplaced(task Task, resourceType, id string) state.Doubt {
	id = task.Mask(id)
	return state.Doubt{
		Address: resourceType, Action: state.Create, ID: id,
		Reason: "an object of this type was created, and the state does not have it", Command: task.importCommand("ADDRESS", id),
	}
}

// WithUnplaced adds those doubts whose objects the journal does not name already.
func WithUnplaced(doubts, unplaced []state.Doubt) []state.Doubt {
	named := map[string]bool{}
	for _, doubt := range doubts {
		named[doubt.ID] = doubt.ID != ""
	}
	return slices.Concat(doubts, slices.DeleteFunc(slices.Clone(unplaced), func(doubt state.Doubt) bool { return named[doubt.ID] }))
}

// Settled returns the addresses that were in doubt before, and no longer are.
func Settled(before, after []state.Doubt) (addresses []string) {
	still := map[string]bool{}
	for _, doubt := range after {
		still[doubt.Address] = true
	}
	for _, doubt := range before {
		if !still[doubt.Address] {
			addresses = append(addresses, doubt.Address)
		}
	}
	return addresses
}
