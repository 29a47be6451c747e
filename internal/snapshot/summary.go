package snapshot

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// Summary is what is remembered of a snapshot: enough to tell that a later one
// differs, and to judge one from which something has gone.
type Summary struct {
	Digest  string            `json:"digest"`  // of all that the task watches
	Sources map[string]Source `json:"sources"` // by query
	Indexes Indexes           `json:"indexes"`
	// Rewind is set once Consul's index is seen behind this summary's.
	Rewind *Rewind `json:"rewind,omitempty"`
	// FilteredSince is when entries were first missed from an answer that Consul had
	// newly marked as filtered by ACLs.
	FilteredSince time.Time `json:"marked,omitzero"`

	// Contents is large, and has a record of its own. It is nil where the first
	// release wrote the summary, or that record is lost.
	Contents *Contents `json:"-"`
}

// Source describes the answer to one query.
type Source struct {
	Count    int    `json:"count"`
	Index    uint64 `json:"index"`
	Filtered bool   `json:"filtered,omitempty"` // Consul marked it as filtered by ACLs
	// Sample holds some of its subjects. Only the first release writes it.
	Sample []string `json:"sample,omitempty"`
}

// Contents is exactly what was applied. It never changes: a new one replaces it.
type Contents struct {
	Entries map[string][]Entry `json:"entries"`        // by query, sorted
	Data    *Snapshot          `json:"data,omitempty"` // what the module was given, if that still holds
}

// Entry is one instance, service or key in an answer.
type Entry struct {
	Subject string `json:"s"`            // the node, service or key that an ACL rule could hide
	ID      string `json:"id,omitempty"` // of an instance on that node
}

func compareEntries(a, b Entry) int {
	return cmp.Or(cmp.Compare(a.Subject, b.Subject), cmp.Compare(a.ID, b.ID))
}

// Sort puts entries into the order that Missing needs.
func Sort(entries []Entry) { slices.SortFunc(entries, compareEntries) }

// Missing returns the entries that a sorted list lacks.
func Missing(entries, from []Entry) (missing []Entry) {
	for _, entry := range entries {
		if _, found := slices.BinarySearchFunc(from, entry, compareEntries); !found {
			missing = append(missing, entry)
		}
	}
	return missing
}

// Subjects lists the subjects of sorted entries, each once.
func Subjects(entries []Entry) (subjects []string) {
	for _, entry := range entries {
		subjects = append(subjects, entry.Subject)
	}
	return slices.Compact(subjects)
}

// ReturnTime is how long data must stand still after Consul has lost some of it. Agents register their
// services again one by one, and in a datacenter of a thousand nodes that takes them up to eight minutes.
const ReturnTime = 10 * time.Minute

// Rewind tracks how long the data has stood still since Consul lost some of it.
type Rewind struct {
	Digest string    `json:"digest"`
	Since  time.Time `json:"since"`
}

// Indexes are Consul's indexes for all keys and for all nodes; 0 if unknown.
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

// Entries returns the entries of one query, and whether they are known.
func (s Summary) Entries(query string) (entries []Entry, known bool) {
	if s.Contents != nil {
		entries, known = s.Contents.Entries[query]
	}
	return entries, known
}

// CountsMoreThan reports whether any query has more entries here than in another summary.
func (s Summary) CountsMoreThan(other Summary) bool {
	for query, source := range s.Sources {
		if source.Count > other.Sources[query].Count {
			return true
		}
	}
	return false
}

// Data returns what the module was given, or nil if that is not known.
func (s Summary) Data() *Snapshot {
	if s.Contents == nil {
		return nil
	}
	return s.Contents.Data
}

// WithData returns the summary with other data, which may be nil.
func (s Summary) WithData(data *Snapshot) Summary {
	contents := Contents{Data: data}
	if s.Contents != nil {
		contents.Entries = s.Contents.Entries
	}
	s.Contents = &contents
	return s
}

// WithKept adds an earlier summary's entries for the instances that the module was given though the answers lacked them.
// So their absence is questioned again before they are taken away, by when ACLs may be all that hides them.
func (s Summary) WithKept(earlier Summary) Summary {
	if s.Data() == nil {
		return s
	}
	lacked := map[string][]Entry{}
	for query, entries := range s.Contents.Entries {
		was, _ := earlier.Entries(query)
		if gone := Missing(was, entries); len(gone) > 0 {
			lacked[query] = gone
		}
	}
	if len(lacked) == 0 {
		return s
	}
	kept, contents := s.keptEntries(), Contents{Entries: maps.Clone(s.Contents.Entries), Data: s.Data()}
	s.Sources, s.Contents = maps.Clone(s.Sources), &contents
	for query, gone := range lacked {
		both := slices.Concat(contents.Entries[query], slices.DeleteFunc(gone, func(e Entry) bool { return !kept[e] }))
		Sort(both)
		source := s.Sources[query]
		source.Count = max(source.Count, len(both))
		s.Sources[query], contents.Entries[query] = source, both
	}
	return s
}

// keptEntries has the serving instances of the data, and their services, that no answer has.
func (s Summary) keptEntries() map[Entry]bool {
	kept := map[Entry]bool{}
	for _, instance := range s.Data().Services {
		if instance.Status != Draining {
			kept[Entry{Subject: instance.Node, ID: instance.ID}], kept[Entry{Subject: instance.Name}] = true, true
		}
	}
	for _, entries := range s.Contents.Entries {
		for _, entry := range entries {
			delete(kept, entry)
		}
	}
	return kept
}

// Accept makes an answer that an operator has approved the one that later answers are compared with.
func (s *Summary) Accept(approved Summary) {
	approved.Digest = s.Digest // it has not been applied yet
	*s = approved.WithData(s.Data())
}

// AddPartial adds a summary that was applied in part, so that what that run made is
// protected too.
func (s *Summary) AddPartial(partly Summary) {
	sources, contents := maps.Clone(partly.Sources), Contents{Entries: map[string][]Entry{}, Data: s.Data()}
	for query, source := range s.Sources {
		if source.Count > sources[query].Count {
			sources[query] = source
		}
	}
	for query, source := range sources {
		was, known := s.Entries(query)
		if !known && s.Sources[query].Count > 0 {
			continue
		}
		now, _ := partly.Entries(query)
		both := slices.Concat(was, Missing(now, was))
		Sort(both)
		source.Count = max(source.Count, len(both))
		sources[query], contents.Entries[query] = source, both
	}
	s.Sources, s.Indexes, s.Contents = sources, partly.Indexes, &contents
}
