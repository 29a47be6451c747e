package planfile

import (
	"encoding/json"
	"strings"
	"testing"

	tfjson "github.com/hashicorp/terraform-json"

	"github.com/lockstep-sync/lockstep/internal/testenv"
)

// planOfOutputs has no change but one of the root module's output. With inherited, the state has an object.
func planOfOutputs(t *testing.T, change string, inherited bool) *Plan {
	var shown tfjson.Plan
	testenv.Must(t, json.Unmarshal([]byte(`{"format_version": "1.2", "output_changes": {"lockstep_outputs": `+change+`}}`), &shown))
	if inherited {
		shown.ResourceChanges = []*tfjson.ResourceChange{{Mode: tfjson.ManagedResourceMode, Change: &tfjson.Change{Actions: tfjson.Actions{tfjson.ActionNoop}}}}
	}
	return summarize(&shown, false, func(text string) string { return text })
}

func TestAChangeOfAnOutputIsAChange(t *testing.T) {
	const shown = "\nChanges to Outputs:\n  ~ lockstep_outputs = (sensitive value)\n\nYou can apply this plan.\n"
	update := func(before, after string) string {
		return `{"actions": ["update"], "before": {"vip": ` + before + `}, "after": {"vip": ` + after + `}}`
	}
	const create = `{"actions": ["create"], "after": {"vip": {"value": "a"}}}`
	ids := map[string]string{}
	for name, c := range map[string]struct {
		change, want string
		inherited    bool
	}{
		"a value":          {change: update(`{"value": "a"}`, `{"value": "b"}`), want: `~ vip = "a" -> "b"`},
		"another value":    {change: update(`{"value": "a"}`, `{"value": "c"}`), want: `~ vip = "a" -> "c"`},
		"a former secret":  {change: update(`{"value": "a", "sensitive": true}`, `{"value": "d"}`), want: `~ vip = (sensitive value)`},
		"a new task":       {change: create, want: `+ vip = "a"`},
		"a state from CTS": {change: create, inherited: true},
		"the last one":     {change: `{"actions": ["delete"], "before": {"vip": {"value": "a"}}}`, want: `- vip = "a"`, inherited: true},
		"an unknown part": {
			change: `{"actions": ["create"], "after": {"vip": {"value": {"true": 1}}}, "after_unknown": {"vip": {"value": {"id": true}}}}`,
			want:   `+ vip = (known after apply)`,
		},
	} {
		plan := planOfOutputs(t, c.change, c.inherited)
		text := strings.TrimSpace(strings.TrimPrefix(strings.TrimSpace(withOutputChanges(shown, plan.outputChanges)), "Changes to Outputs:"))
		testenv.Equal(t, name, text, c.want)
		testenv.Equal(t, name+" is a change", plan.HasChanges(), c.want != "")
		if other, taken := ids[plan.ID]; taken {
			t.Errorf("an approval of %s would pass for one of %s", name, other)
		}
		ids[plan.ID] = name
	}
}
