package workdir

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"

	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/internal/hcltext"
)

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
