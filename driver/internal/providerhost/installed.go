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
	root, record, read := folder.dataPath("providers"), folder.resolve(lockfile.Name), lockfile.Read
	if folder.hasSelections() {
		root, record, read = folder.dataPath("plugins"), folder.dataPath("plugins"), lockfile.ReadSelections
	}
	locks, err := read(record)
	if err != nil {
		return nil, fmt.Errorf("reading the list of providers: %w", err)
	}
	var packages []providerPackage
	for address, lock := range locks {
		// A damaged package is removed, so its path must not lead elsewhere.
		if path := address + "/" + lock.Version; !fs.ValidPath(path) {
			return nil, fmt.Errorf("reading the list of providers: %q is not a provider and its version", path)
		}
		packages = append(packages, providerPackage{address: address, version: lock.Version, hashes: lock.Hashes, dir: filepath.Join(root, address, lock.Version, platform)})
	}
	slices.SortFunc(packages, func(a, b providerPackage) int { return cmp.Compare(a.address, b.address) })
	return packages, nil
}
