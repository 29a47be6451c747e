package planfile

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	tfjson "github.com/hashicorp/terraform-json"

	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

func summaryOf(t *testing.T, fields string) state.Plan {
	var shown tfjson.Plan
	testenv.Must(t, json.Unmarshal([]byte(`{"format_version": "1.2", `+fields+`}`), &shown))
	return summarize(&shown, false, func(text string) string { return text }).Plan
}

func oneChange(more, change string) string {
	return fmt.Sprintf(`"resource_changes": [{"address": "a.b", "mode": "managed", %s "change": {%s}}]`, more, change)
}

func TestEveryKindOfChangeIsCountedAndIsInTheID(t *testing.T) {
	ids := map[string]bool{}
	for fields, want := range map[string]state.Counts{
		oneChange(``, `"actions": ["no-op"]`):                           {},
		oneChange(``, `"actions": ["forget"]`):                          {Forget: 1},
		oneChange(``, `"actions": ["create", "forget"]`):                {Add: 1, Forget: 1},
		oneChange(``, `"actions": ["no-op"], "importing": {"id": "1"}`): {Import: 1},
		oneChange(`"previous_address": "a.c",`, `"actions": ["no-op"]`): {Move: 1},
		`"action_invocations": [{"address": "action.a.reboot"}]`:        {Invoke: 1},
	} {
		plan := summaryOf(t, fields)
		if plan.Counts != want || plan.HasChanges() != want.Any() || ids[plan.ID] || ids["essence "+plan.ChangesDigest] {
			t.Errorf("%s gives %+v", fields, plan)
		}
		ids[plan.ID], ids["essence "+plan.ChangesDigest] = true, true
	}
}

func TestThePlansChangesDigestIsWhatItChanges(t *testing.T) {
	const destroy, update = `"actions": ["delete"], "before": {"id": %q, "hits": %d}`, `"actions": ["update"], "before": {"id": "1", "hits": %[1]d, "port": 1}, "after": {"id": "1", "hits": %[1]d, "port": %d}`
	for name, c := range map[string]struct {
		a, b string
		same bool
	}{
		"a counter on what is destroyed": {fmt.Sprintf(destroy, "1", 1), fmt.Sprintf(destroy, "1", 2), true},
		"another object at the address":  {fmt.Sprintf(destroy, "1", 1), fmt.Sprintf(destroy, "2", 1), false},
		"a counter on what is updated":   {fmt.Sprintf(update, 1, 80), fmt.Sprintf(update, 2, 80), true},
		"another new value":              {fmt.Sprintf(update, 1, 80), fmt.Sprintf(update, 1, 81), false},
	} {
		if same := summaryOf(t, oneChange("", c.a)).ChangesDigest == summaryOf(t, oneChange("", c.b)).ChangesDigest; same != c.same {
			t.Errorf("%s: the same is %v", name, same)
		}
	}
}

func TestALongPlanStillListsItsDestroys(t *testing.T) {
	var shown tfjson.Plan
	for i := range state.MaxChanges + 1 {
		change := &tfjson.Change{Actions: tfjson.Actions{tfjson.ActionCreate}}
		if i == state.MaxChanges {
			change.Actions[0] = tfjson.ActionDelete
		}
		shown.ResourceChanges = append(shown.ResourceChanges, &tfjson.ResourceChange{Address: fmt.Sprintf("a.n%04d", i), Mode: tfjson.ManagedResourceMode, Change: change})
	}
	if changes := summarize(&shown, false, strings.Clone).Changes; len(changes) != state.MaxChanges || changes[0].Action != state.Delete {
		t.Errorf("%d changes are listed, of which the first is %v", len(changes), changes[0])
	}
}
