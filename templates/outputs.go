package templates

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"
	ctyjson "github.com/zclconf/go-cty/cty/json"

	"github.com/lockstep-sync/lockstep/internal/hcltext"
)

// Module is what a task's module declares, as far as that decides what it is given.
type Module struct {
	Variables []string
	Weights   bool            // are in the type of its services
	Outputs   map[string]bool // whether each is marked as sensitive
}

// Has reports whether the module declares a variable.
func (m Module) Has(variable string) bool { return slices.Contains(m.Variables, variable) }

// OutputName is that of the root module's one output. It is a stored format: it
// holds each output of the task's module, as a state.OutputValue.
const OutputName = "lockstep_outputs"

// writeOutputs asks the engine which are sensitive: a module need not mark one that is made from a secret.
func writeOutputs(main *hclwrite.Body, in Input) {
	if len(in.Module.Outputs) == 0 {
		return
	}
	var entries strings.Builder
	for _, name := range slices.Sorted(maps.Keys(in.Module.Outputs)) {
		value, sensitive := "module."+in.Task.Name+"."+name, strconv.FormatBool(in.Module.Outputs[name])
		if in.IsSensitive != "" && !in.Module.Outputs[name] {
			sensitive = fmt.Sprintf(in.IsSensitive, "jsonencode("+value+")")
		}
		fmt.Fprintf(&entries, "    %s = { value = %s, sensitive = %s }\n", hcltext.Quote(name), value, sensitive)
	}
	output := newBlock(main, "output", OutputName)
	setValue(output, "sensitive", cty.True)
	setCode(output, "value", "{\n"+entries.String()+"  }")
}

// writeDependencies passes the sensitive outputs in a variable of their own, so that the rest can be used in a for_each.
func writeDependencies(files map[string]*hclwrite.Body, module *hclwrite.Body, in Input) error {
	if in.Dependencies == nil {
		return nil
	}
	const plain, secret = "dependencies--plain", "dependencies--secret" //nolint:gosec // the names of variables
	values := map[string][]cty.Value{}
	var argument strings.Builder
	for _, task := range slices.Sorted(maps.Keys(in.Dependencies)) {
		fmt.Fprintf(&argument, "    %s = {\n", hcltext.Quote(task))
		for _, name := range slices.Sorted(maps.Keys(in.Dependencies[task])) {
			output, variable := in.Dependencies[task][name], plain
			var value ctyjson.SimpleJSONValue
			if err := value.UnmarshalJSON(output.Value); err != nil {
				return fmt.Errorf("the output %q of task %q: %w", name, task, err)
			}
			if output.Sensitive {
				variable = secret
			}
			fmt.Fprintf(&argument, "      %s = var.%s[%d]\n", hcltext.Quote(name), variable, len(values[variable]))
			values[variable] = append(values[variable], value.Value)
		}
		argument.WriteString("    }\n")
	}
	writeSecret(files, plain, cty.TupleVal(values[plain]), false)
	writeSecret(files, secret, cty.TupleVal(values[secret]), in.Sensitive)
	setCode(module, "dependencies", "{\n"+argument.String()+"  }")
	return nil
}
