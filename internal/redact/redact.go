// Package redact masks known secret values in text on its way to a log, a
// stored run or the API.
package redact

import (
	"slices"
	"strings"
	"sync"

	"github.com/lockstep-sync/lockstep/internal/failure"
)

// Mask stands in for a secret.
const Mask = "(redacted)"

const (
	// minLength is the shortest value that is masked. Masking "1" or "true"
	// would shred every line, and show by its gaps what the value is.
	minLength = 6
	// generations is how many values of one source stay masked. Older ones
	// matter because a run may outlast a rotation.
	generations = 16
)

// Redactor holds the secrets to mask. It is safe for concurrent use, and a nil
// Redactor masks nothing.
type Redactor struct {
	mu       sync.RWMutex
	kept     map[string]bool     // values from Add
	rotating map[string][]string // values from Rotate, by source, oldest first
	// forms counts the holders of each spelling, under its first bytes, so
	// that the cost of a scan does not grow with the number of secrets.
	forms   map[string]map[string]int
	longest int
}

// New returns a Redactor that knows no secret yet.
func New() *Redactor {
	return &Redactor{
		kept:     map[string]bool{},
		rotating: map[string][]string{},
		forms:    map[string]map[string]int{},
	}
}

// Add masks values from now on. Adding a value again costs nothing.
func (r *Redactor) Add(values ...string) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, value := range values {
		if !r.kept[value] {
			r.kept[value] = true
			r.count(value, +1)
		}
	}
}

// Rotate masks the current value of a secret that changes over time. Only a
// source's latest few values are remembered, which bounds the memory.
func (r *Redactor) Rotate(source, value string) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	values := r.rotating[source]
	if i := slices.Index(values, value); i >= 0 {
		values = slices.Delete(values, i, i+1)
	} else {
		r.count(value, +1)
	}
	values = append(values, value)
	if len(values) > generations {
		r.count(values[0], -1)
		values = slices.Delete(values, 0, 1)
	}
	r.rotating[source] = values
}

func (r *Redactor) count(value string, delta int) {
	for _, form := range spellings(value) {
		prefix := form[:minLength]
		if r.forms[prefix] == nil {
			r.forms[prefix] = map[string]int{}
		}
		r.forms[prefix][form] += delta
		if r.forms[prefix][form] == 0 {
			delete(r.forms[prefix], form)
		}
		if len(r.forms[prefix]) == 0 {
			delete(r.forms, prefix)
		}
		r.longest = max(r.longest, len(form))
	}
}

// String returns s with every secret masked.
func (r *Redactor) String(s string) string {
	spans, _ := r.find(s)
	return cover(s, spans)
}

// Error returns a copy of e with every secret masked, or nil for nil.
func (r *Redactor) Error(e *failure.Error) *failure.Error {
	if e == nil {
		return nil
	}
	masked := *e
	masked.Message = r.String(e.Message)
	masked.Address = r.String(e.Address)
	masked.Advice = r.String(e.Advice)
	masked.Evidence = slices.Clone(e.Evidence)
	for i, line := range masked.Evidence {
		masked.Evidence[i] = r.String(line)
	}
	return &masked
}

type span struct{ start, end int }

// find returns where s holds secrets, and the length of the longest that it
// looked for. Secrets that overlap make one span: replacing them one after the
// other would leave part of the second showing.
func (r *Redactor) find(s string) (spans []span, longest int) {
	if r == nil {
		return nil, 0
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	if len(r.forms) == 0 {
		return nil, 0
	}
	for i := 0; i+minLength <= len(s); i++ {
		for form := range r.forms[s[i:i+minLength]] {
			if !strings.HasPrefix(s[i:], form) {
				continue
			}
			if last := len(spans) - 1; last >= 0 && i < spans[last].end {
				spans[last].end = max(spans[last].end, i+len(form))
			} else {
				spans = append(spans, span{i, i + len(form)})
			}
		}
	}
	return spans, r.longest
}

func cover(s string, spans []span) string {
	if len(spans) == 0 {
		return s
	}
	var out strings.Builder
	done := 0
	for _, secret := range spans {
		out.WriteString(s[done:secret.start])
		out.WriteString(Mask)
		done = secret.end
	}
	out.WriteString(s[done:])
	return out.String()
}
