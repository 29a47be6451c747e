// Package templates renders a task's root module. It is a pure function from a
// task and a snapshot to files, which are laid out as Consul-Terraform-Sync
// lays them out: existing states depend on that.
package templates

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"
	tfjson "github.com/hashicorp/terraform-json"
	"github.com/zclconf/go-cty/cty"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/hcltext"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

const (
	mainFile            = "main.tf"
	variablesFile       = "variables.tf"
	dataFile            = "terraform.tfvars"
	partsFile           = "services.auto.tfvars.json"
	providerValuesFile  = "providers.auto.tfvars"
	moduleVariablesFile = "variables.module.tf"
	moduleValuesFile    = "variables.auto.tfvars"

	header = "# Lockstep writes this file before each run. Changes to it are lost.\n\n"
)

// FileNames lists every file that Render may return. One that it does not
// return is left from an earlier run, and must go.
func FileNames() []string {
	return []string{mainFile, variablesFile, dataFile, partsFile, providerValuesFile, moduleVariablesFile, moduleValuesFile}
}

// ValueFileNames lists the files that have the values which the module is given.
func ValueFileNames() []string { return []string{dataFile, partsFile, moduleValuesFile} }

// Input is all that a root module is made from.
type Input struct {
	Task      config.Task
	Source    string // of the module, as Terraform should see it
	Backend   config.Backend
	Providers []config.Provider // with their templates resolved
	// Schemas has the providers' own, by name. Without one, a provider's
	// arguments keep the shape in which they were written.
	Schemas   map[string]*tfjson.SchemaBlock
	Sensitive bool // the engine knows sensitive variables
	Snapshot  snapshot.Snapshot

	Module       Module
	Dependencies map[string]map[string]state.OutputValue // each one's outputs, by its name
	// IsSensitive is an expression that tells whether %s is; empty where the engine has none.
	IsSensitive string
}

// Render returns the root module's files, by name.
func Render(in Input) (map[string][]byte, error) {
	files := map[string]*hclwrite.Body{}
	written := map[string]*hclwrite.File{}
	for _, name := range []string{mainFile, variablesFile, dataFile, providerValuesFile, moduleVariablesFile, moduleValuesFile} {
		written[name] = hclwrite.NewEmptyFile()
		files[name] = written[name].Body()
	}
	variables := in.Module.Passed(in.Task)
	if len(variables) == 0 {
		delete(written, moduleVariablesFile)
		delete(written, moduleValuesFile)
	}

	writeSettings(files[mainFile], in)
	passed := writeProviders(files, in)
	version := in.Task.Version
	if in.Task.LocalModule() != "" {
		version = ""
	}
	module := writeCall(files[mainFile], in.Task.Name, in.Source, version)
	if passed != "" {
		setCode(module, "providers", passed)
	}
	if in.Task.Service != "" && in.Module.Has("service_name") {
		setValue(module, "service_name", cty.StringVal(in.Task.Service))
	}
	writeOutputs(files[mainFile], in)
	if err := writeDependencies(files, module, in); err != nil {
		return nil, err
	}
	parts, err := writeData(files, module, in.Snapshot, in.Module)
	if err != nil {
		return nil, err
	}
	if err := writeVariables(files, module, in, variables); err != nil {
		return nil, err
	}

	rendered := map[string][]byte{}
	for name, file := range written {
		rendered[name] = append([]byte(header), file.Bytes()...)
	}
	if parts != nil {
		rendered[partsFile] = parts
	}
	return rendered, nil
}

