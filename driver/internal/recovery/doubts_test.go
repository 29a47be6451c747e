package recovery

import (
	"slices"
	"testing"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

func TestDoubts(t *testing.T) {
	const importA = `lockstep terraform '-config-dir=my conf' web import 'module.m.t.n["a"]' `
	for name, c := range map[string]struct {
		entries []state.JournalEntry
		objects string
		want    []string // the reason and the command
	}{
		"only planned":            {step(state.Create, state.StepPlanned, ""), "", nil},
		"created and recorded":    {step(state.Create, state.StepDone, "1"), "a=1", nil},
		"recorded, with a secret": {step(state.Create, state.StepDone, "***"), "a=secret", nil},
		"created, not recorded":   {step(state.Create, state.StepDone, "1"), "", []string{"it was created, and the state does not have it", importA + "1"}},
		"being created":           {step(state.Create, state.StepStarted, ""), "", []string{"it was being created, and may exist", importA + "ID"}},
		"being created, recorded": {step(state.Create, state.StepStarted, ""), "a=1!", nil},
		"being updated":           {step(state.Update, state.StepStarted, "1"), "a=1", []string{"the update was under way; the next refresh shows how far it got", ""}},
		"deleted":                 {step(state.Delete, state.StepStarted, "1"), "", nil},
	} {
		var got []string
		for _, doubt := range Doubts(web, c.entries, stateOf(t, "L", 1, c.objects)) {
			got = append(got, doubt.Reason, doubt.Command)
		}
		testenv.Equal(t, name, got, c.want)
	}
}

func TestUnprovisioned(t *testing.T) {
	for name, c := range map[string]struct {
		step           state.Step
		objects        string
		hasProvisioner bool
		want           []string
	}{
		"its provisioner was running":    {state.StepProvisioning, "a=1", false, []string{a}},
		"its provisioner may have begun": {state.StepStarted, "a=1", true, []string{a}},
		"it has none":                    {state.StepStarted, "a=1", false, nil},
		"it finished":                    {state.StepDone, "a=1", true, nil},
		"it is tainted already":          {state.StepErrored, "a=1!", true, nil},
		"it is not in the state":         {state.StepProvisioning, "", true, nil},
	} {
		got, doubts := Unprovisioned(web, step(state.Create, c.step, ""), stateOf(t, "L", 1, c.objects), map[string]bool{"t.n": c.hasProvisioner})
		testenv.Equal(t, name, got, c.want)
		testenv.Equal(t, name, len(doubts), len(c.want))
	}
}

func TestADeadRunsRecordCountsWhatItFinished(t *testing.T) {
	journal := state.Journal{RunID: "r", Who: "me@here", Updated: noon, Omitted: 2, Entries: slices.Concat(
		step(state.Delete, state.StepDone, "1"), step(state.Create, state.StepDone, "2"),
		[]state.JournalEntry{{Address: "b", Action: state.Create, Step: state.StepPlanned}})}
	run := DeadRun(web, journal, stateOf(t, "L", 1, "a=2"), nil)
	testenv.Equal(t, "counts", run.Counts, state.Counts{Add: 1, Destroy: 1})
	testenv.Equal(t, "changes", run.Changes, []state.Change{{Address: a, Action: state.Replace}})
	testenv.Equal(t, "evidence", run.Error.Evidence, []string{
		"its journal was last written at 2030-01-01T12:00:00Z",
		"1 more creates were planned, of which one may have begun in its last moment: b",
		"2 steps did not fit in the journal",
	})
}

func TestOrphans(t *testing.T) {
	known := map[string]state.Orphan{a: {ID: "1", RunID: "first"}}
	for name, c := range map[string]struct {
		earlier  map[string]state.Orphan
		runID    string
		entries  []state.JournalEntry
		objects  string
		failures []*failure.Error
		want     string // the run that is blamed
	}{
		"a create that left nothing":  {nil, "now", step(state.Create, state.StepErrored, ""), "", nil, "now"},
		"it was there already":        {nil, "now", step(state.Create, state.StepErrored, ""), "", failedAt(a, failure.AlreadyExists), ""},
		"never begun":                 {nil, "now", step(state.Create, state.StepPlanned, ""), "", nil, ""},
		"planned by a run that died":  {nil, "dead", step(state.Create, state.StepPlanned, ""), "", nil, "dead"},
		"a delete":                    {nil, "now", step(state.Delete, state.StepErrored, ""), "", nil, ""},
		"the first run stays to name": {known, "now", step(state.Create, state.StepErrored, ""), "", nil, "first"},
		"it has reached the state":    {known, "now", step(state.Create, state.StepDone, "1"), "a=1", nil, ""},
	} {
		run := FailedRun{Journal: state.Journal{RunID: c.runID, Entries: c.entries}, State: stateOf(t, "L", 1, c.objects), Failures: c.failures}
		testenv.Equal(t, name, Orphans(c.earlier, run, "now")[a].RunID, c.want)
	}

	failures := failedAt("t.n", failure.AlreadyExists) // as an old engine names it
	advice := failure.From(ExplainExisting(web, failures[0], failures, known, noon), "").Advice
	testenv.Equal(t, "advice", advice, `Check that the object is that run's, then import it: lockstep terraform '-config-dir=my conf' web import 'module.m.t.n["a"]' 1`)
}

func TestAReplacementIsOwedOnceItsTriggerMayBeUsedUp(t *testing.T) {
	owed := func(trigger, own state.Step) int {
		entries := []state.JournalEntry{{Address: "trigger", Action: state.Update, Step: trigger}, {Address: a, Action: state.Create, Step: own, Triggered: true}}
		return len(StillTriggered(entries, stateOf(t, "L", 1, "a=1")))
	}
	got := []int{owed(state.StepStarted, state.StepPlanned), owed(state.StepDone, state.StepPlanned), owed(state.StepDone, state.StepDone)}
	testenv.Equal(t, "before the trigger, after it, and after both", got, []int{0, 1, 0})
}
