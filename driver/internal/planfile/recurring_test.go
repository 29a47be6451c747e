package planfile

import (
	"encoding/json"
	"testing"

	tfjson "github.com/hashicorp/terraform-json"

	"github.com/lockstep-sync/lockstep/driver/internal/tfmodule"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

func TestTheClockHidesNoOtherChange(t *testing.T) {
	const before = `{"zone": "z1", "note": "", "tags": {"at": "noon", "team": "a"}}`
	for after, want := range map[string]int{
		`{"zone": "z1", "note": null, "tags": {"team": "a"}}`: 1,
		`{"zone": "z2", "note": "", "tags": {"team": "a"}}`:   0,
		`{"zone": "z1", "note": "", "tags": {"team": "b"}}`:   0,
	} {
		rc := &tfjson.ResourceChange{Address: `module.t.fw_host.m["a"]`}
		text := `{"actions": ["update"], "before": ` + before + `, "after": ` + after + `, "after_unknown": {"tags": {"at": true}}}`
		testenv.Must(t, json.Unmarshal([]byte(text), &rc.Change))
		recurring, _ := recurringChanges(&tfjson.Plan{ResourceChanges: []*tfjson.ResourceChange{rc}}, nil, func() map[string]tfmodule.Recurring {
			return map[string]tfmodule.Recurring{"module.t.fw_host.m": {}}
		})
		testenv.Equal(t, "changes by the clock alone in "+after, len(recurring), want)
	}
}
