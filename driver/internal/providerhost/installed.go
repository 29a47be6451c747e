package providerhost

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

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
	if !folder.Engine.HasLockFile() {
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

// Terraform 0.13 has no lock file, but a list of selections in its data folder.
// It prefers a provider on that list to a reattached one, and says nothing.
const shadowDir = "hosted"

type selection struct {
	Hash    string `json:"hash"`
	Version string `json:"version"`
}

// shadowDataDir returns a value for TF_DATA_DIR under which the hosted providers
// are not selected. That folder is links to the real one, which stays as init
// left it, whenever the daemon is killed.
func shadowDataDir(folder Folder, hosted []string) (string, error) {
	packages, err := installedPackages(folder)
	if err != nil {
		return "", err
	}
	entries, err := os.ReadDir(folder.dataPath())
	if err != nil {
		return "", err
	}
	links := map[string]string{} // the targets, by the path in the shadow
	for _, entry := range entries {
		if name := entry.Name(); name != shadowDir && name != "plugins" {
			links[name] = folder.dataPath(name)
		}
	}
	selections := map[string]selection{}
	for _, pkg := range packages {
		if !slices.Contains(hosted, pkg.address) {
			selections[pkg.address] = selection{Version: pkg.version, Hash: strings.Join(pkg.hashes, "")}
			// Terraform's search follows a link only at this depth.
			links[filepath.Join("plugins", pkg.address, pkg.version, platform)] = pkg.dir
		}
	}
	text, err := json.Marshal(selections)
	if err != nil {
		return "", err
	}

	shadow := folder.dataPath(shadowDir)
	err = errors.Join(os.RemoveAll(shadow), os.MkdirAll(filepath.Join(shadow, "plugins"), 0o700),
		os.WriteFile(filepath.Join(shadow, "plugins", lockfile.SelectionsName), text, 0o600))
	for name, target := range links {
		link := filepath.Join(shadow, name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(link), 0o700), os.Symlink(target, link))
	}
	return filepath.Join(folder.dataDir(), shadowDir), err
}
