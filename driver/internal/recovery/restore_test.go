package recovery

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/driver/internal/object"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/driver/internal/tfmodule"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

// attributesOf takes "old", or "ID/old" for an object that has an ID.
func attributesOf(word string) []byte {
	if id, name, hasID := strings.Cut(word, "/"); hasID {
		return fmt.Appendf(nil, `{"id": %q, "name": %q}`, id, name)
	}
	return fmt.Appendf(nil, `{"name": %q}`, word)
}

// generations builds a state with some words' objects at a. "~" comes before a deposed one, and "!" after a tainted one.
func generations(t *testing.T, words string) statefile.State {
	var instances []string
	for word := range strings.FieldsSeq(words) {
		word, deposed := strings.CutPrefix(word, "~")
		word, tainted := strings.CutSuffix(word, "!")
		instances = append(instances, fmt.Sprintf(`{"index_key": "a", "deposed": %q, "status": %q, "attributes": %s}`,
			map[bool]string{true: "0000000f"}[deposed], map[bool]string{true: "tainted"}[tainted], attributesOf(word)))
	}
	s, err := statefile.Parse(fmt.Appendf(nil, `{"resources": [{"module": "module.m", "mode": "managed", "type": "t", "name": "n", "instances": [%s]}]}`, strings.Join(instances, ",")))
	testenv.Must(t, err)
	return s
}

func wordsOf(s statefile.State) string {
	var words []string
	for _, place := range slices.Sorted(maps.Keys(s.Objects)) {
		o := object.FromJSON(s.Objects[place].Attributes)
		_, key := statefile.CutDeposed(place)
		words = append(words, map[bool]string{true: "~"}[key != ""]+strings.TrimPrefix(o.ID+"/"+o.Name, "/")+map[bool]string{true: "!"}[s.Objects[place].Tainted])
	}
	return strings.Join(words, " ")
}

func answered(action state.Action, former, result string) Call {
	call := Call{Action: action, Type: "t", Address: a, Answered: noon, Resource: tfmodule.Resource{Provider: "p"}}
	if former != "" {
		o := object.FromJSON(attributesOf(former))
		call.Former = &Generation{ID: o.ID, Digest: o.Digest()}
	}
	if result != "" {
		call.Attributes = attributesOf(result)
	}
	return call
}

func with(call Call, change func(*Call)) Call {
	change(&call)
	return call
}

func restore(t *testing.T, left statefile.State, kept Answers, journal []state.JournalEntry) (Restored, []state.Doubt) {
	entries := WithCalls(web, journal, kept.Calls)
	restored, err := Restore(web, left, kept, entries)
	testenv.Must(t, err)
	return restored, restored.Doubts(web, entries)
}

func TestARunIsRestoredFromAnyOfItsCheckpointsWhateverItsIDs(t *testing.T) {
	for _, ids := range [][2]string{{"1/", "2/"}, {"none/", "none/"}, {"", ""}} {
		was, is := ids[0]+"old", ids[1]+"new"
		remove, create := answered(state.Delete, was, ""), answered(state.Create, was, is)
		depose := with(create, func(c *Call) { c.Deposes = true })
		unanswered := func(c *Call) {
			*c = Call{Action: c.Action, Type: c.Type, Address: a, Former: c.Former, Deposes: c.Deposes}
		}
		for name, c := range map[string]struct {
			calls       []Call
			checkpoints []string
			want        string
			doubts      int
		}{
			"created":                   {[]Call{answered(state.Create, "", is)}, []string{"", is}, is, 0},
			"created badly":             {[]Call{with(answered(state.Create, "", is), func(c *Call) { c.Errors = []Diagnostic{{}} })}, []string{"", is + "!"}, is + "!", 0},
			"created, not provisioned":  {[]Call{with(answered(state.Create, "", is), func(c *Call) { c.Resource.Provisioned = true })}, []string{""}, is + "!", 0},
			"refused":                   {[]Call{with(answered(state.Create, "", ""), func(c *Call) { c.Errors = []Diagnostic{{}} })}, []string{""}, "", 0},
			"sent":                      {[]Call{with(answered(state.Create, "", is), unanswered)}, []string{""}, "", 1},
			"updated":                   {[]Call{answered(state.Update, was, is)}, []string{was, is}, is, 0},
			"deleted":                   {[]Call{remove}, []string{was, ""}, "", 0},
			"not deleted":               {[]Call{with(remove, func(c *Call) { c.Errors = []Diagnostic{{}} })}, []string{was}, was, 0},
			"made again after drift":    {[]Call{create}, []string{was, "", is}, is, 0},
			"replaced":                  {[]Call{remove, create}, []string{was, was + "!", "", is}, is, 0},
			"its replacement sent":      {[]Call{remove, with(create, unanswered)}, []string{was, ""}, "", 1},
			"deposed":                   {[]Call{depose}, []string{was, "~" + was, is + " ~" + was}, is + " ~" + was, 0},
			"deposed, and deleted":      {[]Call{depose, remove}, []string{was, "~" + was, is + " ~" + was, is}, is, 0},
			"deposed for what was sent": {[]Call{with(depose, unanswered)}, []string{was, "~" + was}, "~" + was, 1},
			"an earlier deposed one deleted": {
				[]Call{with(answered(state.Delete, was, ""), func(c *Call) { c.Former.Deposed = "0000000f" })}, []string{is + " ~" + was, is}, is, 0,
			},
		} {
			for _, checkpoint := range c.checkpoints {
				what := fmt.Sprintf("%s, from %q", name, checkpoint)
				restored, doubts := restore(t, generations(t, checkpoint), Answers{Calls: c.calls}, nil)
				testenv.Equal(t, what, fmt.Sprint(wordsOf(restored.State), ", ", len(doubts)), fmt.Sprint(c.want, ", ", c.doubts))
				again, _ := restore(t, restored.State, Answers{Calls: c.calls}, nil)
				testenv.Equal(t, what+", again", again.Changed, false)
			}
		}
	}
}

