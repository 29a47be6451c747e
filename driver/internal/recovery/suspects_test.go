package recovery

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

// stateAt has an object at each address, all alike but for their IDs.
func stateAt(addresses ...string) statefile.State {
	s := statefile.State{Objects: map[string]statefile.Object{}}
	for _, address := range addresses {
		s.Objects[address] = statefile.Object{Block: address, Attributes: []byte(`{"id":"` + address + `"}`)}
	}
	return s
}

func ended(action state.Action, address string) state.JournalEntry {
	return state.JournalEntry{Address: address, Action: action, Step: state.StepDone}
}

func TestWhatADestroyLeavesToBeRead(t *testing.T) {
	type entries = []state.JournalEntry
	after := stateAt("t.old", "t.new", "null_resource.n")
	destroy, create := ended(state.Delete, "t.gone"), ended(state.Create, "t.new")
	for name, c := range map[string]struct {
		before  state.FollowUp
		attempt Attempt
		want    string
	}{
		"all that is on a device":          {attempt: Attempt{Entries: entries{destroy}, Refreshed: true}, want: "t.new t.old"},
		"not what was created after it":    {attempt: Attempt{Entries: entries{destroy, create}}, want: "t.old"},
		"what was created beside it":       {attempt: Attempt{Entries: entries{destroy, create}, Raced: true}, want: "t.new t.old"},
		"nothing after a null_resource":    {attempt: Attempt{Entries: entries{ended(state.Delete, `module.a["x.y"].null_resource.n["k"]`), create}, Raced: true}},
		"what was adopted":                 {before: state.FollowUp{Adopted: []string{"t.old"}}, attempt: Attempt{Refreshed: true}, want: "t.old"},
		"a retry with no refresh":          {before: state.FollowUp{Destroyed: true}, want: "t.new t.old"},
		"a retry with one":                 {before: state.FollowUp{Destroyed: true}, attempt: Attempt{Refreshed: true}},
		"less what has been found":         {before: state.FollowUp{Destroyed: true, Found: []string{"t.old"}}, want: "t.new"},
		"all again, after another destroy": {before: state.FollowUp{Destroyed: true, Found: []string{"t.old"}}, attempt: Attempt{Entries: entries{destroy}}, want: "t.new t.old"},
	} {
		testenv.Equal(t, name, strings.Join(Applied{After: after}.Suspects(NextFollowUp(c.before, c.attempt)), " "), c.want)
	}
}

func TestWhatASecondReadCountsAsWrong(t *testing.T) {
	only := []string{"t.a"}
	for name, c := range map[string]struct {
		owed             state.FollowUp
		planned          state.Action
		changed, drifted bool
		want             [][]string // missing and differing
	}{
		"as it should be":             {drifted: true, want: [][]string{nil, nil}},
		"gone":                        {planned: state.Create, changed: true, want: [][]string{only, nil}},
		"shown as an update":          {planned: state.Update, want: [][]string{nil, only}},
		"shown as a replacement":      {planned: state.Replace, want: [][]string{nil, only}},
		"a perpetual diff":            {planned: state.Replace, changed: true, want: [][]string{nil, nil}},
		"changed, and then harmed":    {planned: state.Update, changed: true, drifted: true, want: [][]string{nil, only}},
		"perpetual drift":             {owed: state.FollowUp{FoundWrong: only}, planned: state.Update, changed: true, drifted: true, want: [][]string{nil, nil}},
		"one whose update had failed": {owed: state.FollowUp{Touched: only}, planned: state.Update, changed: true, want: [][]string{nil, only}},
	} {
		var applied Applied
		if c.changed {
			applied.Entries = append(applied.Entries, ended(state.Update, "t.a"))
		}
		missing, differing := applied.Unconverged(c.owed, only, map[string]state.Action{"t.a": c.planned}, map[string]bool{"t.a": c.drifted})
		testenv.Equal(t, name, [][]string{missing, differing}, c.want)
	}
}

func TestAFailedReadClearsOnlyWhatItFoundUnchanged(t *testing.T) {
	found := Applied{}.Found(state.FollowUp{Found: []string{"t.a"}}, []string{"t.b", "t.c"}, []string{"t.c"})
	testenv.Equal(t, "found", found, []string{"t.a", "t.b"})
}

func TestHowLongAMissingObjectIsWaitedFor(t *testing.T) {
	soon, late := time.Unix(1, 0), time.Unix(2, 0)
	for name, c := range map[string]struct {
		destroyed   string
		isNew       bool
		hosted      bool
		hiddenUntil time.Time
		want        time.Time
	}{
		"an old one":                {destroyed: "other.gone"},
		"one of a recent run":       {destroyed: "other.gone", hiddenUntil: soon, want: soon},
		"a new one":                 {destroyed: "other.gone", isNew: true, want: late},
		"one that the host awaits":  {destroyed: "other.gone", isNew: true, hosted: true},
		"the twin of one destroyed": {destroyed: "t.gone", isNew: true, hiddenUntil: soon},
		"one that was replaced":     {destroyed: "t.a", isNew: true, want: late},
	} {
		applied := Applied{Before: stateAt(c.destroyed), After: stateAt("t.a"), Hosted: c.hosted, Shown: late, HiddenUntil: c.hiddenUntil}
		owed, missing := state.FollowUp{}, []string{"t.a"}
		if c.isNew {
			owed.Created = slices.Clone(missing)
		}
		testenv.Equal(t, name, applied.MayBeHiddenUntil(owed, missing, applied.TwinsOfDestroyed()), c.want)
	}
}
