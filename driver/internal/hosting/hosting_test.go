package hosting

import (
	"fmt"
	"testing"

	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/state"
)

func TestOnlyARunThatIsKnownToBeSmallKeepsItsGarbage(t *testing.T) {
	for _, c := range []struct {
		name, env          string
		objects, instances int
		hosted             bool
		want               bool
	}{
		{name: "a small state", objects: 10, hosted: true, want: true},
		{name: "a first run", hosted: true},
		{name: "a large state", objects: 1000, hosted: true},
		{name: "one object for a large input", objects: 1, instances: 4000, hosted: true},
		{name: "a provider that Terraform starts", objects: 10},
		{name: "the operator's own setting", env: "GOGC=100", objects: 10, hosted: true},
	} {
		current := statefile.State{Objects: map[string]statefile.Object{}}
		for i := range c.objects {
			current.Objects[fmt.Sprint(i)] = statefile.Object{}
		}
		run := Run{
			Terraform: &engine.Terraform{Env: []string{engine.DefaultGC, c.env}}, use: []state.ProviderUse{{Hosted: c.hosted}},
			State: func() statefile.State { return current }, Instances: func() int { return c.instances },
		}
		if got := run.hasSmallHeap(); got != c.want {
			t.Errorf("%s: got %t", c.name, got)
		}
	}
}
