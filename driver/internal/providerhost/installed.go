package providerhost

import (
	"cmp"
	"fmt"
	"io/fs"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/lockstep-sync/lockstep/driver/internal/lockfile"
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
	root, read := folder.dataPath("providers"), readLockFile
	if folder.hasSelections() {
		root, read = folder.dataPath("plugins"), readSelections
	}
	packages, err := read(folder)
	if err != nil {
		return nil, fmt.Errorf("reading the list of providers: %w", err)
	}
	for i, pkg := range packages {
		// A damaged package is removed, so its path must not lead elsewhere.
		if path := pkg.address + "/" + pkg.version; !fs.ValidPath(path) {
			return nil, fmt.Errorf("reading the list of providers: %q is not a provider and its version", path)
		}
		packages[i].dir = filepath.Join(root, pkg.address, pkg.version, platform)
	}
	slices.SortFunc(packages, func(a, b providerPackage) int { return cmp.Compare(a.address, b.address) })
	return packages, nil
}

func readLockFile(folder Folder) ([]providerPackage, error) {
	locks, err := lockfile.Read(folder.resolve(lockfile.Name))
	var packages []providerPackage
	for address, lock := range locks {
		packages = append(packages, providerPackage{address: address, version: lock.Version, hashes: lock.Hashes})
	}
	return packages, err
}
