package recovery

import (
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

func stepsOf(s Settlement) string {
	var steps []string
	for i, taken := range []bool{s.Conflict != nil, s.KeepBackend, s.Push, s.Archive} {
		if taken {
			steps = append(steps, []string{"conflict", "keep", "push", "archive"}[i])
		}
	}
	return strings.Join(steps, " ")
}

func TestSettleLost(t *testing.T) {
	last, older := stateOf(t, "L", 5, "a=1"), stateOf(t, "L", 4, "a=1")
	seen, encrypted := VersionOf(last), statefile.State{Raw: []byte("{}"), Lineage: "M", Encrypted: true}
	for name, c := range map[string]struct {
		states States
		choice state.Choice
		want   string
	}{
		"a first run":                           {States{}, "", ""},
		"as it was left":                        {States{Backend: last, Ledger: seen, Copy: seen}, "", ""},
		"a choice that is not needed":           {States{Backend: last, Ledger: seen, Copy: seen}, state.Fresh, ""},
		"emptied by a later write":              {States{Backend: stateOf(t, "L", 6, ""), Ledger: seen}, "", ""},
		"another lineage with objects":          {States{Backend: stateOf(t, "M", 1, "b=1"), Ledger: seen}, "", ""},
		"gone, but it held nothing":             {States{Ledger: VersionOf(stateOf(t, "L", 5, ""))}, "", ""},
		"another host started afresh":           {States{Backend: stateOf(t, "M", 0, ""), Ledger: VersionOf(stateOf(t, "M", 0, "")), Copy: seen}, "", ""},
		"gone":                                  {States{Ledger: seen}, "", "conflict"},
		"gone, and it was encrypted":            {States{Ledger: VersionOf(encrypted)}, "", "conflict"},
		"gone with its ledger":                  {States{Copy: seen}, "", "conflict"},
		"an empty one in its place":             {States{Backend: stateOf(t, "M", 0, ""), Ledger: seen}, "", "conflict"},
		"rolled back with its ledger":           {States{Backend: older, Ledger: VersionOf(older), Copy: seen}, "", "conflict"},
		"gone; restore":                         {States{Ledger: seen, Copy: seen}, state.Restore, "push"},
		"rolled back; restore":                  {States{Backend: older, Ledger: seen, Copy: seen}, state.Restore, "keep push"},
		"gone; restore with no sound copy":      {States{Ledger: seen}, state.Restore, "conflict"},
		"gone; restore from an older copy":      {States{Ledger: seen, Copy: VersionOf(older)}, state.Restore, "conflict"},
		"damaged":                               {States{Damage: "torn"}, "", "conflict"},
		"damaged; restore":                      {States{Damage: "torn", Copy: seen}, state.Restore, "push"},
		"another member has seen further":       {States{Backend: older, Known: seen, Ledger: VersionOf(older), Copy: VersionOf(older)}, state.Restore, "conflict"},
		"this member looks elsewhere":           {States{Known: seen}, "", "conflict"},
		"and finds another state there":         {States{Backend: stateOf(t, "M", 9, "b=1"), Known: seen}, "", "conflict"},
		"another state, in the middle of a run": {States{Backend: stateOf(t, "M", 9, "b=1"), Ledger: seen, InRun: true}, "", "conflict"},
		"a person has gone on since":            {States{Backend: last, Known: VersionOf(older)}, "", ""},
		"gone; fresh":                           {States{Ledger: seen, Copy: seen}, state.Fresh, "archive"},
	} {
		testenv.Equal(t, name, stepsOf(SettleLost(web, c.states, c.choice)), c.want)
	}
}

func TestWhichStatesAreInherited(t *testing.T) {
	own, other := stateOf(t, "L", 5, "a=1"), stateOf(t, "M", 1, "b=1")
	seen := VersionOf(own)
	for name, c := range map[string]struct {
		states States
		choice state.Choice
		want   bool
	}{
		"none":                               {States{}, "", false},
		"another program's":                  {States{Backend: other}, "", true},
		"its own":                            {States{Backend: own, Copy: seen}, state.Fresh, false},
		"one that was pushed":                {States{Backend: other, Ledger: seen}, "", true},
		"one that the cluster does not know": {States{Backend: other, Known: seen}, state.Restore, false},
		"and that an operator accepts":       {States{Backend: other, Known: seen}, state.Fresh, true},
		"one that is accepted after a crash": {States{Backend: other, Ledger: seen, InRun: true}, state.Fresh, true},
	} {
		testenv.Equal(t, name, c.states.IsInherited(c.choice), c.want)
	}
}
