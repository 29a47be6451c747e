package snapshot

import (
	"maps"
	"time"
)

// Summary is what is remembered of a snapshot: enough to tell that a later one
// differs, and to judge one that is smaller.
type Summary struct {
	Digest  string            `json:"digest"`  // of all that the task watches
	Sources map[string]Source `json:"sources"` // by query
	Indexes Indexes           `json:"indexes"`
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

// Indexes are those of all Consul's keys and of all its nodes; 0 if unknown.
type Indexes [2]uint64

// Behind reports whether Consul as a whole was further on at other.
func (now Indexes) Behind(other Indexes) bool {
	for i, index := range now {
		if index > 0 && index < other[i] {
			return true
		}
	}
	return false
}

// Cover raises s to a summary that was applied in part, so that what that run
// made is protected too.
func (s *Summary) Cover(partly Summary) {
	sources := maps.Clone(partly.Sources)
	for key, source := range s.Sources {
		if source.Count > sources[key].Count {
			sources[key] = source
		}
	}
	s.Sources, s.Indexes = sources, partly.Indexes
}