// writeVariables passes some of the task's own variables. It comes last, so that it sees which names are taken.
func writeVariables(files map[string]*hclwrite.Body, module *hclwrite.Body, in Input, variables []string) error {
	for _, name := range variables {
		isTaken := module.GetAttribute(name) != nil || slices.ContainsFunc(in.Providers, func(p config.Provider) bool { return p.Name == name })
		switch {
		case isTaken && in.Module.Has(name):
			return failure.New(failure.ModuleInvalid, "the task has a variable %q, and Lockstep needs that name for a provider, or gives it to the module itself", name).
				Advise("Take it out of the task's variables and variable_files.")
		case isTaken: // the module has yet to be downloaded
			continue
		}
		value, err := in.Task.Variable(name, in.Module.Variables[name])
		if err != nil {
			return fmt.Errorf("variable %q: %w", name, err)
		}
		setCode(newBlock(files[moduleVariablesFile], "variable", name), "type", "any")
		setValue(files[moduleValuesFile], name, value)
		setCode(module, name, "var."+name)
	}
	return nil
}

func writeCall(main *hclwrite.Body, name, source, version string) *hclwrite.Body {
	module := newBlock(main, "module", name)
	setValue(module, "source", cty.StringVal(source))
	if version != "" {
		setValue(module, "version", cty.StringVal(version))
	}
	return module
}

// ModuleCall returns a root module that is good only for downloading another. version may be empty.
func ModuleCall(name, source, version string) []byte {
	file := hclwrite.NewEmptyFile()
	writeCall(file.Body(), name, source, version)
	return file.Bytes()
}

// ProviderRequirements returns a root module that is good only for downloading
// one version of each of some providers, which are given by their addresses.
func ProviderRequirements(versions map[string]string) []byte {
	file := hclwrite.NewEmptyFile()
	required := newBlock(newBlock(file.Body(), "terraform"), "required_providers")
	for i, address := range slices.Sorted(maps.Keys(versions)) {
		setCode(required, fmt.Sprint("provider", i), "{ source = "+hcltext.Quote(address)+", version = "+hcltext.Quote(versions[address])+" }")
	}
	return file.Bytes()
}

func writeSettings(main *hclwrite.Body, in Input) {
	settings := newBlock(main, "terraform")
	setValue(settings, "required_version", cty.StringVal(">= 0.13.0"))

	var required *hclwrite.Body
	for _, p := range in.Providers {
		if p.Required == (config.RequiredProvider{}) {
			continue
		}
		if required == nil {
			required = newBlock(settings, "required_providers")
		}
		entry := "source = " + hcltext.Quote(cmp.Or(p.Required.Source, "hashicorp/"+p.Name))
		if p.Required.Version != "" {
			entry += ", version = " + hcltext.Quote(p.Required.Version)
		}
		setCode(required, p.Name, "{ "+entry+" }")
	}
	writeBackend(settings, in.Backend)
}

// Backend returns a root module that has nothing but a backend.
func Backend(b config.Backend) []byte {
	file := hclwrite.NewEmptyFile()
	writeBackend(newBlock(file.Body(), "terraform"), b)
	return file.Bytes()
}

func writeBackend(settings *hclwrite.Body, b config.Backend) {
	backend := newBlock(settings, "backend", b.Type)
	for _, name := range slices.Sorted(maps.Keys(b.Args)) {
		value := b.Args[name]
		if items := list(value); len(items) > 0 && isObject(items[0]) {
			value = single(value) // JSON may have a list for a block, and no backend takes a list of objects
		}
		if slices.Contains(b.Kind().Blocks, name) && isObject(value) {
			nested := newBlock(backend, name)
			for key, argument := range value.Elements() {
				if hclsyntax.ValidIdentifier(key.AsString()) {
					setValue(nested, key.AsString(), argument)
				}
			}
			continue
		}
		setValue(backend, name, value)
	}
}

func newBlock(parent *hclwrite.Body, kind string, labels ...string) *hclwrite.Body {
	if len(parent.Blocks())+len(parent.Attributes()) > 0 {
		parent.AppendNewline()
	}
	return parent.AppendNewBlock(kind, labels).Body()
}

func setValue(body *hclwrite.Body, name string, value cty.Value) {
	setCode(body, name, hcltext.Value(value))
}

func setCode(body *hclwrite.Body, name, code string) {
	body.SetAttributeRaw(name, hclwrite.Tokens{{Type: hclsyntax.TokenIdent, Bytes: []byte(code)}})
}
