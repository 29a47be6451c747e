package driver

import (
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/state"
)

func TestTheRecorderKeepsTheLatestStepOfEachAction(t *testing.T) {
	r := newRecorder(strings.NewReplacer("secret", "***").Replace, statefile.State{})
	for _, step := range []state.JournalEntry{
		{Address: "a", Action: state.Replace, Step: state.StepPlanned},
		{Address: "a", Action: state.Delete, Step: state.StepStarted, ID: "secret"},
		{Address: "a", Step: state.StepProvisioning}, // of the destroy
		{Address: "a", Action: state.Delete, Step: state.StepDone},
		{Address: "data.x", Action: "read", Step: state.StepDone},
		{Address: "b", Action: state.Create, Step: state.StepStarted},
		{Address: "b", Step: state.StepProvisioning},
	} {
		r.record(step)
	}
	want := []state.JournalEntry{
		{Address: "a", Action: state.Delete, Step: state.StepDone, ID: "***"},
		{Address: "a", Action: state.Create, Step: state.StepPlanned},
		{Address: "b", Action: state.Create, Step: state.StepProvisioning},
	}
	if got := r.entries(); !slices.Equal(got, want) || r.provisioning["a"] || !r.provisioning["b"] {
		t.Errorf("got %+v, with provisioners at %v", got, r.provisioning)
	}
}
