package providerhost

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/driver/internal/lockfile"
)

// Terraform 0.13 has no lock file, but a list of selections in its data folder.
// It prefers a provider on that list to a reattached one, and says nothing.
const shadowDir = "hosted"

type selection struct {
	Hash    string `json:"hash"`
	Version string `json:"version"`
}

func (f Folder) hasSelections() bool { return f.engineBefore(0, 14) }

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
