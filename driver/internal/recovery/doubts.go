package recovery

import (
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// isInFlight is true of a create that was sent and did not fail, and whose object the state lacks.
func isInFlight(entry state.JournalEntry, current statefile.State) bool {
	_, inState := current.Objects[entry.Address]
	return entry.Action == state.Create && !inState && entry.Step != state.StepPlanned && entry.Step != state.StepErrored
}

// Doubts lists what a run that was cut short may have done, and the state from Restore does not show.
func Doubts(task Task, entries []state.JournalEntry, current statefile.State) []state.Doubt {
	var doubts []state.Doubt
	deposed := current.Deposed()
	for _, entry := range entries {
		doubt := state.Doubt{Address: task.Mask(entry.Address), Action: entry.Action, ID: entry.ID}
		_, inState := current.Objects[entry.Address]
		switch onDevice := statefile.OnDevice(statefile.TypeAt(entry.Address)); {
		case entry.Action != state.Create && entry.Step == state.StepStarted && inState:
			doubt.Reason = "the " + string(entry.Action) + " was under way; the next refresh shows how far it got"
		case !isInFlight(entry, current):
			continue
		case !onDevice && entry.Step == state.StepStarted: // and nothing was made from it
			continue
		case !onDevice: // a provisioner is better run twice than never
			doubt.Reason = "the state does not have it, so it is made again, and any provisioner of it runs again"
		case len(deposed[entry.Address]) > 0:
			doubt.Reason = "its replacement was being created, and can't be imported; if that exists, delete it from the device"
		case entry.Step != state.StepStarted:
			doubt.Reason, doubt.Command = "it was created, and the state does not have it", task.importCommand(doubt.Address, entry.ID)
		default:
			doubt.Reason, doubt.Command = "it was being created, and may exist", task.importCommand(doubt.Address, entry.ID)
		}
		doubts = append(doubts, doubt)
	}
	return doubts
}

// Unprovisioned finds the objects in a state whose provisioners never finished. It returns the addresses
// that are not tainted yet, and a doubt for each of all. provisioned holds each "type.name" that has a provisioner.
func Unprovisioned(task Task, entries []state.JournalEntry, current statefile.State, provisioned map[string]bool) (addresses []string, doubts []state.Doubt) {
	for _, entry := range entries {
		recorded, inState := current.Objects[entry.Address]
		// The run may have died before it could record that the provisioner began.
		mayHaveBegun := entry.Step != state.StepDone && entry.Step != state.StepPlanned && provisioned[recorded.Block] && !recorded.Tainted &&
			(entry.Step != state.StepErrored || entry.Former != task.Mask(recorded.ID()))
		if entry.Action != state.Create || !inState || entry.Step != state.StepProvisioning && !mayHaveBegun {
			continue
		}
		if !recorded.Tainted {
			addresses = append(addresses, entry.Address)
		}
		doubts = append(doubts, state.Doubt{
			Address: task.Mask(entry.Address), Action: state.Create, ID: task.Mask(recorded.ID()),
			Reason: "its provisioner never finished, so it is marked as tainted",
		})
	}
	return addresses, doubts
}

// StillTriggered returns the objects that replace_triggered_by was to replace, and that a run has not got to.
// It may have finished with their triggers, and then no later plan would.
func StillTriggered(entries []state.JournalEntry, current statefile.State) (addresses []string) {
	if !slices.ContainsFunc(entries, func(e state.JournalEntry) bool { return e.Step == state.StepDone }) {
		return nil
	}
	for _, entry := range entries {
		if o, inState := current.Objects[entry.Address]; inState && !o.Tainted && entry.Triggered && entry.Action == state.Create && entry.Step == state.StepPlanned {
			addresses = append(addresses, entry.Address)
		}
	}
	return addresses
}

// DeadRun returns the record of a run that died, for the task's history. The
// secrets in its Error are still to be masked.
func DeadRun(task Task, journal state.Journal, current statefile.State, doubts []state.Doubt) state.Run {
	died := failure.New(failure.Interrupted, "the run on %s ended without a word, and %d objects are in doubt", journal.Who, len(doubts)).
		With("its journal was last written at %s", journal.Updated.UTC().Format(time.RFC3339))
	var unstarted []string
	for _, entry := range journal.Entries {
		if _, recorded := current.Objects[entry.Address]; entry.Step == state.StepPlanned && entry.Action == state.Create && !recorded {
			unstarted = append(unstarted, entry.Address)
		}
	}
	if len(unstarted) > 0 {
		died = died.With("%d more creates were planned, of which one may have begun in its last moment: %s",
			len(unstarted), joinFirst(unstarted, state.MaxChanges))
	}
	if journal.Omitted > 0 {
		died = died.With("%d steps did not fit in the journal", journal.Omitted)
	}
	done := Tally(task, journal.Entries)
	return state.Run{
		ID: journal.RunID, Task: task.Name, Start: journal.Start, End: journal.Updated,
		Result: state.Interrupted, Error: died, Checkpoint: journal.Checkpoint,
		Counts: done.Counts, Changes: done.Changes, InDoubt: doubts,
	}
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
