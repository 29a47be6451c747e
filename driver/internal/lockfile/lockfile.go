// Package lockfile reads and writes .terraform.lock.hcl, in which init records
// the version and the checksums of each provider that it has selected.
package lockfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/gohcl"
	"github.com/hashicorp/hcl/v2/hclsyntax"

	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/internal/hcltext"
)

// Name is the file's name in a root module.
const Name = ".terraform.lock.hcl"

// File has each provider's selection, by its address.
type File map[string]Selection

// Selection is one version of a provider. With no Hashes, init takes any package of it.
type Selection struct {
	Address     string   `hcl:"address,label"`
	Version     string   `hcl:"version"`
	Constraints string   `hcl:"constraints,optional"`
	Hashes      []string `hcl:"hashes,optional"`
	Rest        hcl.Body `hcl:",remain"`
}

// Read returns an empty File where there is none.
func Read(path string) (File, error) {
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	parsed, diagnostics := hclsyntax.ParseConfig(text, path, hcl.InitialPos)
	if diagnostics.HasErrors() {
		return nil, diagnostics
	}
	var body struct {
		Providers []Selection `hcl:"provider,block"`
		Rest      hcl.Body    `hcl:",remain"`
	}
	if diagnostics := gohcl.DecodeBody(parsed.Body, nil, &body); diagnostics.HasErrors() {
		return nil, diagnostics
	}
	file := File{}
	for _, selection := range body.Providers {
		file[selection.Address] = selection
	}
	return file, nil
}

// SelectionsName names the file which Terraform 0.13 has in the lock file's place, among its plugins.
const SelectionsName = "selections.json"

// ReadSelections reads that file, in a folder of plugins. It returns an empty File where there is none.
func ReadSelections(plugins string) (File, error) {
	text, err := os.ReadFile(filepath.Join(plugins, SelectionsName))
	if errors.Is(err, fs.ErrNotExist) {
		return File{}, nil
	} else if err != nil {
		return nil, err
	}
	var listed map[string]struct{ Hash, Version string }
	if err := json.Unmarshal(text, &listed); err != nil {
		return nil, err
	}
	file := File{}
	for address, selected := range listed {
		file[address] = Selection{Address: address, Version: selected.Version, Hashes: strings.Fields(selected.Hash)}
	}
	return file, nil
}

// Versions returns each provider's version, by its address.
func (f File) Versions() map[string]string {
	versions := map[string]string{}
	for address, selection := range f {
		versions[address] = selection.Version
	}
	return versions
}

// Write replaces the file at path.
func (f File) Write(path string) error {
	var text strings.Builder
	for _, address := range slices.Sorted(maps.Keys(f)) {
		s := f[address]
		fmt.Fprintf(&text, "provider %s {\n  version = %s\n", hcltext.Quote(address), hcltext.Quote(s.Version))
		if s.Constraints != "" {
			fmt.Fprintf(&text, "  constraints = %s\n", hcltext.Quote(s.Constraints))
		}
		if len(s.Hashes) > 0 { // Terraform refuses an empty list
			text.WriteString("  hashes = [\n")
			for _, hash := range s.Hashes {
				fmt.Fprintf(&text, "    %s,\n", hcltext.Quote(hash))
			}
			text.WriteString("  ]\n")
		}
		text.WriteString("}\n")
	}
	return files.Write(path, []byte(text.String()))
}
