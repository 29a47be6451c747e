package recovery

import (
	"maps"
	"testing"

	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

func TestAReplacementIsOwedOnceItsTriggerIsUsedUp(t *testing.T) {
	with := func(object, trigger string) statefile.State {
		s := stateOf(t, "L", 1, object)
		data, err := statefile.Parse([]byte(`{"lineage": "L", "resources": [{"mode": "managed", "type": "terraform_data", "name": "rev", "instances": [{"attributes": {"input": "` + trigger + `"}}]}]}`))
		if err != nil {
			t.Fatal(err)
		}
		maps.Copy(s.Objects, data.Objects)
		return s
	}
	for name, c := range map[string]struct {
		after statefile.State
		want  []string
	}{
		"the trigger is saved":    {with("a=1", "new"), []string{a}},
		"it will fire again":      {with("a=1", "old"), nil},
		"the replacement is made": {with("a=2", "new"), nil},
		"the object is gone":      {with("", "new"), nil},
	} {
		testenv.Equal(t, name, StillTriggered([]string{a}, with("a=1", "old"), c.after), c.want)
	}
}
