package recovery

import (
	"testing"

	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

func TestWhichObjectWitnessesASearch(t *testing.T) {
	const sought = "t.other"
	absent := Import{Address: sought, Type: "t", ID: "new", ByName: true, Absent: true}
	create := state.JournalEntry{Address: sought, Action: state.Create, Step: state.StepStarted, Sent: `{"name": "new", "zone": "dmz"}`}
	lanAndDMZ := siblings(t, `{"name": "x", "zone": "lan"}`, `{"name": "y", "zone": "dmz"}`, `{"name": "z", "zone": "dmz"}`)
	for name, c := range map[string]struct {
		missed  Import
		touched state.JournalEntry
		current statefile.State
		want    string
	}{
		"the most alike":            {missed: absent, current: lanAndDMZ, want: "y"},
		"not one that may be gone":  {missed: absent, current: siblings(t, `{"name": "x"}`), touched: state.JournalEntry{Address: "t.n[0]", Action: state.Delete}},
		"an old one before a new":   {missed: absent, current: lanAndDMZ, touched: state.JournalEntry{Address: "t.n[1]", Action: state.Create}, want: "z"},
		"none with an ID":           {missed: absent, current: siblings(t, `{"id": "17", "name": "x"}`)},
		"by an ID like the others":  {missed: Import{Address: sought, Type: "t", Sure: true, Absent: true}, current: siblings(t, `{"id": "lan/x", "name": "x"}`), want: "lan/x"},
		"none for an adopt rule":    {missed: Import{Address: sought, Type: "t", Sure: true, ByRule: true, Absent: true}, current: siblings(t, `{"id": "x"}`)},
		"none of another type":      {missed: Import{Address: sought, Type: "u", ByName: true, Absent: true}, current: lanAndDMZ},
		"none for one that differs": {missed: Import{Address: sought, Type: "t", ByName: true, Refusal: "it differs"}, current: lanAndDMZ},
		"none for a guess":          {missed: Import{Address: sought, Type: "t", Absent: true}, current: lanAndDMZ},
	} {
		got := ""
		for _, witness := range Witnesses([]Import{c.missed}, []state.JournalEntry{create, c.touched}, c.current) {
			got += witness.ID
		}
		testenv.Equal(t, name, got, c.want)
	}
}

func TestAWitnessVouchesOnlyForACreateInItsOwnPlace(t *testing.T) {
	const create = `{"name": "new", "zone": "dmz", "port": 80}`
	finder := ImportFinder{State: siblings(t, `{"name": "x"}`), InFlight: map[string]state.JournalEntry{a: {Sent: create}}}
	for name, c := range map[string]struct {
		found, planned string
		forcing        []string
		vouches        bool
	}{
		"with another name and port":  {`{"name": "x", "zone": "dmz", "port": 81}`, create, []string{"name"}, true},
		"not the one that was sought": {`{"name": "default", "zone": "dmz", "port": 80}`, create, []string{"name"}, false},
		"in another zone":             {`{"name": "x", "zone": "lan", "port": 80}`, create, []string{"name", "zone"}, false},
		"in no zone":                  {`{"name": "x", "zone": null, "port": 80}`, create, []string{"name"}, false},
		"in none, which is ignored":   {`{"name": "x", "port": 80}`, `{"name": "x", "port": 80}`, nil, false},
	} {
		change := Change{Address: a, Imports: true, Action: state.Replace, Forcing: c.forcing, Before: values(c.found), After: values(c.planned)}
		verdict := finder.Judge([]Import{{Address: a, ID: "x", Witness: "t.n[0]"}}, []Change{change}, true)
		testenv.Equal(t, name, len(verdict.Missed) == 0, c.vouches)
	}
}

func TestAWitnessVouchesOnlyForItsOwnSearch(t *testing.T) {
	missed := Vouch([]Import{{Address: a, Witness: "t.n[0]"}}, []Import{{Address: a, ByName: true}, {Address: "b", Sure: true}})
	testenv.Equal(t, "would find", []bool{missed[0].wouldFind(), missed[1].wouldFind()}, []bool{true, false})
}

func TestAnObjectThatIsFoundByNameShowsThatNamesAreIDs(t *testing.T) {
	current := siblings(t, `{"id": "x", "name": "x"}`, `{"name": "y"}`)
	for found, want := range map[string]bool{"t.n[0]": true, "t.n[1]": false} {
		missed := ConfirmByName([]Import{{Address: found, Type: "t", ByName: true}}, []Import{{Address: a, Type: "t", ByName: true}}, current)
		testenv.Equal(t, found, missed[0].Sure, want)
	}
}

func TestACreateThatNoWitnessVouchesForIsSentAgainOnlyAsItWas(t *testing.T) {
	const inDMZ, inLab = `{"name": "new", "zone": "dmz"}`, `{"name": "new", "zone": "lab"}`
	const byName, madeUp = `{"id": "x", "name": "x"}`, `{"id": "17", "name": "x"}`
	create := func(planned string) []Change {
		return []Change{{Address: a, Type: "t", Action: state.Create, After: values(planned)}}
	}
	for name, c := range map[string]struct {
		sibling, sought, planned string // as the search planned it, and as a later run does
		waits                    bool
	}{
		"just as it was":              {byName, inDMZ, inDMZ, false},
		"in another zone by now":      {byName, inDMZ, inLab, true},
		"so already for the search":   {byName, inLab, inLab, true},
		"with an ID that was made up": {madeUp, inDMZ, inDMZ, true},
	} {
		current, entries := siblings(t, c.sibling), []state.JournalEntry{{Address: a, Action: state.Create, Step: state.StepStarted, Sent: inDMZ}}
		missed, _ := ImportFinder{InFlight: InFlight(entries, current), State: current}.Candidates(create(c.sought), nil)
		missed[0].Absent = true
		run := FailedRun{Journal: state.Journal{RunID: "dead", Entries: entries}, State: current}
		orphans := WithDoubts(WithGuesses(web, map[string]state.Orphan{}, missed, "dead", noon), run)
		testenv.Equal(t, name+": in doubt", InDoubt(orphans, current), []string{a})
		testenv.Equal(t, name+": waits", len(Unrepeatable(orphans, current, create(c.planned))) > 0, c.waits)
	}
}
