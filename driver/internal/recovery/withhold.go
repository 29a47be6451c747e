package recovery

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/driver/internal/tfmodule"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// A create that was sent, and whose object can be neither found nor ruled out, is not sent again until an operator says so, if that
// could make a second. The question stays open until then, or until the state has an object at its address, whatever the module asks for.

// isRepeatable is true of a create in doubt whose arguments give its ID. No device has two of one ID in one place.
func isRepeatable(o state.Orphan) bool { return o.InDoubt && o.Arguments != "" }

// WithDoubts marks the creates of a dead run that a search has not settled.
func WithDoubts(orphans map[string]state.Orphan, run FailedRun) map[string]state.Orphan {
	orphans, deposed := maps.Clone(orphans), run.State.Deposed()
	for _, entry := range run.Journal.Entries {
		orphan := orphans[entry.Address]
		if orphan.RunID != run.Journal.RunID { // that search was for an earlier create
			orphan.Sure = false
		}
		if len(deposed[entry.Address]) > 0 && !isRepeatable(orphan) { // so no later plan could import it
			orphan.Guess, orphan.Sure = "", false
		}
		resourceType := statefile.TypeAt(entry.Address)
		couldBeTwo := statefile.OnDevice(resourceType) && !strings.HasPrefix(resourceType, "local_") // a file is written over
		if isInFlight(entry, run.State) && couldBeTwo && !orphan.Sure {
			orphans[entry.Address] = state.Orphan{ID: entry.ID, RunID: run.Journal.RunID, At: run.Journal.Updated, Guess: orphan.Guess, InDoubt: true}
		}
	}
	return orphans
}

// WithoutDoubts returns the orphans with none in doubt, after an operator's approval.
func WithoutDoubts(orphans map[string]state.Orphan) map[string]state.Orphan {
	orphans = maps.Clone(orphans)
	for address, orphan := range orphans {
		orphan.InDoubt = false
		orphans[address] = orphan
	}
	return orphans
}

// InDoubt returns the addresses of the creates in doubt, sorted.
func InDoubt(orphans map[string]state.Orphan, current statefile.State) []string {
	return slices.Sorted(maps.Keys(KeepDoubts(orphans, current)))
}

// Unrepeatable returns the addresses of the creates in doubt, but for those that a plan would send again just as they were.
func Unrepeatable(orphans map[string]state.Orphan, current statefile.State, changes []Change) []string {
	doubts := KeepDoubts(orphans, current)
	for _, c := range changes {
		if orphan := doubts[c.Address]; isRepeatable(orphan) && orphan.Arguments == c.digest() {
			delete(doubts, c.Address)
		}
	}
	return slices.Sorted(maps.Keys(doubts))
}

// KeepDoubts returns the orphans that are in doubt. No other outlasts an apply that has succeeded.
func KeepDoubts(orphans map[string]state.Orphan, current statefile.State) map[string]state.Orphan {
	kept := maps.Clone(orphans)
	maps.DeleteFunc(kept, func(address string, orphan state.Orphan) bool {
		_, inState := current.Objects[address]
		return inState || !orphan.InDoubt
	})
	return kept
}

// AskAboutDoubts returns the question about the creates in doubt, or nil if there are none.
func AskAboutDoubts(task Task, orphans map[string]state.Orphan, current statefile.State) *failure.Error {
	addresses := InDoubt(orphans, current)
	if len(addresses) == 0 {
		return nil
	}
	question := failure.New(failure.CreateInDoubt, "%s may exist, and the state does not have it", addresses[0])
	if len(addresses) > 1 {
		question = failure.New(failure.CreateInDoubt, "%s and %d more may exist, and the state does not have them", addresses[0], len(addresses)-1)
	}
	var facts []string
	deposed := current.Deposed()
	for i, address := range addresses {
		orphan := orphans[address]
		facts = append(facts, address, orphan.RunID)
		remedy := task.importCommand(address, orphan.ID)
		if len(deposed[address]) > 0 {
			remedy = "a replacement can't be imported, so delete the new object if it exists"
		}
		if i < maxNamed {
			question = question.With("run %s was creating %s at %s: %s", orphan.RunID, address, orphan.At.UTC().Format(time.RFC3339), remedy)
		}
	}
	question.Address, question.Subject = addresses[0], subjectOf(facts)
	return question.Advise("Look on the device, and import or delete each object that is there. Then run `lockstep task approve %s`, or `%s` if no daemon runs the task. "+
		"Those that the module still asks for are then created.", task.Name, task.lockstep("state settle", task.Name))
}

// Withhold splits a plan's changes into those that can go on, and those that wait with the creates in doubt. Terraform
// orders whole blocks, so all of a block waits if it depends on one of those. So does a delete that such a block may still refer to,
// and what may have set off a replace_triggered_by that waits, since no later plan would ask for that replacement again.
func Withhold(changes []Change, inDoubt []string, resources map[string]tfmodule.Resource) (going, waiting []string) {
	blockOf := func(c Change) string { return statefile.ParseAddress(c.Address).Block }
	held, heldBlocks, referred, triggers := map[string]bool{}, map[string]bool{}, map[string]bool{}, map[string]bool{}
	for size := -1; size < len(heldBlocks)+len(referred)+len(triggers); {
		size = len(heldBlocks) + len(referred) + len(triggers)
		for _, c := range changes {
			block := blockOf(c)
			needs := resources[block].Dependencies
			doubted := c.Action == state.Create && !c.Imports && slices.Contains(inDoubt, c.Address)
			mayTrigger := triggers[block] && (c.Action == state.Update || c.Action == state.Replace)
			depends := slices.ContainsFunc(needs, func(need string) bool { return heldBlocks[need] })
			inUse := referred[block] && (c.Action == state.Delete || c.Action == state.Replace)
			held[c.Address] = held[c.Address] || doubted || mayTrigger || depends || inUse
			if doubted || mayTrigger {
				heldBlocks[block] = true
			}
			for _, need := range needs {
				if depends && c.Action != state.Create {
					referred[need] = true
				}
				if held[c.Address] && c.Triggered {
					triggers[need] = true
				}
			}
		}
	}
	for _, address := range slices.Sorted(maps.Keys(held)) {
		if held[address] {
			waiting = append(waiting, address)
		} else {
			going = append(going, address)
		}
	}
	return going, waiting
}
