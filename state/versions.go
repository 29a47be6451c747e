package state

import (
	"crypto/sha256"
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
}

// NewVersions fills in the ID.
func NewVersions(module, commit string, providers map[string]string) *Versions {
	sum := sha256.Sum256(fmt.Append(nil, module, commit, providers)) // a map is printed in order
	return &Versions{ID: fmt.Sprintf("%x", sum[:8]), Module: module, Commit: commit, Providers: providers}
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
