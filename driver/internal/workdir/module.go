package workdir

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/ext/typeexpr"
	"github.com/hashicorp/hcl/v2/gohcl"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/driver/internal/tfmodule"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/templates"
)

func (d Dir) manifest() []tfmodule.Installed {
	installed, _ := tfmodule.ReadManifest(d.Path(manifestFile)) // without it there is just less to say
	return installed
}

// ManifestFile is the path of the file by which Terraform finds the installed modules.
func (d Dir) ManifestFile() string { return d.Path(manifestFile) }

// moduleDirs returns the folder of each installed module, by its key.
func (d Dir) moduleDirs() map[string]string {
	dirs := map[string]string{}
	for _, module := range d.manifest() {
		dirs[module.Key] = module.Dir
		if !filepath.IsAbs(module.Dir) {
			dirs[module.Key] = d.Path(strings.Replace(module.Dir, DataDir+"/", ".terraform/", 1)) // as updateDotTerraform would
		}
	}
	if local := d.task.LocalModule(); local != "" {
		dirs[d.task.Name] = local
	}
	return dirs
}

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
		if isSecret(variable) {
			name := variable.Labels[0]
			sensitive.Variables[name] = d.task.WrittenVariables()[name]
		}
	}
	return sensitive
}

// HasSensitiveKeys reports whether the module marks consul_kv as sensitive.
func (d Dir) HasSensitiveKeys() bool {
	return slices.ContainsFunc(d.variableBlocks(), func(variable *hcl.Block) bool { return variable.Labels[0] == "consul_kv" && isSecret(variable) })
}

func isSecret(variable *hcl.Block) bool {
	return isSet(variable, "sensitive") || isSet(variable, "ephemeral")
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

// variableBlocks returns the variables that the task's module declares, for either engine.
func (d Dir) variableBlocks() hcl.Blocks {
	return tfmodule.Read(engine.AllModuleFiles(d.moduleDirs()[d.task.Name])).Blocks("variable", "name")
}

func isSet(block *hcl.Block, flag string) (set bool) {
	expression := tfmodule.Attribute(block, flag)
	return expression != nil && !gohcl.DecodeExpression(expression, nil, &set).HasErrors() && set
}

// Declared returns what the task's module declares. One that is downloaded says so only once it has been.
func (d Dir) Declared() templates.Module {
	own := tfmodule.Read(d.engine.ModuleFiles(d.moduleDirs()[d.task.Name]))
	module := templates.Module{Variables: map[string]cty.Type{}, Outputs: map[string]bool{}, Complete: own.Complete}
	for _, variable := range own.Blocks("variable", "name") {
		name, constraint := variable.Labels[0], tfmodule.Attribute(variable, "type")
		if constraint != nil || !module.Has(name) { // or else an override that leaves the type alone
			module.Variables[name] = typeOf(constraint)
		}
	}
	for _, output := range own.Blocks("output", "name") {
		if name := output.Labels[0]; hclsyntax.ValidIdentifier(name) && !isSet(output, "ephemeral") {
			module.Outputs[name] = module.Outputs[name] || isSet(output, "sensitive")
		}
	}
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

// Resources describes the resources of every module, by an address that has no keys.
func (d Dir) Resources() map[string]tfmodule.Resource { return d.Tree().Resources() }

// Origins says what the arguments of those resources are computed from.
func (d Dir) Origins() map[string]map[string]tfmodule.Origin { return d.Tree().Origins() }

// Tree reads the root module, and all that it calls.
func (d Dir) Tree() tfmodule.Tree {
	tree := tfmodule.Tree{Modules: map[string]tfmodule.Module{}, Registry: "registry.terraform.io"}
	if d.engine.IsOpenTofu() {
		tree.Registry = "registry.opentofu.org"
	}
	for key, dir := range d.moduleDirs() {
		tree.Modules[key] = tfmodule.Read(d.engine.ModuleFiles(dir))
	}
	return tree
}

// Provisioned returns the "type.name" of every resource that has a provisioner for its creation, in any module.
func (d Dir) Provisioned() map[string]bool {
	names := map[string]bool{}
	for address, resource := range d.Resources() {
		a := statefile.ParseAddress(address)
		if resource.Provisioned {
			names[a.Type+"."+a.Name] = true
		}
	}
	return names
}
