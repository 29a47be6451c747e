package state

import (
	"crypto/rand"
	"slices"
	"testing"

	"github.com/lockstep-sync/lockstep/internal/failure"
)

func TestARunWithTooManyDoubtsIsStillStored(t *testing.T) {
	const doubts = 40_000
	onBothStores(t, func(t *testing.T, s *Store) {
		run := newRun("web")
		run.Error = failure.New(failure.Interrupted, "killed")
		for range doubts {
			run.InDoubt = append(run.InDoubt, Doubt{Address: rand.Text()})
		}
		must(t, s.SaveRun(t.Context(), run, nil, Memory{HooksDue: &run}))
		stored, err := s.Run(t.Context(), "web", run.ID)
		must(t, err)
		same(t, stored.InDoubt, run.InDoubt[:doubts-stored.DoubtsOmitted])
		same(t, stored.Error.Message, "killed")
		same(t, len(stored.InDoubt) > doubts/8, true)
	})
}

func TestAFullJournalKeepsWhatIsInFlight(t *testing.T) {
	entries := slices.Repeat([]JournalEntry{{Step: StepDone}}, maxEntries+2)
	entries[0].Step, entries[maxEntries].Step = StepStarted, StepPlanned
	cut := Journal{Entries: entries}.cutTo(maxEntries)
	same(t, []Step{cut.Entries[0].Step, cut.Entries[maxEntries-1].Step}, []Step{StepStarted, StepDone})
	same(t, cut.Omitted, 2)
}
