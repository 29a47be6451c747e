package recovery

import (
	"testing"

	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

func TestOnlyARunsOwnWritesMayBeOverwritten(t *testing.T) {
	base, final := stateOf(t, "L", 5, "a=1 b=1 c=1"), stateOf(t, "L", 9, "a=1 b=2 d=1 e=1")
	for what, c := range map[string]struct {
		backend statefile.State
		foreign bool
	}{
		"untouched":               {base, false},
		"gone":                    {statefile.State{}, false},
		"one of its checkpoints":  {stateOf(t, "L", 7, "a=1 b=2 d=1"), false},
		"another lineage":         {stateOf(t, "M", 5, "a=1 b=1 c=1"), true},
		"only the serial rose":    {stateOf(t, "L", 6, "a=1 b=1 c=1"), true},
		"a later serial":          {stateOf(t, "L", 9, "a=1 b=2 d=1"), true},
		"an object was added":     {stateOf(t, "L", 6, "a=1 b=1 c=1 x=1"), true},
		"an object was removed":   {stateOf(t, "L", 6, "b=1 c=1"), true},
		"an object was made anew": {stateOf(t, "L", 6, "a=1 b=1 c=1 d=7"), true},
	} {
		if sign := foreignWrite(c.backend, base, final); (sign != "") != c.foreign {
			t.Errorf("%s: %q", what, sign)
		}
	}
	if foreignWrite(base, statefile.State{}, final) == "" {
		t.Error("nothing can be shown without the earlier state")
	}
}

func TestAFileWithAnUnknownObjectIsNeverSetAside(t *testing.T) {
	base, final := stateOf(t, "L", 1, "a=1"), stateOf(t, "L", 2, "a=1 b=2")
	for backend, want := range map[string]bool{"a=1 b=2 c=3": true, "b=2": true, "a=1": false, "a=1 b=9": false} {
		if got := knowsAllCreated(stateOf(t, "L", 9, backend), base, final); got != want {
			t.Errorf("%s: got %v", backend, got)
		}
	}
}

func TestSettleErrored(t *testing.T) {
	base, final := stateOf(t, "L", 5, "a=1"), stateOf(t, "L", 7, "a=1 b=2")
	foreign, overtaken := stateOf(t, "L", 6, "a=1 x=1"), stateOf(t, "L", 9, "a=1 b=2 c=3")
	var none statefile.State
	for name, c := range map[string]struct {
		backend, file statefile.State
		mark          *state.StateVersion
		choice        state.Choice
		want          string
	}{
		"nobody else wrote":             {backend: base, file: final, want: "push archive"},
		"the backend is gone":           {backend: none, file: final, want: "push archive"},
		"it arrived after all":          {backend: stateOf(t, "L", 8, "a=1 b=2"), file: final, want: "archive"},
		"somebody wrote":                {backend: foreign, file: final, want: "conflict"},
		"somebody wrote; restore":       {backend: foreign, file: final, choice: state.Restore, want: "keep push archive"},
		"somebody wrote; fresh":         {backend: foreign, file: final, choice: state.Fresh, want: "archive"},
		"another host caught up":        {backend: overtaken, file: final, mark: VersionOf(overtaken), want: "archive"},
		"a person caught up":            {backend: overtaken, file: final, mark: VersionOf(base), want: "conflict"},
		"another host missed an object": {backend: foreign, file: final, mark: VersionOf(foreign), want: "conflict"},
		"damaged":                       {backend: base, file: none, want: "conflict"},
		"damaged, and is never pushed":  {backend: base, file: none, choice: state.Restore, want: "archive"},
		"damaged; fresh":                {backend: base, file: none, choice: state.Fresh, want: "archive"},
	} {
		got := SettleErrored(web, States{Backend: c.backend, Ledger: c.mark}, Errored{Final: c.file, Base: base}, c.choice)
		testenv.Equal(t, name, stepsOf(got), c.want)
	}
}

func TestACheckpointInTheMiddleOfAReplacementIsTheRunsOwn(t *testing.T) {
	base, final := stateOf(t, "L", 5, "a=1 b=1"), stateOf(t, "L", 8, "a=2 b=1")
	deposed := stateOf(t, "L", 6, "a=2 b=1")
	for address, old := range stateOf(t, "L", 5, "a=1").Objects {
		deposed.Objects[statefile.PlaceOf(address, "0000abcd")] = old
	}
	for name, c := range map[string]struct {
		backend statefile.State
		want    string
	}{
		"destroyed first":           {stateOf(t, "L", 6, "b=1"), "push archive"},
		"created first":             {deposed, "push archive"},
		"another object is removed": {stateOf(t, "L", 6, "a=1"), "conflict"},
	} {
		testenv.Equal(t, name, stepsOf(SettleErrored(web, States{Backend: c.backend}, Errored{Final: final, Base: base}, "")), c.want)
	}
}

func TestAnOlderErroredFileIsRestoredUnderANewSerial(t *testing.T) {
	later, e := stateOf(t, "L", 34, "x=1"), Errored{Base: stateOf(t, "L", 13, "a=1"), Final: stateOf(t, "L", 14, "a=1 b=1")}
	testenv.Equal(t, "serial", SettleErrored(web, States{Backend: later, Ledger: VersionOf(later)}, e, state.Restore).Renumber, 35)
}

func TestAnErroredFileThatAnotherHostHasOutrunIsNotOffered(t *testing.T) {
	base, final := stateOf(t, "L", 1, "a=1"), stateOf(t, "L", 2, "a=2")
	for _, backend := range []statefile.State{base, {}} {
		for _, choice := range []state.Choice{"", state.Restore} {
			facts := States{Backend: backend, Known: VersionOf(stateOf(t, "L", 3, "a=1 b=1")), Copy: VersionOf(base)}
			verdict := SettleErrored(Task{}, facts, Errored{Final: final, Base: base}, choice)
			testenv.Equal(t, "held, and pushed", []bool{verdict.Conflict != nil, verdict.Push}, []bool{true, false})
		}
	}
}
