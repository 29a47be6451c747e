package planfile

import (
	"maps"
	"reflect"

	tfjson "github.com/hashicorp/terraform-json"

	"github.com/lockstep-sync/lockstep/driver/internal/object"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/driver/internal/tfmodule"
	"github.com/lockstep-sync/lockstep/state"
)

// Some modules commit through a resource that timestamp() replaces in every run. That is no drift, and takes nothing from a device.

// recurringChanges returns those of a plan that the clock alone may have caused, and how many of them are replacements that destroy nothing.
func recurringChanges(shown *tfjson.Plan, drifted map[string]bool, resources func() map[string]tfmodule.Recurring) (recurring []*tfjson.Change, harmless int) {
	for _, rc := range shown.ResourceChanges {
		if rc.Change == nil {
			continue
		}
		action := actionOf(rc.Change.Actions)
		if action != state.Update && action != state.Replace || rc.ActionReason == "replace_because_tainted" {
			continue
		}
		resource, recurs := resources()[statefile.ParseAddress(rc.Address).Block]
		if c := rc.Change; recurs && (resource.BuiltIn || !drifted[rc.Address] && object.HasMark(c.AfterUnknown) && !hasKnownChange(c.Before, c.After, c.AfterUnknown)) {
			recurring = append(recurring, c)
		}
		if resource.BuiltIn && !resource.ProvisionsOnDestroy && action == state.Replace {
			harmless++
		}
	}
	return recurring, harmless
}

// hasKnownChange reports whether a plan sets a new value that it knows, which timestamp() never gives.
func hasKnownChange(before, after, unknown any) bool {
	if !object.HasMark(unknown) {
		return after != nil && !reflect.DeepEqual(before, after)
	}
	was, _ := before.(map[string]any)
	now, _ := after.(map[string]any) // a list may be a set, whose elements can't be paired
	marks, _ := unknown.(map[string]any)
	for name, value := range now {
		if hasKnownChange(was[name], value, marks[name]) {
			return true
		}
	}
	return false
}

// dropRecurring leaves a plan with only what has drifted.
func dropRecurring(shown *tfjson.Plan, recurring []*tfjson.Change) {
	for _, change := range recurring {
		change.Actions = tfjson.Actions{tfjson.ActionNoop}
	}
	maps.DeleteFunc(shown.OutputChanges, func(_ string, change *tfjson.Change) bool { return object.HasMark(change.AfterUnknown) })
}
