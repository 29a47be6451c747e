package driver

import (
	"maps"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/templates"
)

// This file has a preview's part in passing planned outputs from one task to the next.

const typedOutputsFile = "lockstep_typed_outputs.tf"

// showOutputTypes has the plans give the type of each of the module's outputs.
func (p *Preview) showOutputTypes() error {
	return files.Write(p.scratch.Path(typedOutputsFile), templates.TypedOutputs(p.task.Name, p.scratch.Declared()))
}

// withOutputs returns a plan with the module's outputs. Their sensitive values are masked from then on.
func (p *Preview) withOutputs(plan state.Plan) *state.Plan {
	plan.OutputValues = p.saved.outputs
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
			if text := strings.Join(strings.Fields(cause.Message+" "+strings.Join(cause.Evidence, " ")), " "); strings.Contains(text, "determined until apply") {
				return failure.New(failure.AwaitsDependency, "its resources depend on an output that is known only after an apply, such as %q of task %q", name, task)
			}
			return cause.With("in this preview, the output %q of task %q is unknown", name, task)
		}
	}
	return err
}
