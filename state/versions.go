package state

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Versions says what a run or a preview was made with.
type Versions struct {
	ID        string            `json:"id"`                      // a digest of the rest
	Module    string            `json:"module_digest"`           // of its .tf files, and those of all that it calls
	Commit    string            `json:"module_commit,omitempty"` // if it comes from git
	Providers map[string]string `json:"providers,omitempty"`     // by address
	Downloads Downloads         `json:"downloads,omitempty"`
}

// NewVersions fills in the ID.
func NewVersions(module string, downloads Downloads, providers map[string]string) *Versions {
	commit := downloads[OwnModule].Commit
	sum := sha256.Sum256(fmt.Append(nil, module, commit, providers)) // a map is printed in order
	return &Versions{ID: fmt.Sprintf("%x", sum[:8]), Module: module, Commit: commit, Providers: providers, Downloads: downloads}
}

func (v *Versions) String() string {
	parts := []string{"module digest " + v.Module}
	if v.Commit != "" {
		parts[0] = "module commit " + v.Commit
	}
	for _, address := range slices.Sorted(maps.Keys(v.Providers)) {
		parts = append(parts, address+" "+v.Providers[address])
	}
	return strings.Join(parts, ", ")
}

// Modules describes the downloaded modules that a task last ran with.
type Modules struct {
	// Digest covers all their files. Where Downloads is missing, it is all that is known of them.
	Digest    string    `json:"downloads,omitempty"`
	Downloads Downloads `json:"packages,omitempty"`
	// ByDaemon means that a daemon runs the task, so no -once may move them.
	ByDaemon bool `json:"by_daemon,omitempty"`
}

// UnmarshalJSON upgrades a record of 426ecca, which marked modules that had moved
// by themselves and were never applied. No download is to be taken for the last run's then.
func (m *Modules) UnmarshalJSON(data []byte) error {
	type current Modules
	var stored struct {
		current
		Unseen bool `json:"unseen"`
	}
	err := json.Unmarshal(data, &stored)
	*m = Modules(stored.current)
	if stored.Unseen {
		m.Digest = "unknown"
	}
	return err
}

// OwnModule is the place of the task's own module. One that it calls is at "module.NAME".
const OwnModule = "module"

// Downloads has each downloaded module by its place.
type Downloads map[string]Download

// Download identifies one module that init has downloaded, well enough to get it again.
type Download struct {
	// Request is a digest of what asks for it: its source and its version constraint,
	// and those of the downloads that call it. It leaves out any credential.
	Request string `json:"request"`
	Version string `json:"version,omitempty"` // if it comes from a registry
	Commit  string `json:"commit,omitempty"`  // if it comes from git
	Digest  string `json:"digest"`            // of its files
}

// Same reports whether two downloads are one module. Its files count last, since some modules write among them.
func (d Download) Same(other Download) bool {
	switch {
	case d.Commit != "" && other.Commit != "":
		return d.Commit == other.Commit
	case d.Version != "":
		return d.Version == other.Version
	}
	return d.Digest == other.Digest
}

func (d Download) String() string {
	switch {
	case d.Version != "":
		return "version " + d.Version
	case d.Commit != "":
		return "commit " + d.Commit
	}
	return "digest " + d.Digest
}
