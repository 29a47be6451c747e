package driver

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/zclconf/go-cty/cty"
	ctyjson "github.com/zclconf/go-cty/cty/json"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/object"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/redact"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/templates"
)

// This file passes a module's outputs on to the tasks that depend on it: from its state, or from a preview's plan.

// Outputs returns the outputs of a task's module, as its state has them. Their sensitive values are masked from then on.
func (d *Driver) Outputs(ctx context.Context, task config.Task, providers []config.Provider) (map[string]state.OutputValue, error) {
	owners := []config.Task{task}
	if task.RenamedFrom != "" { // in the order in which a rename moves the state
		owners = []config.Task{d.cfg.BeforeRename(task), task}
	}
	outputs := map[string]state.OutputValue{}
	for _, owner := range owners {
		current, err := d.locator.ReadState(ctx, owner, providers)
		if err != nil {
			return nil, d.redactor.Error(failure.From(err, failure.HostError).With("while reading the outputs of task %q", task.Name))
		}
		if found := outputsOf(current, d.redactor); len(found) > 0 {
			outputs = found
		}
	}
	return outputs, nil
}

// outputsOf reads the output that package templates writes. It leaves out whatever has another form.
func outputsOf(current statefile.State, redactor *redact.Redactor) map[string]state.OutputValue {
	var root map[string]struct{ Value, Type json.RawMessage }
	outputs := map[string]state.OutputValue{}
	_ = json.Unmarshal(current.Outputs, &root)
	_ = json.Unmarshal(root[templates.OutputName].Value, &outputs)
	types, _ := ctyjson.UnmarshalType(root[templates.OutputName].Type)
	for name, output := range outputs {
		output.Type = attributeType(attributeType(types, name), "value")
		outputs[name] = output
		maskSensitive(redactor, output)
	}
	return outputs
}

func maskSensitive(redactor *redact.Redactor, output state.OutputValue) {
	if output.Sensitive {
		redactor.Add(object.MarkedLeaves(object.Decode(output.Value), true)...)
	}
}

// attributeType is cty.NilType unless object has such an attribute.
func attributeType(object cty.Type, name string) cty.Type {
	if !object.IsObjectType() || !object.HasAttribute(name) {
		return cty.NilType
	}
	return object.AttributeType(name)
}

// digestOfOutputs is empty if there are none.
func digestOfOutputs(outputs map[string]state.OutputValue) string {
	if len(outputs) == 0 {
		return ""
	}
	sum := sha256.New()
	_ = json.NewEncoder(sum).Encode([]any{outputs}) // they came from JSON, and a digest can't fail
	return fmt.Sprintf("%x", sum.Sum(nil)[:8])
}

const typedOutputsFile = "lockstep_typed_outputs.tf"

// showOutputTypes has the plans give the type of each of the module's outputs.
func (p *Preview) showOutputTypes() error {
	return files.Write(p.scratch.Path(typedOutputsFile), templates.TypedOutputs(p.task.Name, p.scratch.Declared()))
}

// withOutputs returns a plan with the module's outputs. Their sensitive values are masked from then on.
func (p *Preview) withOutputs(plan state.Plan) *state.Plan {
	plan.OutputValues = p.saved.ModuleOutputs
	for _, output := range plan.OutputValues {
		maskSensitive(p.driver.redactor, output)
	}
	return &plan
}

// explainUnknown is for a plan that has failed. A run would have had the outputs that were unknown to it.
func explainUnknown(err error, dependencies workspace.Outputs) error {
	cause := failure.From(err, failure.HostError)
	for _, task := range slices.Sorted(maps.Keys(dependencies)) {
		for _, name := range slices.Sorted(maps.Keys(dependencies[task])) {
			if dependencies[task][name].Unknown == nil {
				continue
			}
			// Both engines say so of a count, a for_each and an import's ID.
			if recovery.Mentions(cause, "determined until apply") {
				return failure.New(failure.AwaitsDependency, "its resources depend on an output that is known only after an apply, such as %q of task %q", name, task)
			}
			return cause.With("in this preview, the output %q of task %q is unknown", name, task)
		}
	}
	return err
}
