package state

import "time"

// Witness says which version of a state Consul had, and when. It lies in the same Consul, apart from the state
// and its ledger. Whoever deletes or overwrites a state leaves it as it is, and a loss of Consul's data does not.
type Witness struct {
	Lineage string    `json:"lineage"`
	Serial  uint64    `json:"serial"`
	Stamp   time.Time `json:"stamp"`  // later with each version, whatever the clocks say
	Writer  string    `json:"writer"` // a digest of the host and its folder
	// Shared means that more than one host has kept a copy.
	Shared bool `json:"shared,omitempty"`
}

// Matches reports whether there is a witness, and it records the given version.
func (w *Witness) Matches(lineage string, serial uint64) bool {
	return w != nil && w.Lineage == lineage && w.Serial == serial
}
