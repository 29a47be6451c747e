package snapshot

import "time"

// Summary is what is remembered of a snapshot: enough to tell that a later one
// differs, and to judge one that is smaller.
type Summary struct {
	Digest  string            `json:"digest"`  // of all that the task watches
	Trigger string            `json:"trigger"` // of the part that triggers a run
	Sources map[string]Source `json:"sources"` // by query
	// Rewind is set once Consul's index is seen behind this summary's.
	Rewind *Rewind `json:"rewind,omitempty"`
}

// Source describes the answer to one query.
type Source struct {
	Count int    `json:"count"`
	Index uint64 `json:"index"`
	// Sample holds some of the nodes, services or keys that the token could
	// read, to ask later whether it still can.
	Sample []string `json:"sample,omitempty"`
}

// Rewind tracks how long the data has stood still since Consul lost some of it.
type Rewind struct {
	Digest string    `json:"digest"`
	Since  time.Time `json:"since"`
}
