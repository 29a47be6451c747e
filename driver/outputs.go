package driver

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"

	"github.com/zclconf/go-cty/cty"
	ctyjson "github.com/zclconf/go-cty/cty/json"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/redact"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/templates"
)

// Outputs returns those of a task's module, as its state has them. Their sensitive values are masked from then on.
func (d *Driver) Outputs(ctx context.Context, task config.Task, providers []config.Provider) (map[string]state.OutputValue, error) {
	owners := []config.Task{task}
	if task.RenamedFrom != "" { // in the order in which a rename moves the state
		owners = []config.Task{d.cfg.BeforeRename(task), task}
	}
	outputs := map[string]state.OutputValue{}
	for _, owner := range owners {
		current, err := d.readState(ctx, owner, providers)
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
		redactor.Add(sensitiveLeaves(decodeExactly(output.Value), true)...)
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
	write(sum, outputs)
	return fmt.Sprintf("%x", sum.Sum(nil)[:8])
}
