package state

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
)

// Versions says what a run or a preview was made with.
type Versions struct {
	ID        string            `json:"id,omitempty"`            // a digest of the next three
	Module    string            `json:"module_digest,omitempty"` // of its .tf files, and those of all that it calls
	Commit    string            `json:"module_commit,omitempty"` // if it comes from git
	Providers map[string]string `json:"providers,omitempty"`     // by address
	Downloads Downloads         `json:"downloads,omitempty"`

	// These are set only while a task is moving to the versions.
	Rollout  string `json:"rollout,omitempty"`  // the ID of the upgrade in waves that asks for them
	Rollback bool   `json:"rollback,omitempty"` // it returns to them
}

// NewVersions fills in the ID.
func NewVersions(module string, downloads Downloads, providers map[string]string) *Versions {
	commit := downloads[OwnModule].Commit
	sum := sha256.Sum256(fmt.Append(nil, module, commit, providers)) // a map is printed in order
	return &Versions{ID: fmt.Sprintf("%x", sum[:8]), Module: module, Commit: commit, Providers: providers, Downloads: downloads}
}

func (v *Versions) String() string {
	var parts []string
	switch own, isDownload := v.Downloads[OwnModule]; {
	case isDownload:
		parts = append(parts, "module "+own.String())
	case v.Commit != "":
		parts = append(parts, "module commit "+v.Commit)
	case v.Module != "":
		parts = append(parts, "module digest "+v.Module)
	}
	for _, address := range slices.Sorted(maps.Keys(v.Providers)) {
		parts = append(parts, address+" "+v.Providers[address])
	}
	return strings.Join(parts, ", ")
}

// Short fits a table: the module's version, or else the start of its commit or its digest, and then each provider's.
func (v *Versions) Short() string {
	if v == nil {
		return ""
	}
	parts := []string{cmp.Or(v.Downloads[OwnModule].Version, fmt.Sprintf("%.8s", cmp.Or(v.Commit, v.Module)))}
	for _, address := range slices.Sorted(maps.Keys(v.Providers)) {
		parts = append(parts, path.Base(address)+"@"+v.Providers[address])
	}
	return strings.Join(parts, ",")
}

// HasLocalModule reports whether the task's own module is a folder of the host, whose files no version fixes.
func (v *Versions) HasLocalModule() bool {
	_, isDownload := v.Downloads[OwnModule]
	return !isDownload
}

// Differences says how each download and provider that both have differs in the other. Local files don't count.
func (v *Versions) Differences(other *Versions) (found []string) {
	if v.HasLocalModule() != other.HasLocalModule() {
		found = append(found, "the module is a local folder in only one of the two")
	}
	for _, place := range slices.Sorted(maps.Keys(v.Downloads)) {
		if theirs, inBoth := other.Downloads[place]; inBoth && !v.Downloads[place].Same(theirs) {
			found = append(found, fmt.Sprintf("%s: %s -> %s", place, v.Downloads[place], theirs))
		}
	}
	for _, address := range slices.Sorted(maps.Keys(v.Providers)) {
		if theirs, inBoth := other.Providers[address]; inBoth && theirs != v.Providers[address] {
			found = append(found, fmt.Sprintf("%s: %s -> %s", address, v.Providers[address], theirs))
		}
	}
	return found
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
