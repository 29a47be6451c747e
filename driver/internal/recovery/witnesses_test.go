package recovery

import (
	"testing"

	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

func TestWhichObjectWitnessesASearchByName(t *testing.T) {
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
	for name, c := range map[string]struct {
		found   string
		forcing []string
		vouches bool
	}{
		"with another name and port":  {`{"name": "x", "zone": "dmz", "port": 81}`, []string{"name"}, true},
		"not the one that was sought": {`{"name": "default", "zone": "dmz", "port": 80}`, []string{"name"}, false},
		"in another zone":             {`{"name": "x", "zone": "lan", "port": 80}`, []string{"name", "zone"}, false},
		"in no zone":                  {`{"name": "x", "zone": null, "port": 80}`, []string{"name"}, false},
	} {
		change := Change{Address: a, Imports: true, Action: state.Replace, Forcing: c.forcing, Before: values(c.found), After: values(`{"name": "new", "zone": "dmz", "port": 80}`)}
		verdict := ImportFinder{}.Judge([]Import{{Address: a, ID: "x", IsWitness: true}}, []Change{change}, true)
		testenv.Equal(t, name, len(verdict.Missed) == 0, c.vouches)
	}
}

func TestWhatConfirmsAMissByName(t *testing.T) {
	current := siblings(t, `{"id": "x", "name": "x"}`, `{"name": "y"}`)
	for name, c := range map[string]struct {
		found Import
		want  bool
	}{
		"its witness":          {Import{Address: a, Type: "t", IsWitness: true}, true},
		"another's witness":    {Import{Address: "b", Type: "t", IsWitness: true}, false},
		"an object with an ID": {Import{Address: "t.n[0]", Type: "t", ByName: true}, true},
		"an object with none":  {Import{Address: "t.n[1]", Type: "t", ByName: true}, false},
	} {
		testenv.Equal(t, name, ConfirmByName([]Import{c.found}, []Import{{Address: a, Type: "t", ByName: true}}, current)[0].Sure, c.want)
	}
}
