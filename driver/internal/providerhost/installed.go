package providerhost

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/gohcl"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

const platform = runtime.GOOS + "_" + runtime.GOARCH

// providerPackage is a provider that init has selected.
type providerPackage struct {
	address string // host/namespace/type
	version string
	hashes  []string
	dir     string // where init puts it; often a link into a cache
}

// installedPackages lists a folder's providers. A folder that needs none has no
// record of them.
func installedPackages(folder Folder) ([]providerPackage, error) {
	record, root, parse := folder.resolve(".terraform.lock.hcl"), folder.dataPath("providers"), parseLockFile
	if folder.hasSelections() {
		record, root, parse = folder.dataPath("plugins", selectionsFile), folder.dataPath("plugins"), parseSelections
	}
	text, err := os.ReadFile(record)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	packages, err := parse(text)
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", record, err)
	}
	for i, pkg := range packages {
		// A damaged package is removed, so its path must not lead elsewhere.
		if path := pkg.address + "/" + pkg.version; !fs.ValidPath(path) {
			return nil, fmt.Errorf("reading %s: %q is not a provider and its version", record, path)
		}
		packages[i].dir = filepath.Join(root, pkg.address, pkg.version, platform)
	}
	return packages, nil
}

func parseLockFile(text []byte) ([]providerPackage, error) {
	file, diagnostics := hclsyntax.ParseConfig(text, "", hcl.InitialPos)
	if diagnostics.HasErrors() {
		return nil, diagnostics
	}
	var locks struct {
		Providers []struct {
			Address string   `hcl:"address,label"`
			Version string   `hcl:"version"`
			Hashes  []string `hcl:"hashes,optional"`
			Rest    hcl.Body `hcl:",remain"`
		} `hcl:"provider,block"`
		Rest hcl.Body `hcl:",remain"`
	}
	if diagnostics := gohcl.DecodeBody(file.Body, nil, &locks); diagnostics.HasErrors() {
		return nil, diagnostics
	}
	var packages []providerPackage
	for _, lock := range locks.Providers {
		packages = append(packages, providerPackage{address: lock.Address, version: lock.Version, hashes: lock.Hashes})
	}
	return packages, nil
}
