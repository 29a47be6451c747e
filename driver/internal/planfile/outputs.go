package planfile

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	tfjson "github.com/hashicorp/terraform-json"

	"github.com/lockstep-sync/lockstep/driver/internal/object"
	"github.com/lockstep-sync/lockstep/internal/sorted"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/templates"
)

// This file reads what a plan does to the module's outputs. Terraform shows only
// the root module's, in which package templates has wrapped them all as one secret.

// outputChange is what a plan does to one output. Either side is nil if the output is not there.
type outputChange struct {
	name          string
	before, after *state.OutputValue
}

// outputChanges returns them by name. A state from CTS lacks the outputs that its module has had all along, and to note those is no change.
func outputChanges(shown *tfjson.Plan, lacksOutputs bool) (changes []outputChange) {
	wrapped := shown.OutputChanges[templates.OutputName]
	if wrapped == nil || wrapped.Actions.Create() && lacksOutputs {
		return nil
	}
	before, after := unwrapOutputs(wrapped.Before, nil), unwrapOutputs(wrapped.After, wrapped.AfterUnknown)
	for _, name := range sorted.Set(slices.Collect(maps.Keys(before)), slices.Collect(maps.Keys(after))) {
		if !reflect.DeepEqual(before[name], after[name]) {
			changes = append(changes, outputChange{name, before[name], after[name]})
		}
	}
	return changes
}

// unwrapOutputs takes a value of the root module's output, and the plan's note of which parts are unknown.
func unwrapOutputs(value, unknown any) map[string]*state.OutputValue {
	outputs, marks := map[string]*state.OutputValue{}, map[string]struct{ Value any }{}
	convert(value, &outputs)
	convert(unknown, &marks)
	for name, output := range outputs {
		if object.HasMark(marks[name].Value) {
			output.Unknown, _ = json.Marshal(marks[name].Value) // it came from JSON
		}
	}
	return outputs
}

// convert turns decoded JSON into a typed value. It leaves out whatever has another form.
func convert(decoded, into any) {
	text, _ := json.Marshal(decoded) // it came from JSON
	_ = json.Unmarshal(text, into)
}

// plannedOutputs returns the module's outputs as a plan leaves them, with the types that a preview's folder shows.
func plannedOutputs(shown *tfjson.Plan) map[string]state.OutputValue {
	outputs, wrapped := map[string]state.OutputValue{}, shown.OutputChanges[templates.OutputName]
	if wrapped == nil {
		return outputs
	}
	for name, output := range unwrapOutputs(wrapped.After, wrapped.AfterUnknown) {
		if values := shown.PlannedValues; values != nil && values.Outputs[templates.TypedOutput(name)] != nil && output.Unknown == nil {
			output.Type = values.Outputs[templates.TypedOutput(name)].Type
		}
		outputs[name] = *output
	}
	return outputs
}

// withOutputChanges returns a plan's text with the module's outputs in the place of Lockstep's own.
func withOutputChanges(text string, changes []outputChange) string {
	const heading = "Changes to Outputs:\n"
	resources, roots, _ := strings.Cut("\n"+text, "\n"+heading)
	roots, _, _ = strings.Cut(roots, "\n\n") // advice follows, on how to apply
	lines := slices.DeleteFunc(slices.Collect(strings.Lines(strings.TrimRight(roots, "\n")+"\n")), func(line string) bool {
		return strings.Contains(line, templates.OutputName) || line == "\n"
	})
	for _, c := range changes {
		lines = append(lines, c.String()+"\n")
	}
	if len(lines) == 0 {
		return resources
	}
	return resources + "\n" + heading + strings.Join(lines, "")
}

func (c outputChange) String() string {
	switch {
	case c.before == nil:
		return fmt.Sprintf("  + %s = %s", c.name, spellOutput(c.after))
	case c.after == nil:
		return fmt.Sprintf("  - %s = %s", c.name, spellOutput(c.before))
	case c.before.Sensitive || c.after.Sensitive:
		return fmt.Sprintf("  ~ %s = (sensitive value)", c.name)
	}
	return fmt.Sprintf("  ~ %s = %s -> %s", c.name, spellOutput(c.before), spellOutput(c.after))
}

func spellOutput(output *state.OutputValue) string {
	const longest = 2000 // a value that was cut short might show half a secret
	switch {
	case output.Sensitive:
		return "(sensitive value)"
	case output.Unknown != nil:
		return "(known after apply)"
	case len(output.Value) > longest:
		return fmt.Sprintf("(%d bytes of JSON)", len(output.Value))
	}
	return string(output.Value)
}
