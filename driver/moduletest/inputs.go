package moduletest

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/madeup"
	"github.com/lockstep-sync/lockstep/driver/internal/tfmodule"
	"github.com/lockstep-sync/lockstep/driver/moduletest/verdict"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/hcltext"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/templates"
)

// inputs are a task that gives a module all that it asks for.
type inputs struct {
	spec   workspace.Spec
	data   snapshot.Snapshot // the operator's
	takes  []string          // the variables that Lockstep fills
	madeUp []string          // the required ones that nobody does
}

func inputsOf(task config.Task, declared templates.Module, binary engine.Binary, o Options) inputs {
	module := tfmodule.Read(binary.ModuleFiles(task.LocalModule()))
	in := inputs{data: o.Inputs, spec: workspace.Spec{Providers: aliasesOf(module), Data: &snapshot.Snapshot{}}}
	variables := map[string]string{}
	maps.Copy(variables, task.Variables)
	for _, name := range slices.Sorted(maps.Keys(declared.Variables)) {
		_, isGiven := variables[name]
		switch kind := declared.Variables[name]; {
		case isGiven:
		case name == "services" || name == "catalog_services" || name == "consul_kv",
			(name == "nodes" || name == "intentions") && (kind == cty.DynamicPseudoType || kind.IsMapType() && !kind.ElementType().IsPrimitiveType()):
			in.takes = append(in.takes, name)
		case name == "service_name":
			in.takes = append(in.takes, name)
			task.Service, in.data.Services = firstService(o.Inputs.Services)
		case name == "dependencies" && len(o.Dependencies) > 0:
			outputs, isMadeUp := known(o.Dependencies)
			task.DependsOn, in.spec.Dependencies = slices.Sorted(maps.Keys(outputs)), outputs
			if isMadeUp {
				in.madeUp = append(in.madeUp, name)
			}
		case hasDefault(module, name):
		case name == "dependencies" && kind == cty.DynamicPseudoType:
			variables[name], in.madeUp = "{}", append(in.madeUp, name)
		default:
			variables[name], in.madeUp = hcltext.Value(madeup.Value(kind, name, "")), append(in.madeUp, name)
		}
	}
	task.Variables = variables
	in.spec.Task = task
	return in
}

// known makes up a text for each output that has no value on record, as a sensitive one has not.
func known(recorded workspace.Outputs) (_ workspace.Outputs, isMadeUp bool) {
	all := workspace.Outputs{}
	for task, outputs := range recorded {
		all[task] = maps.Clone(outputs)
		for name, output := range outputs {
			if output.Unknown != nil {
				text, _ := json.Marshal(madeup.Value(cty.String, name, task).AsString()) // a string always encodes
				all[task][name], isMadeUp = state.OutputValue{Value: text}, true
			}
		}
	}
	return all, isMadeUp
}

func hasDefault(module tfmodule.Module, name string) bool {
	return slices.ContainsFunc(module.Blocks("variable", "name"), func(variable *hcl.Block) bool {
		return variable.Labels[0] == name && tfmodule.Attribute(variable, "default") != nil
	})
}

// firstService returns one service and its instances, as a task of a set gets them.
func firstService(all map[string]snapshot.Instance) (name string, instances map[string]snapshot.Instance) {
	if len(all) == 0 {
		return verdict.MadeUpService, nil
	}
	name, instances = all[slices.Min(slices.Collect(maps.Keys(all)))].Name, maps.Clone(all)
	maps.DeleteFunc(instances, func(_ string, i snapshot.Instance) bool { return i.Name != name })
	return cmp.Or(name, verdict.MadeUpService), instances
}

// aliasesOf returns a provider block for each of a module's configuration_aliases.
func aliasesOf(module tfmodule.Module) (blocks []config.Provider) {
	for _, settings := range module.Blocks("terraform") {
		for _, required := range tfmodule.Blocks(settings.Body, "required_providers") {
			entries, _ := required.Body.JustAttributes()
			for _, name := range slices.Sorted(maps.Keys(entries)) {
				blocks = append(blocks, aliasesIn(name, entries[name].Expr)...)
			}
		}
	}
	return blocks
}

func aliasesIn(name string, requirement hcl.Expression) (blocks []config.Provider) {
	var source string
	var aliases []hcl.Expression
	pairs, _ := hcl.ExprMap(requirement)
	for _, pair := range pairs {
		switch key, _ := tfmodule.Constant(pair.Key); key {
		case "source":
			source, _ = tfmodule.Constant(pair.Value)
		case "configuration_aliases":
			aliases, _ = hcl.ExprList(pair.Value)
		}
	}
	block := config.Provider{Name: name, Required: config.RequiredProvider{Source: source}}
	if len(aliases) == 1 { // a task's only block for a provider becomes the module's default
		blocks = append(blocks, block)
	}
	for _, alias := range aliases {
		_, block.Alias, _ = strings.Cut(tfmodule.ProviderName(alias), ".")
		blocks = append(blocks, block)
	}
	return blocks
}
