package store

import (
	"crypto/rand"
	"slices"
	"testing"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

func TestARunWithTooManyDoubtsIsStillStored(t *testing.T) {
	const doubts = 40_000
	onBothStores(t, func(t *testing.T, s *Store) {
		run := newRun("web")
		run.Error = failure.New(failure.Interrupted, "killed")
		for range doubts {
			run.InDoubt = append(run.InDoubt, state.Doubt{Address: rand.Text()})
		}
		must(t, s.SaveRun(t.Context(), run, nil, state.Memory{HooksDue: &run}))
		stored, err := s.Run(t.Context(), "web", run.ID)
		must(t, err)
		same(t, stored.InDoubt, run.InDoubt[:doubts-stored.DoubtsOmitted])
		same(t, stored.Error.Message, "killed")
		same(t, len(stored.InDoubt) > doubts/8, true)
	})
}

func TestAFullJournalKeepsWhatIsInFlight(t *testing.T) {
	entries := slices.Repeat([]state.JournalEntry{{Step: state.StepDone}}, maxEntries+2)
	entries[0].Step, entries[maxEntries].Step = state.StepStarted, state.StepPlanned
	cut := cutJournal(state.Journal{Entries: entries}, maxEntries)
	same(t, []state.Step{cut.Entries[0].Step, cut.Entries[maxEntries-1].Step}, []state.Step{state.StepStarted, state.StepDone})
	same(t, cut.Omitted, 2)
}
