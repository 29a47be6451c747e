package recovery

import (
	"maps"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// maxOrphans bounds the ledger.
const maxOrphans = 1000

// Orphans brings up to date which run may have made each object that the state lacks.
func Orphans(earlier map[string]state.Orphan, run FailedRun, currentRunID string) map[string]state.Orphan {
	orphans := map[string]state.Orphan{}
	maps.Copy(orphans, earlier)
	for _, entry := range run.Journal.Entries {
		_, inState := run.State.Objects[entry.Address]
		known, isKnown := orphans[entry.Address]
		switch {
		case inState:
			delete(orphans, entry.Address)
		case entry.Action != state.Create:
		case entry.Step == state.StepPlanned && run.Journal.RunID == currentRunID: // an earlier run may have begun it in its last moment
		case isKnown && (entry.ID == "" || known.ID != ""): // nothing new is learnt
		case len(orphans) >= maxOrphans:
		case foundExisting(run.Failures, entry.Address): // it was there before this run
		default:
			orphans[entry.Address] = state.Orphan{ID: entry.ID, RunID: run.Journal.RunID, At: run.Journal.Updated}
		}
	}
	return orphans
}

// ExplainExisting points an "already exists" at the run that probably made the
// object. failures are all those that err sums up.
func ExplainExisting(task Task, err error, failures []*failure.Error, orphans map[string]state.Orphan, now time.Time) error {
	if failure.CodeOf(err) != failure.AlreadyExists {
		return err
	}
	failed := failure.From(err, failure.AlreadyExists)
	if failed.Address != "" {
		failed = failed.Advise("Give the task an adopt rule, delete the object, or import it by its ID: %s", task.importCommand(failed.Address, ""))
	}
	for _, address := range slices.Sorted(maps.Keys(orphans)) {
		if !foundExisting(failures, address) {
			continue
		}
		orphan := orphans[address]
		if orphan.Sure && now.Sub(orphan.At) < minVisibilityWait {
			return settling([]string{address}, "can't be read yet") // the next attempt looks for it again
		}
		command := task.importCommand(address, orphan.ID)
		failed = failed.With("%s was probably made by run %s, at %s: %s", address, orphan.RunID, orphan.At.UTC().Format(time.RFC3339), command)
		if concerns(failed, address) {
			failed = failed.Advise("Check that the object is that run's, then import it: %s", command)
		}
	}
	return failed
}

// Imported returns the orphans that the state has gained between two runs, because a person has imported them.
func Imported(task Task, orphans map[string]state.Orphan, current statefile.State) []string {
	return orphansIn(task, orphans, current, func(state.Orphan, statefile.Object) bool { return true })
}

// Recreated returns the orphans whose objects now have the ID that was guessed.
// Nothing had that ID before, so none was made twice.
func Recreated(task Task, orphans map[string]state.Orphan, current statefile.State) []string {
	return orphansIn(task, orphans, current, func(orphan state.Orphan, o statefile.Object) bool {
		return orphan.Guess != "" && orphan.Guess == o.ID() && (!orphan.Sure || isRepeatable(orphan)) // no other was named
	})
}

func orphansIn(task Task, orphans map[string]state.Orphan, current statefile.State, wanted func(state.Orphan, statefile.Object) bool) (addresses []string) {
	for _, address := range slices.Sorted(maps.Keys(orphans)) {
		if o, inState := current.Objects[address]; inState && wanted(orphans[address], o) {
			addresses = append(addresses, task.Mask(address))
		}
	}
	return addresses
}

func foundExisting(failures []*failure.Error, address string) bool {
	return slices.ContainsFunc(failures, func(e *failure.Error) bool { return e.Code == failure.AlreadyExists && concerns(e, address) })
}
