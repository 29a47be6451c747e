package templates

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"

	"github.com/lockstep-sync/lockstep/internal/hcltext"
)

// OutputName names the root module's one output. It is a stored format: it
// holds each output of the task's module, as a state.OutputValue.
const OutputName = "lockstep_outputs"

// anyPartIs applies a test of sensitivity to a value's parts. A function's result is sensitive if any part of an
// argument is, and this one's is known even while some parts are not. Most engines can't test an unknown value.
const anyPartIs = "[for probe in [coalescelist([true], [%s])] : %s][0]"

// writeOutputs has the engine tell which outputs are sensitive: a module need not mark one that is made from a secret.
func writeOutputs(main *hclwrite.Body, in Input) {
	if len(in.Module.Outputs) == 0 {
		return
	}
	var entries strings.Builder
	for _, name := range slices.Sorted(maps.Keys(in.Module.Outputs)) {
		value, sensitive := "module."+in.Task.Name+"."+name, strconv.FormatBool(in.Module.Outputs[name])
		if in.IsSensitive != "" && !in.Module.Outputs[name] {
			sensitive = fmt.Sprintf(anyPartIs, value, fmt.Sprintf(in.IsSensitive, "probe"))
		}
		fmt.Fprintf(&entries, "    %s = { value = %s, sensitive = %s }\n", hcltext.Quote(name), value, sensitive)
	}
	output := newBlock(main, "output", OutputName)
	setValue(output, "sensitive", cty.True)
	setCode(output, "value", "{\n"+entries.String()+"  }")
}

// TypedOutput names the root module's output that TypedOutputs makes of one of the module's.
func TypedOutput(name string) string { return OutputName + "--" + name }

// TypedOutputs returns a file for a preview's root module, with an output for each of the module's.
// A plan gives no type for OutputName while any part of it is unknown, and a dependent needs those of the rest.
func TypedOutputs(task string, module Module) []byte {
	file := hclwrite.NewEmptyFile()
	for _, name := range slices.Sorted(maps.Keys(module.Outputs)) {
		output := newBlock(file.Body(), "output", TypedOutput(name))
		setValue(output, "sensitive", cty.True)
		setCode(output, "value", "module."+task+"."+name)
	}
	return file.Bytes()
}
