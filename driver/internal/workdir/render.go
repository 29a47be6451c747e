package workdir

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	tfjson "github.com/hashicorp/terraform-json"

	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/hcltext"
	"github.com/lockstep-sync/lockstep/templates"
)

// This file writes the root module.

// render writes the root module. It leaves a note if the module has yet to get its dependencies' outputs, so that no person's command runs without.
func (d Dir) render(in workspace.Spec, schemas map[string]*tfjson.SchemaBlock) error {
	module, note := d.Declared(), files.Remove
	if !d.TakesOutputs(module) {
		in.Dependencies = nil
	} else if in.Dependencies == nil {
		note = func(path string) error { return files.Write(path, nil) }
	}
	if err := note(d.Path(incompleteFile)); err != nil {
		return err
	}
	rendered, err := templates.Render(templates.Input{
		Task:      in.Task,
		Source:    in.Task.ModuleSource(),
		Backend:   d.backend,
		Providers: in.Providers,
		Schemas:   schemas,
		Sensitive: d.engine.AtLeast("0.14.0"),
		Snapshot:  *in.Data,

		Module: module, Dependencies: in.Dependencies, IsSensitive: d.sensitivityTest(),
	})
	if err != nil {
		return err
	}
	for _, name := range templates.FileNames() {
		if content, wanted := rendered[name]; wanted {
			err = errors.Join(err, files.Write(d.Path(name), content))
		} else {
			err = errors.Join(err, files.Remove(d.Path(name)))
		}
	}
	return errors.Join(err, files.Remove(d.Path(importsFile)), files.WriteCache(d.Path(taskFile), in.Task.APIForm()))
}

// sensitivityTest is for templates.Input. Before issensitive, nonsensitive failed for a value that was not.
func (d Dir) sensitivityTest() string {
	switch {
	case d.engine.AtLeast("1.8.0"), d.engine.IsOpenTofu() && d.engine.AtLeast("1.7.0"):
		return "issensitive(%s)"
	case d.engine.AtLeast("0.15.0"):
		return "can(nonsensitive(%s))"
	}
	return ""
}

// TakesOutputs reports whether the task's module is to get those of its dependencies.
func (d Dir) TakesOutputs(module templates.Module) bool {
	_, isOwn := d.task.Variables["dependencies"]
	return module.Has("dependencies") && len(d.task.DependsOn) > 0 && !isOwn
}

// NoteRun records the run that the folder is rendered for.
func (d Dir) NoteRun(id string) error { return files.Write(d.Path(lastRunFile), []byte(id)) }

// HadRun reports whether a run was the latest in this folder. That is taken to be so if it has no ID.
func (d Dir) HadRun(id string) bool { return id == "" || files.Holds(d.Path(lastRunFile), []byte(id)) }

// Rendered reports whether the folder has a root module.
func (d Dir) Rendered() bool { return files.Exists(d.Path(taskFile)) }

// Render writes the root module of a prepared folder again, for other data. It never
// runs init, even if the module has changed. The providers must have no arguments.
func (d Dir) Render(in workspace.Spec) error { return d.render(in, nil) }

// RefreshProviders gives an initialised folder the providers' arguments as they are now,
// since the lease of its last run may have ended. It keeps that run's data. If done is
// false, the providers' blocks have changed too, and the folder must be prepared.
func (d Dir) RefreshProviders(in workspace.Spec) (done bool, err error) {
	record := files.ReadCache[initRecord](d.Path(initRecordFile))
	name, content, fits := templates.RefreshProviders(templates.Input{Providers: in.Providers, Schemas: record.Schemas},
		func(name string) ([]byte, error) { return os.ReadFile(d.Path(name)) })
	if !fits {
		return false, nil
	}
	return true, files.Write(d.Path(name), content)
}

// WriteImports adds an import block to the root module for each address, with its ID.
func (d Dir) WriteImports(ids map[string]string) error {
	var blocks strings.Builder
	for _, address := range slices.Sorted(maps.Keys(ids)) {
		// An address has Consul's text in its keys. As a plain traversal, it can't be code.
		if _, diagnostics := hclsyntax.ParseTraversalAbs([]byte(address), "the address", hcl.InitialPos); diagnostics.HasErrors() {
			return diagnostics
		}
		fmt.Fprintf(&blocks, "import {\n  to = %s\n  id = %s\n}\n", address, hcltext.Quote(ids[address]))
	}
	return files.Write(d.Path(importsFile), []byte(blocks.String()))
}

// RemoveImports undoes WriteImports. So does each Prepare, in case this was not reached.
func (d Dir) RemoveImports() { _ = os.Remove(d.Path(importsFile)) }