func TestAnAnswerThatCannotBePlacedIsNamedWithItsID(t *testing.T) {
	for name, c := range map[string]struct {
		call       Call
		left, want string
	}{
		"another object has its address": {answered(state.Create, "", "2/x"), "9/theirs", a + " 2"},
		"it has no address":              {with(answered(state.Create, "", "x"), func(c *Call) { c.Address = "" }), "other", "t x"},
		"its provider is not known":      {with(answered(state.Create, "", "2/x"), func(c *Call) { c.Resource.Provider = "" }), "", a + " 2"},
	} {
		restored, doubts := restore(t, generations(t, c.left), Answers{Calls: []Call{c.call}}, nil)
		testenv.Equal(t, name, fmt.Sprint(restored.Changed, len(doubts), " ", doubts[0].Address, " ", doubts[0].ID), "false 1 "+c.want)
	}
}

func TestWithNoAnswersTheJournalSaysWhichObjectIsTheOldOne(t *testing.T) {
	create := func(s state.Step, id string) []state.JournalEntry {
		return []state.JournalEntry{{Address: a, Action: state.Create, Step: s, ID: id, Former: "1"}}
	}
	deleted, kept := step(state.Delete, state.StepDone, "1"), step(state.Delete, state.StepPlanned, "")
	for name, c := range map[string]struct {
		journal    []state.JournalEntry
		left, want string
		doubts     int
	}{
		"deleted":                       {deleted, "1/old", "", 0},
		"its replacement in flight":     {slices.Concat(deleted, create(state.StepStarted, "")), "1/old", "", 1},
		"as a release wrote that":       {slices.Concat(deleted, step(state.Create, state.StepStarted, "")), "1/old", "", 1},
		"replaced":                      {slices.Concat(deleted, create(state.StepDone, "2")), "1/old", "", 1},
		"replaced, and recorded":        {slices.Concat(deleted, create(state.StepStarted, "")), "2/new", "2/new", 0},
		"replaced under the same ID":    {slices.Concat(deleted, create(state.StepDone, "1")), "1/new", "1/new", 0},
		"create_before_destroy":         {slices.Concat(kept, create(state.StepStarted, "")), "1/old", "~1/old", 1},
		"create_before_destroy, failed": {slices.Concat(kept, create(state.StepErrored, "")), "1/old", "1/old", 0},
		"made again after drift":        {create(state.StepStarted, ""), "1/old", "", 1},
	} {
		restored, doubts := restore(t, generations(t, c.left), Answers{}, c.journal)
		testenv.Equal(t, name, fmt.Sprint(wordsOf(restored.State), ", ", len(doubts)), fmt.Sprint(c.want, ", ", c.doubts))
	}
}

