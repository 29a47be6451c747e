package recovery

import (
	"testing"

	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

func TestWhatAnAttemptLeavesOwed(t *testing.T) {
	only := []string{a}
	commit := func(begun, done int) map[string]Invocations {
		return map[string]Invocations{"commit": {Triggers: only, Begun: begun, Done: done}}
	}
	created, owedCommit := step(state.Create, state.StepDone, ""), state.FollowUp{Actions: []string{"commit"}}
	for name, c := range map[string]struct {
		before            state.FollowUp
		attempt           Attempt
		suspects, actions []string
	}{
		"a failed update":                   {attempt: Attempt{Entries: step(state.Update, state.StepErrored, ""), Refreshed: true}, suspects: only},
		"a failed destroy":                  {attempt: Attempt{Entries: step(state.Delete, state.StepErrored, "")}, suspects: only},
		"a failed create":                   {attempt: Attempt{Entries: step(state.Create, state.StepErrored, "")}},
		"a retry without a refresh":         {before: state.FollowUp{Touched: only}, suspects: only},
		"a retry with one":                  {before: state.FollowUp{Touched: only}, attempt: Attempt{Refreshed: true}},
		"a create alone":                    {attempt: Attempt{Entries: created}},
		"a create beside a destroy":         {attempt: Attempt{Entries: append(created, ended(state.Delete, "t.b")), Raced: true}, suspects: only},
		"a destroy in a later attempt":      {before: state.FollowUp{Created: only}, attempt: Attempt{Entries: step(state.Delete, state.StepDone, "")}, suspects: only},
		"an action that failed":             {attempt: Attempt{Actions: commit(1, 0)}, actions: owedCommit.Actions},
		"an action that was due":            {attempt: Attempt{Entries: created, Actions: commit(0, 0)}, actions: owedCommit.Actions},
		"one whose resource may be adopted": {attempt: Attempt{Entries: step(state.Create, state.StepErrored, ""), Actions: commit(0, 0)}, actions: owedCommit.Actions},
		"one whose resource was not made":   {attempt: Attempt{Actions: commit(0, 0)}},
		"one that is not planned again":     {before: owedCommit, actions: owedCommit.Actions},
		"one that a later change triggers":  {before: owedCommit, attempt: Attempt{Entries: created, Actions: commit(1, 1)}},
	} {
		owed := NextFollowUp(c.before, c.attempt)
		testenv.Equal(t, name, [][]string{Applied{After: stateAt(a)}.Suspects(owed), owed.Actions}, [][]string{c.suspects, c.actions})
	}
}
