package workdir

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2/ext/typeexpr"
	"github.com/hashicorp/hcl/v2/hclsyntax"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/gohcl"
	"github.com/hashicorp/hcl/v2/hclparse"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/templates"
)

func isModuleFile(name string) bool {
	name = strings.TrimSuffix(filepath.Base(name), ".json")
	return (strings.HasSuffix(name, ".tf") || strings.HasSuffix(name, ".tofu")) && !strings.HasPrefix(name, ".")
}

// installedModule is an entry of the manifest that init writes.
type installedModule struct{ Key, Dir, Source, Version string }

func (d Dir) manifest() []installedModule {
	var manifest struct{ Modules []installedModule }
	if content, err := os.ReadFile(d.Path(modulesDir, "modules.json")); err == nil {
		_ = json.Unmarshal(content, &manifest) // without it there is just less to say
	}
	return manifest.Modules
}

// moduleDirs returns the folder of each installed module, by its key.
func (d Dir) moduleDirs() map[string]string {
	dirs := map[string]string{}
	for _, module := range d.manifest() {
		dirs[module.Key] = module.Dir
		if !filepath.IsAbs(module.Dir) {
			dirs[module.Key] = d.Path(strings.Replace(module.Dir, DataDir+"/", ".terraform/", 1)) // as publish would
		}
	}
	if local := d.task.LocalModule(); local != "" {
		dirs[d.task.Name] = local
	}
	return dirs
}

// blocks returns a module's top-level blocks of some kinds, and whether it has
// files and all of them could be read.
func blocks(dir string, kinds ...hcl.BlockHeaderSchema) (found hcl.Blocks, complete bool) {
	entries, _ := os.ReadDir(dir)
	parser := hclparse.NewParser()
	for _, entry := range entries {
		if !isModuleFile(entry.Name()) {
			continue
		}
		parse := parser.ParseHCLFile
		if strings.HasSuffix(entry.Name(), ".json") {
			parse = parser.ParseJSONFile
		}
		file, diags := parse(filepath.Join(dir, entry.Name()))
		if diags.HasErrors() {
			return found, false
		}
		content, _, _ := file.Body.PartialContent(&hcl.BodySchema{Blocks: kinds})
		found, complete = append(found, content.Blocks...), true
	}
	return found, complete
}

// ExplainModule replaces Terraform's complaint about a file that Lockstep wrote
// with one about the module, where that lacks a variable.
func (d Dir) ExplainModule(err error, in Input) error {
	if failure.CodeOf(err) != failure.ModuleInvalid {
		return err
	}
	declared, complete := blocks(d.moduleDirs()[d.task.Name], hcl.BlockHeaderSchema{Type: "variable", LabelNames: []string{"name"}})
	passed := append([]string{"services"}, slices.Sorted(maps.Keys(in.Task.Variables))...)
	if in.Snapshot.Catalog != nil {
		passed = append(passed, "catalog_services")
	}
	if in.Snapshot.KV != nil {
		passed = append(passed, "consul_kv")
	}
	missing := slices.DeleteFunc(passed, func(name string) bool {
		return slices.ContainsFunc(declared, func(b *hcl.Block) bool { return b.Labels[0] == name })
	})
	if !complete || len(missing) == 0 {
		return err
	}
	var declarations strings.Builder
	for _, name := range missing {
		declarations.WriteString("\n" + templates.VariableBlock(name))
	}
	return failure.New(failure.ModuleInvalid, `the module %s does not declare the variable "%s", which the task passes to it`, d.task.Module, strings.Join(missing, `", "`)).
		Advise("Add this to the module:\n%s", declarations.String())
}

// Sensitive returns the task with only those variables that its module marks as sensitive.
func (d Dir) Sensitive() config.Task {
	sensitive := config.Task{Variables: map[string]string{}}
	if len(d.task.Variables) == 0 {
		return sensitive
	}
	declared, _ := blocks(d.moduleDirs()[d.task.Name], hcl.BlockHeaderSchema{Type: "variable", LabelNames: []string{"name"}})
	for _, variable := range declared {
		name := variable.Labels[0]
		if isSet(variable, "sensitive") || isSet(variable, "ephemeral") {
			sensitive.Variables[name] = d.task.Variables[name]
		}
	}
	return sensitive
}

// attribute returns the expression of one of a block's, or nil.
func attribute(block *hcl.Block, name string) hcl.Expression {
	content, _, _ := block.Body.PartialContent(&hcl.BodySchema{Attributes: []hcl.AttributeSchema{{Name: name}}})
	if found := content.Attributes[name]; found != nil {
		return found.Expr
	}
	return nil
}

func isSet(block *hcl.Block, flag string) (set bool) {
	expression := attribute(block, flag)
	return expression != nil && !gohcl.DecodeExpression(expression, nil, &set).HasErrors() && set
}

// Declared returns what the task's module declares. One that is downloaded says so only once it has been.
func (d Dir) Declared() templates.Module {
	dir, module := d.moduleDirs()[d.task.Name], templates.Module{Outputs: map[string]bool{}}
	found, _ := blocks(dir, hcl.BlockHeaderSchema{Type: "variable", LabelNames: []string{"name"}}, hcl.BlockHeaderSchema{Type: "output", LabelNames: []string{"name"}})
	for _, block := range found {
		switch name := block.Labels[0]; {
		case block.Type == "variable":
			module.Variables = append(module.Variables, name)
			module.Weights = module.Weights || name == "services" && hasWeights(attribute(block, "type"))
		case hclsyntax.ValidIdentifier(name) && !isSet(block, "ephemeral"):
			module.Outputs[name] = module.Outputs[name] || isSet(block, "sensitive")
		}
	}
	return module
}

func hasWeights(constraint hcl.Expression) bool {
	if constraint == nil {
		return false
	}
	kind, _, problems := typeexpr.TypeConstraintWithDefaults(constraint)
	return !problems.HasErrors() && kind.IsMapType() && kind.ElementType().IsObjectType() && kind.ElementType().HasAttribute("weights")
}

// Provisioned returns the "type.name" of every resource that has a provisioner
// for its creation, in any module.
func (d Dir) Provisioned() map[string]bool {
	names := map[string]bool{}
	for _, dir := range d.moduleDirs() {
		resources, _ := blocks(dir, hcl.BlockHeaderSchema{Type: "resource", LabelNames: []string{"type", "name"}})
		for _, resource := range resources {
			content, _, _ := resource.Body.PartialContent(&hcl.BodySchema{Blocks: []hcl.BlockHeaderSchema{{Type: "provisioner", LabelNames: []string{"type"}}}})
			if slices.ContainsFunc(content.Blocks, runsOnCreate) {
				names[strings.Join(resource.Labels, ".")] = true
			}
		}
	}
	return names
}

func runsOnCreate(provisioner *hcl.Block) bool {
	when := attribute(provisioner, "when")
	return when == nil || hcl.ExprAsKeyword(when) != "destroy"
}
