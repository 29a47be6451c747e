// Package tfmodule reads Terraform modules: which ones init has installed, and the blocks in their files.
package tfmodule

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	hcljson "github.com/hashicorp/hcl/v2/json"
	"github.com/zclconf/go-cty/cty"
)

// ManifestName names the file by which Terraform finds the modules, in its folder of them.
const ManifestName = "modules.json"

// Manifest is the content of that file.
type Manifest struct{ Modules []Installed }

// Installed is one module call. The root module's Key is empty.
type Installed struct {
	Key, Source, Dir string
	Version          string `json:",omitempty"`
}

// ReadManifest returns no modules where there is no file.
func ReadManifest(path string) ([]Installed, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var manifest Manifest
	if err := json.Unmarshal(text, &manifest); err != nil {
		return nil, fmt.Errorf("reading %s: %w", path, err)
	}
	return manifest.Modules, nil
}

// Parse parses one of a module's files, in the syntax that its name says.
func Parse(path string, text []byte) (hcl.Body, error) {
	var file *hcl.File
	var diagnostics hcl.Diagnostics
	if strings.HasSuffix(path, ".json") {
		file, diagnostics = hcljson.Parse(text, path)
	} else {
		file, diagnostics = hclsyntax.ParseConfig(text, path, hcl.InitialPos)
	}
	if diagnostics.HasErrors() {
		return nil, diagnostics
	}
	return file.Body, nil
}

// Module is the parsed files of one module.
type Module struct {
	files    []hcl.Body
	Complete bool // there are files, and all of them could be read
}

// Read leaves out the files that can't be read: Terraform will say what is wrong with them.
func Read(paths []string) Module {
	var m Module
	for _, path := range paths {
		text, readErr := os.ReadFile(path)
		body, err := Parse(path, text)
		if readErr == nil && err == nil {
			m.files = append(m.files, body)
		}
	}
	m.Complete = len(paths) > 0 && len(m.files) == len(paths)
	return m
}

// Blocks returns the module's top-level blocks of one kind, in the order of its files.
func (m Module) Blocks(kind string, labels ...string) (found hcl.Blocks) {
	for _, file := range m.files {
		found = append(found, Blocks(file, kind, labels...)...)
	}
	return found
}

// Blocks returns a body's blocks of one kind. Terraform refuses malformed ones.
func Blocks(body hcl.Body, kind string, labels ...string) hcl.Blocks {
	content, _, _ := body.PartialContent(&hcl.BodySchema{Blocks: []hcl.BlockHeaderSchema{{Type: kind, LabelNames: labels}}})
	return content.Blocks
}

// Attribute returns the expression that a block has for a name, or nil.
func Attribute(block *hcl.Block, name string) hcl.Expression {
	content, _, _ := block.Body.PartialContent(&hcl.BodySchema{Attributes: []hcl.AttributeSchema{{Name: name}}})
	if found := content.Attributes[name]; found != nil {
		return found.Expr
	}
	return nil
}

// Tree is a root module and all below it.
type Tree struct {
	Modules  map[string]Module // by their keys in the manifest
	Registry string            // the host of a provider whose source names none
}

// prefixOf is what the addresses in a module begin with.
func prefixOf(key string) string {
	if key == "" {
		return ""
	}
	return "module." + strings.ReplaceAll(key, ".", ".module.") + "."
}

// addressLeads has what the address of each kind of block has before its type.
var addressLeads = map[string]string{"resource": "", "data": "data.", "ephemeral": "ephemeral."}

// Blocks returns the blocks of some kinds (resource, data or ephemeral) in all modules, by an
// address that has no keys. An override comes after what it overrides.
func (t Tree) Blocks(kinds ...string) map[string]hcl.Blocks {
	blocks := map[string]hcl.Blocks{}
	for key, module := range t.Modules {
		for _, kind := range kinds {
			for _, block := range module.Blocks(kind, "type", "name") {
				address := prefixOf(key) + addressLeads[kind] + strings.Join(block.Labels, ".")
				blocks[address] = append(blocks[address], block)
			}
		}
	}
	return blocks
}

// Constant returns the string that an expression is, which may be nil.
func Constant(expression hcl.Expression) (string, bool) {
	if expression == nil {
		return "", false
	}
	value, diagnostics := expression.Value(nil)
	if diagnostics.HasErrors() || !value.IsKnown() || value.IsNull() || value.Type() != cty.String {
		return "", false
	}
	return value.AsString(), true
}