func TestASecretFromTheStateStaysMarkedInAnAnswer(t *testing.T) {
	left, err := statefile.Parse([]byte(`{"resources": [
	  {"mode": "managed", "type": "random_password", "name": "p", "instances": [{"attributes": {"id": "none", "result": "hunter2"},
	    "sensitive_attributes": [[{"type": "get_attr", "value": "result"}]]}]},
	  {"mode": "data", "type": "d", "name": "d", "instances": [{"attributes": {"users": [{"name": "admin", "keys": {"k": "sesame"}}]},
	    "sensitive_attributes": [[{"type": "get_attr", "value": "users"}, {"type": "index", "value": {"value": 0, "type": "number"}}, {"type": "get_attr", "value": "keys"}]]}]}]}`))
	testenv.Must(t, err)
	for name, marked := range map[string]bool{"hunter2": true, "open-sesame": true, "admin": false, "none": false} {
		restored, _ := restore(t, left, Answers{Calls: []Call{answered(state.Create, "", "1/"+name)}}, nil)
		testenv.Equal(t, name, strings.Contains(string(restored.State.Raw), `[[{"type":"get_attr","value":"name"}]]`), marked)
	}
}

func TestWhatTheModuleComputesFromASecretIsMarked(t *testing.T) {
	left, err := statefile.Parse([]byte(`{"resources": [
	  {"module": "module.m", "mode": "managed", "type": "t", "name": "n", "instances": [{"index_key": "b", "attributes": {"id": "0"}, "sensitive_attributes": []}]},
	  {"module": "module.m[0]", "mode": "data", "type": "d", "name": "d", "instances": [{"attributes": {"key": "sesame"},
	    "sensitive_attributes": [[{"type": "get_attr", "value": "key"}]]}]}]}`))
	testenv.Must(t, err)
	password := with(answered(state.Create, "", "none/hunter2"), func(c *Call) { c.Address, c.Sensitive = "module.m.p.p", []string{"name"} })
	reading := func(block, attribute string) tfmodule.Origin {
		return tfmodule.Origin{Blocks: []string{block}, Attributes: []string{attribute}}
	}
	for name, c := range map[string]struct {
		origin tfmodule.Origin
		marked bool
	}{
		"by the module":          {tfmodule.Origin{Marked: true}, true},
		"from the state":         {reading("module.m.data.d.d", "key"), true},
		"from another answer":    {reading("module.m.p.p", "name"), true},
		"from what is no secret": {reading("module.m.p.p", "id"), false},
	} {
		create := with(answered(state.Create, "", "1/encoded"), func(call *Call) { call.Origins = map[string]tfmodule.Origin{"name": c.origin} })
		restored, _ := restore(t, left, Answers{Calls: []Call{password, create}}, nil)
		attributes, _ := restored.State.Marks()
		testenv.Equal(t, name, attributes["module.m.t.n.name"], c.marked)
	}
}

func TestAnAnswerWithNoAddressIsBoundByItsIDOrItsValues(t *testing.T) {
	const b = `module.m.t.n["b"]`
	unbound := func(resourceType, word string) []Call {
		return []Call{{Action: state.Create, Type: resourceType, Answered: noon, Attributes: attributesOf(word)}}
	}
	journal := append(step(state.Create, state.StepDone, "1"), state.JournalEntry{Address: b, Action: state.Create, Step: state.StepStarted})
	plan := func(resourceType, first, second string) []Change {
		return []Change{{Address: a, Type: resourceType, Action: state.Create, After: values(first)}, {Address: b, Type: resourceType, Action: state.Create, After: values(second)}}
	}
	for name, c := range map[string]struct {
		calls      []Call
		planned    []Change
		left, want string
	}{
		"the journal has its ID":        {unbound("t", "1/x"), nil, "", a},
		"the state has it":              {unbound("t", "1/x"), nil, "1/x", ""},
		"it has the planned values":     {unbound("t", "2/y"), plan("t", `{"name": "x"}`, `{"name": "y"}`), "", b},
		"it has others":                 {unbound("t", "2/z"), plan("t", `{"name": "x"}`, `{"name": "y"}`), "", ""},
		"it could be either's password": {unbound("random_password", "none/x"), plan("random_password", `{}`, `{}`), "", ""},
	} {
		testenv.Equal(t, name, Bind(web, c.calls, journal, c.planned, generations(t, c.left))[0].Address, c.want)
	}
}

