package workspace

import "github.com/lockstep-sync/lockstep/internal/snapshot"

// Scope lets a plan read only what it changes. The state must be that of an apply which succeeded, with the same module.
type Scope struct {
	// Before and After have the instances that differ from that apply's, by key.
	Before, After map[string]snapshot.Instance
	OnlyInstances bool // all other input is as it was
	// Drifted, in place of those, has the addresses at which a check of this very input has just found changes.
	Drifted []string
}
