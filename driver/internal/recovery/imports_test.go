package recovery

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/driver/internal/object"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

func values(text string) map[string]any { return object.Attributes([]byte(text)) }

func siblings(t *testing.T, attributes ...string) statefile.State {
	var instances []string
	for i, text := range attributes {
		instances = append(instances, fmt.Sprintf(`{"index_key": %d, "attributes": %s}`, i, text))
	}
	s, err := statefile.Parse(fmt.Appendf(nil, `{"lineage": "L", "resources": [{"mode": "managed", "type": "t", "name": "n", "instances": [%s]}]}`, strings.Join(instances, ",")))
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestWhichIDIsLookedFor(t *testing.T) {
	create := Change{Address: a, Type: "t", Action: state.Create, After: values(`{"name": "c", "zone": "dmz", "port": 443, "tags": {"k": "v"}}`), Unknown: values(`{"arn": true}`)}
	inFlight := map[string]state.JournalEntry{a: {}}
	unanswered := Call{Action: state.Create, Type: "t", Address: a, Planned: []byte(`{"id": null, "name": "was-c"}`)}
	sentOtherwise := InFlight(WithCalls(web, nil, []Call{unanswered}), statefile.State{})
	rule := func(id string) map[string]string { return map[string]string{"t": id} }
	for name, c := range map[string]struct {
		seeker ImportFinder
		want   string // with "?" if the object could have another
	}{
		"a rule":                            {ImportFinder{Rules: rule("${zone}/${name}:${port}${tags.k}")}, "dmz/c:443v"},
		"a rule for another type":           {ImportFinder{Rules: map[string]string{"other": "${name}"}}, ""},
		"a rule over what is not known":     {ImportFinder{Rules: rule("${arn}")}, ""},
		"a rule with a mistake":             {ImportFinder{Rules: rule("${nam}")}, `the adopt rule for t gives no ID: it has no attribute "nam"`},
		"an ID that another address has":    {ImportFinder{Rules: rule("${name}"), State: siblings(t, `{"id": "c"}`)}, ""},
		"no rule, and not in flight":        {ImportFinder{InFlight: map[string]state.JournalEntry{"other": {}}}, ""},
		"the name":                          {ImportFinder{InFlight: inFlight}, "c?"},
		"the journal's":                     {ImportFinder{InFlight: map[string]state.JournalEntry{a: {ID: "obj-1"}}}, "obj-1?"},
		"a sibling's form":                  {ImportFinder{InFlight: inFlight, State: siblings(t, `{"id": "lan:a:80", "name": "a", "zone": "lan", "port": 80}`)}, "dmz:c:443"},
		"words that two siblings share":     {ImportFinder{InFlight: inFlight, State: siblings(t, `{"id": "/Common/x", "name": "x"}`, `{"id": "/Common/y", "name": "y"}`)}, "/Common/c"},
		"words in one sibling":              {ImportFinder{InFlight: inFlight, State: siblings(t, `{"id": "x-20300101", "name": "x"}`)}, "c?"},
		"IDs that the device makes":         {ImportFinder{InFlight: inFlight, State: siblings(t, `{"id": "x-17", "name": "x"}`, `{"id": "y-18", "name": "y"}`)}, "c?"},
		"the name that was sent":            {ImportFinder{InFlight: sentOtherwise}, "was-c?"},
		"a rule over what was sent":         {ImportFinder{InFlight: sentOtherwise, Rules: rule("/${name}")}, "/was-c"},
		"a form over what was sent":         {ImportFinder{InFlight: sentOtherwise, State: siblings(t, `{"id": "x", "name": "x"}`)}, "was-c"},
		"a rule over other input":           {ImportFinder{InFlight: inFlight, Changed: true, Rules: rule("/${name}")}, "/c?"},
		"a form over other input":           {ImportFinder{InFlight: inFlight, Changed: true, State: siblings(t, `{"id": "x", "name": "x"}`)}, "c?"},
		"what was sent, whatever the input": {ImportFinder{InFlight: sentOtherwise, Changed: true, Rules: rule("/${name}")}, "/was-c"},
		"one that was looked for in vain":   {ImportFinder{Orphans: map[string]state.Orphan{a: {Guess: "c", Sure: true}}}, "c"},
	} {
		imports, got := c.seeker.Candidates([]Change{create}, nil)
		for _, i := range imports {
			got = append(got, i.ID+map[bool]string{false: "?"}[i.Sure])
		}
		testenv.Equal(t, name, strings.Join(got, " "), c.want)
	}
}

func TestWhatIsFoundIsTakenOnlyIfItStaysAndFits(t *testing.T) {
	found := func(action state.Action, before string) []Change {
		return []Change{{Address: a, Type: "t", Imports: true, Action: action, Before: values(before), After: values(`{"id": "1", "port": 80, "tags": []}`)}}
	}
	const equal, other = `{"id": "1", "port": 80, "tags": null}`, `{"id": "1", "port": 81}`
	for name, c := range map[string]struct {
		changes       []Change
		byRule, alone bool
		refusal       string
	}{
		"as planned":                      {changes: found("", equal), alone: true},
		"null for empty":                  {changes: found(state.Update, equal), alone: true},
		"different, with a rule":          {changes: found(state.Update, other), byRule: true},
		"different, with none":            {changes: found(state.Update, other), refusal: "the object that exists is not as it was planned: it differs in [port]"},
		"different, and past the guards":  {changes: found(state.Update, other), byRule: true, alone: true, refusal: "its import comes with other changes"},
		"to be replaced":                  {changes: found(state.Replace, equal), byRule: true, refusal: "the object that exists would be replaced"},
		"another address's":               {changes: found("", `{"id": "taken"}`), byRule: true, refusal: "the object that exists belongs to another address"},
		"with other changes":              {changes: append(found("", equal), Change{Address: "b", Action: state.Delete}), alone: true, refusal: "its import comes with other changes"},
		"beside an old one that is to go": {changes: append(found("", equal), Change{Address: a, Action: state.Delete, Deposed: true})},
		"not imported":                    {refusal: "the plan does not import it"},
	} {
		got := ""
		for _, missed := range (ImportFinder{State: siblings(t, `{"id": "taken"}`)}).Judge([]Import{{Address: a, ByRule: c.byRule}}, c.changes, c.alone).Missed {
			got = missed.Refusal
		}
		testenv.Equal(t, name, got, c.refusal)
	}
}

func TestAnObjectThatIsAsItWasSentIsOursThoughTheModuleHasChanged(t *testing.T) {
	found := []Change{{Address: a, Type: "t", Imports: true, Action: state.Update, Before: values(`{"id": "1", "zone": "old"}`), After: values(`{"id": "1", "zone": "new"}`)}}
	for sent, isOurs := range map[string]bool{`{"zone": "old"}`: true, `{"zone": "other"}`: false, `{}`: false, "": false} {
		finder := ImportFinder{InFlight: map[string]state.JournalEntry{a: {Sent: sent}}}
		testenv.Equal(t, sent, finder.Judge([]Import{{Address: a}}, found, true).Missed[0].Later, isOurs)
	}
}

func TestAFailedImportIsBlamedOnTheRightOne(t *testing.T) {
	two := []Import{{Address: a}, {Address: "b"}}
	blame := func(e *failure.Error) ImportVerdict { return BlameImports(two, e, []*failure.Error{e}) }
	absent := failure.New(failure.ApplyFailed, "Cannot import non-existent remote object: while attempting to import to %q", a)
	testenv.Equal(t, "absent", blame(absent).Missed, []Import{{Address: a, Absent: true}})
	testenv.Equal(t, "an error that names none", blame(failure.New(failure.ApplyFailed, "bad ID")).Split, true)
	testenv.Equal(t, "a passing error is no proof of absence", failure.CodeOf(blame(failure.New(failure.RateLimited, "slow down")).Err), failure.RateLimited)
	for _, unasked := range []*failure.Error{
		failure.New(failure.ApplyFailed, "%q: Plugin error: %s: the lock was taken from its session", a, NotSent),
		failure.New(failure.Interrupted, "%q: operation canceled", a), failure.New(failure.HostError, "%q: no space left on device", a),
	} {
		testenv.Equal(t, unasked.Message, failure.CodeOf(blame(unasked).Err), unasked.Code)
	}
}

func TestOnlyASureSearchClearsADoubt(t *testing.T) {
	none, started := stateOf(t, "L", 1, ""), step(state.Create, state.StepStarted, "")
	doubts := func(missed Import, after statefile.State) int {
		return len(Doubts(web, AfterSearch(web, started, []Import{missed}, none, after, nil), after))
	}
	testenv.Equal(t, "adopted", doubts(Import{}, stateOf(t, "L", 2, "a=1")), 0)
	testenv.Equal(t, "absent, by a rule", doubts(Import{Address: a, Absent: true, Sure: true, ByRule: true}, none), 0)
	testenv.Equal(t, "absent, with a witness", doubts(Import{Address: a, Absent: true, Sure: true, Vouched: true}, none), 0)
	testenv.Equal(t, "absent, with none", doubts(Import{Address: a, Absent: true, Sure: true}, none), 1)
	testenv.Equal(t, "absent under a guess", doubts(Import{Address: a, Absent: true}, none), 1)
	testenv.Equal(t, "refused", doubts(Import{Address: a, Sure: true, Refusal: "it differs"}, none), 1)
}