func TestOnlyWhatNeedsACreateInDoubtWaitsForIt(t *testing.T) {
	resources := map[string]tfmodule.Resource{"t.pool": {Dependencies: []string{"t.member"}}, "t.member": {Dependencies: []string{"t.zone"}}}
	changes := []Change{
		{Address: "t.member[0]", Action: state.Create}, {Address: "t.member[1]", Action: state.Create},
		{Address: "t.member[2]", Action: state.Delete}, {Address: "t.zone", Action: state.Update},
	}
	split := func(changes []Change, inDoubt ...string) string {
		return fmt.Sprint(Withhold(changes, inDoubt, resources))
	}
	testenv.Equal(t, "alone", split(changes, "t.member[0]"), "[t.member[1] t.member[2] t.zone] [t.member[0]]")
	testenv.Equal(t, "no longer asked for", split(changes, "t.member[9]"), "[t.member[0] t.member[1] t.member[2] t.zone] []")
	testenv.Equal(t, "in a pool", split(append(changes, Change{Address: "t.pool", Action: state.Update}), "t.member[0]"),
		"[t.member[1] t.zone] [t.member[0] t.member[2] t.pool]")
}

func TestATriggerWaitsWithTheReplacementThatItAsksFor(t *testing.T) {
	resources := map[string]tfmodule.Resource{
		"t.commit": {Dependencies: []string{"t.member", "t.revision"}}, "t.banner": {Dependencies: []string{"t.revision"}},
	}
	split := func(triggered bool, inDoubt string) string {
		return fmt.Sprint(Withhold([]Change{
			{Address: "t.banner", Action: state.Update}, {Address: "t.revision", Action: state.Update}, {Address: "t.other", Action: state.Update},
			{Address: "t.member[0]", Action: state.Create}, {Address: "t.member[1]", Action: state.Create}, {Address: "t.alone", Action: state.Create},
			{Address: "t.commit", Action: state.Replace, Triggered: triggered},
		}, []string{inDoubt}, resources))
	}
	testenv.Equal(t, "it waits", split(true, "t.member[0]"), "[t.alone t.member[1] t.other] [t.banner t.commit t.member[0] t.revision]")
	testenv.Equal(t, "it has another cause", split(false, "t.member[0]"), "[t.alone t.banner t.member[1] t.other t.revision] [t.commit t.member[0]]")
	testenv.Equal(t, "it goes on", split(true, "t.alone"), "[t.banner t.commit t.member[0] t.member[1] t.other t.revision] [t.alone]")
}

func TestWhichCreatesAreQuestions(t *testing.T) {
	none := stateOf(t, "L", 1, "")
	run := FailedRun{State: none, Journal: state.Journal{RunID: "dead", Updated: noon, Entries: []state.JournalEntry{
		{Address: "t.sent", Action: state.Create, Step: state.StepStarted}, {Address: "t.found", Action: state.Create, Step: state.StepStarted},
		{Address: "t.planned", Action: state.Create, Step: state.StepPlanned}, {Address: "t.refused", Action: state.Create, Step: state.StepErrored},
		{Address: "random_password.p", Action: state.Create, Step: state.StepStarted},
	}}}
	orphans := WithDoubts(map[string]state.Orphan{"t.found": {Sure: true, RunID: "dead"}, "t.sent": {Sure: true, RunID: "earlier"}}, run)
	testenv.Equal(t, "in doubt", InDoubt(orphans, none), []string{"t.sent"})
	testenv.Equal(t, "after an apply", InDoubt(KeepDoubts(orphans, none), none), []string{"t.sent"})
	testenv.Equal(t, "once approved", len(InDoubt(WithoutDoubts(orphans), none)), 0)

	found := WithDoubts(WithGuesses(web, map[string]state.Orphan{}, []Import{{Address: "t.found", ID: "7", Later: true}}, "dead", noon), run)
	testenv.Equal(t, "found, and not imported yet", found["t.found"], state.Orphan{ID: "7", RunID: "dead", At: noon, Guess: "7", Sure: true, InDoubt: true})
}

func TestWhatHasNoDeviceIsMadeAgainAndSaysSo(t *testing.T) {
	doubts := Doubts(web, []state.JournalEntry{
		{Address: "terraform_data.begun", Action: state.Create, Step: state.StepStarted},
		{Address: "terraform_data.commit", Action: state.Create, Step: state.StepDone, ID: "1"},
	}, statefile.State{})
	testenv.Equal(t, "doubts", doubts, []state.Doubt{{
		Address: "terraform_data.commit", Action: state.Create, ID: "1", Reason: "the state does not have it, so it is made again, and any provisioner of it runs again",
	}})
}

func TestADeposedObjectIsSetAsideAndPutBack(t *testing.T) {
	aside, err := HideDeposed(generations(t, "~1/old"), map[string]state.JournalEntry{a: {}})
	testenv.Must(t, err)
	back, err := UnhideDeposed(aside)
	testenv.Must(t, err)
	testenv.Equal(t, "deposed at its address", []int{len(aside.Deposed()[a]), len(aside.Objects), len(back.Deposed()[a])}, []int{0, 1, 1})
}
