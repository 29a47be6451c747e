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

func TestACreateThatNoWitnessVouchesForIsSentAgainOnlyWithItsOwnID(t *testing.T) {
	current := siblings(t, `{"id": "lan/x", "name": "x", "zone": "lan"}`)
	run := FailedRun{Journal: state.Journal{Entries: []state.JournalEntry{{Address: a, Action: state.Create, Step: state.StepStarted}}}, State: current}
	for name, c := range map[string]struct {
		missed  Import
		planned string
		waits   bool
	}{
		"the same ID":        {Import{ID: "dmz/new", Sure: true, Absent: true}, `{"name": "new", "zone": "dmz"}`, false},
		"another ID by now":  {Import{ID: "dmz/new", Sure: true, Absent: true}, `{"name": "newer", "zone": "dmz"}`, true},
		"a mere guess":       {Import{ID: "new", ByName: true, Absent: true}, `{"name": "new"}`, true},
		"one that was found": {Import{ID: "dmz/new", Sure: true, Later: true}, `{"name": "new", "zone": "dmz"}`, true},
	} {
		c.missed.Address = a
		orphans := WithDoubts(WithGuesses(web, map[string]state.Orphan{}, []Import{c.missed}, "dead", noon), run)
		testenv.Equal(t, name+": in doubt", InDoubt(orphans, current), []string{a})
		create := Change{Address: a, Type: "t", Action: state.Create, After: values(c.planned)}
		testenv.Equal(t, name+": waits", len(Unrepeatable(orphans, current, []Change{create})) > 0, c.waits)
	}
}
