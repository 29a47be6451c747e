package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

func planned(task, text string, counts state.Counts, changes ...state.Change) controller.Report {
	return controller.Report{Task: task, Result: state.Succeeded, Counts: counts, Changes: changes, Plan: &state.Plan{Text: text, Counts: counts}}
}

func TestASummaryOfNoChangeIsOneLine(t *testing.T) {
	text := markdownOf(controller.Inspection{Reports: []controller.Report{planned("web", "No changes.", state.Counts{})}})
	testenv.Equal(t, "the summary", text, "### Lockstep: nothing would change\n")
}

func TestTheHeadlineHasAStateWithNoTask(t *testing.T) {
	text := markdownOf(controller.Inspection{LeftBehind: []controller.LeftBehind{{State: "old", Resources: []string{"the.record"}}}})
	contains(t, text, "### Lockstep: nothing would change, but no task keeps 1 state in step\n", "the.record")
}

func TestALongSummaryKeepsWhatIsDestroyed(t *testing.T) {
	var all controller.Inspection
	for i := range 500 {
		all.Reports = append(all.Reports, planned(fmt.Sprint("t", i), strings.Repeat("é", 100_000), state.Counts{Add: 1}))
	}
	all.Reports = append(all.Reports, planned("last", "gone", state.Counts{Destroy: 1}, state.Change{Address: "the.record", Action: state.Delete}))
	text := markdownOf(all)
	contains(t, text, "501 tasks would change, 1 resource would be destroyed", "|---|\n| `last` |", "delete the.record", "There is no room here for")
	if len(text) > 65_536 {
		t.Errorf("the summary has %d bytes", len(text))
	}
}

func TestConsulsTextCannotEndABlockOfCode(t *testing.T) {
	const markup = "x\n```\n@everyone </details>\n````"
	text := markdownOf(controller.Inspection{Reports: []controller.Report{planned("web", markup, state.Counts{Add: 1})}})
	contains(t, text, "``````text\n"+markup+"\n``````\n")
}
