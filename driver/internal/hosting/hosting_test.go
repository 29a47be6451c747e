package hosting

import (
	"fmt"
	"testing"

	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/state"
)

func TestOnlyARunThatIsKnownToBeSmallKeepsItsGarbage(t *testing.T) {
	for _, c := range []struct {
		name, gogc string
		objects    int
		hosted     bool
		want       bool
	}{
		{name: "a small state", objects: 10, hosted: true, want: true},
		{name: "a first run", hosted: true},
		{name: "a large state", objects: 1000, hosted: true},
		{name: "a provider that Terraform starts", objects: 10},
		{name: "the operator's own setting", gogc: "100", objects: 10, hosted: true},
	} {
		t.Setenv("GOGC", c.gogc)
		t.Setenv("GOMEMLIMIT", "")
		current := statefile.State{Objects: map[string]statefile.Object{}}
		for i := range c.objects {
			current.Objects[fmt.Sprint(i)] = statefile.Object{}
		}
		run := Run{State: func() statefile.State { return current }, use: []state.ProviderUse{{Hosted: c.hosted}}}
		if got := run.hasSmallHeap(); got != c.want {
			t.Errorf("%s: got %t", c.name, got)
		}
	}
}
