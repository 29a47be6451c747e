package workdir

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/ext/typeexpr"
	"github.com/hashicorp/hcl/v2/gohcl"
	"github.com/hashicorp/hcl/v2/hclparse"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/templates"
)

// installedModule is an entry of the manifest that init writes.
type installedModule struct {
	Key, Source, Dir string
	Version          string `json:",omitempty"`
}

type manifest struct{ Modules []installedModule }

func (d Dir) manifest() []installedModule { return readManifest(d.Path(manifestFile)) }

func readManifest(path string) []installedModule {
	var listed manifest
	if content, err := os.ReadFile(path); err == nil {
		_ = json.Unmarshal(content, &listed) // without it there is just less to say
	}
	return listed.Modules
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

// blocks returns the top-level blocks of some kinds in a module's files, and
// whether there are files and all of them could be read.
func blocks(paths []string, kinds ...hcl.BlockHeaderSchema) (found hcl.Blocks, complete bool) {
	parser, complete := hclparse.NewParser(), len(paths) > 0
	for _, path := range paths {
		parse := parser.ParseHCLFile
		if strings.HasSuffix(path, ".json") {
			parse = parser.ParseJSONFile
		}
		file, diags := parse(path)
		if diags.HasErrors() {
			complete = false
			continue
		}
		content, _, _ := file.Body.PartialContent(&hcl.BodySchema{Blocks: kinds})
		found = append(found, content.Blocks...)
	}
	return found, complete
}

// ownFiles lists those of the task's module that the engine reads.
func (d Dir) ownFiles() []string { return d.engine.ModuleFiles(d.moduleDirs()[d.task.Name]) }

// ExplainModule replaces Terraform's complaint about a file that Lockstep wrote
// with one about the module, where that lacks a variable.
func (d Dir) ExplainModule(err error, in workspace.Spec) error {
	if failure.CodeOf(err) != failure.ModuleInvalid {
		return err
	}
	module := d.Declared()
	passed := append([]string{"services"}, module.Passed(in.Task)...)
	if in.Data != nil && in.Data.Catalog != nil {
		passed = append(passed, "catalog_services")
	}
	if in.Data != nil && in.Data.KV != nil {
		passed = append(passed, "consul_kv")
	}
	missing := slices.DeleteFunc(passed, module.Has)
	if !module.Complete || len(missing) == 0 {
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
	for _, variable := range d.variableBlocks() {
		name := variable.Labels[0]
		if isSet(variable, "sensitive") || isSet(variable, "ephemeral") {
			sensitive.Variables[name] = d.task.WrittenVariables()[name]
		}
	}
	return sensitive
}

// Undeclared names the variables of which this host can't tell whether they are sensitive: the
// module has not been downloaded here, or they come from a file that other modules share.
func (d Dir) Undeclared() []string {
	names := slices.Clone(d.task.OptionalVariables)
	if d.task.LocalModule() == "" {
		names = slices.Sorted(maps.Keys(d.task.Variables))
	}
	if len(names) == 0 {
		return nil
	}
	declared := d.variableBlocks()
	return slices.DeleteFunc(names, func(name string) bool {
		return slices.ContainsFunc(declared, func(variable *hcl.Block) bool { return variable.Labels[0] == name })
	})
}

// variableBlocks returns those of the task's module, for either engine.
func (d Dir) variableBlocks() hcl.Blocks {
	declared, _ := blocks(engine.AllModuleFiles(d.moduleDirs()[d.task.Name]), hcl.BlockHeaderSchema{Type: "variable", LabelNames: []string{"name"}})
	return declared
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
	module := templates.Module{Variables: map[string]cty.Type{}, Outputs: map[string]bool{}}
	found, complete := blocks(d.ownFiles(), hcl.BlockHeaderSchema{Type: "variable", LabelNames: []string{"name"}}, hcl.BlockHeaderSchema{Type: "output", LabelNames: []string{"name"}})
	for _, block := range found {
		switch name := block.Labels[0]; {
		case block.Type == "variable" && (!module.Has(name) || attribute(block, "type") != nil): // or else an override that leaves the type alone
			module.Variables[name] = typeOf(attribute(block, "type"))
		case block.Type == "output" && hclsyntax.ValidIdentifier(name) && !isSet(block, "ephemeral"):
			module.Outputs[name] = module.Outputs[name] || isSet(block, "sensitive")
		}
	}
	module.Complete = complete
	return module
}

// typeOf takes a constraint that is missing or can't be read for "any".
func typeOf(constraint hcl.Expression) cty.Type {
	if constraint == nil {
		return cty.DynamicPseudoType
	}
	kind, _, problems := typeexpr.TypeConstraintWithDefaults(constraint)
	if problems.HasErrors() {
		return cty.DynamicPseudoType
	}
	return kind
}

// Provisioned returns the "type.name" of every resource that has a provisioner
// for its creation, in any module.
func (d Dir) Provisioned() map[string]bool {
	names := map[string]bool{}
	for _, dir := range d.moduleDirs() {
		resources, _ := blocks(d.engine.ModuleFiles(dir), hcl.BlockHeaderSchema{Type: "resource", LabelNames: []string{"type", "name"}})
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
