package state

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/internal/failure"
)

// A record that Consul refuses for its size would be tried again for ever. So
// the records that hold lists of addresses are cut until they fit.

// shrinkable is a record that can give up half of its details.
type shrinkable[T any] interface{ halved() T }

func encodeToFit[T shrinkable[T]](value T) []byte {
	const maxHalvings = 20
	encoded := encode(value)
	for range maxHalvings {
		if len(encoded) <= maxTxnBytes {
			break
		}
		value = value.halved()
		encoded = encode(value)
	}
	return encoded
}

func half[T any](list []T) []T { return list[:len(list)/2] }

func halfOfMap[T any](entries map[string]T) map[string]T {
	kept := map[string]T{}
	for _, key := range half(slices.Sorted(maps.Keys(entries))) {
		kept[key] = entries[key]
	}
	return kept
}

func halfOfText(text string) string {
	const short = 1 << 10
	if len(text) <= short {
		return text
	}
	return strings.ToValidUTF8(text[:len(text)/2], "") + "\n[cut short]\n"
}

func halfOfFailure(e *failure.Error) *failure.Error {
	if e == nil {
		return nil
	}
	cut := *e
	cut.Message, cut.Advice, cut.Evidence = halfOfText(e.Message), halfOfText(e.Advice), nil
	for _, line := range e.Evidence[:(len(e.Evidence)+1)/2] {
		cut.Evidence = append(cut.Evidence, halfOfText(line))
	}
	return &cut
}

func (r Run) halved() Run {
	r.DoubtsOmitted += len(r.InDoubt) - len(half(r.InDoubt))
	r.InDoubt, r.Settled, r.Changes, r.Adopted = half(r.InDoubt), half(r.Settled), half(r.Changes), half(r.Adopted)
	r.Trigger.Deltas, r.Error, r.Attempts = half(r.Trigger.Deltas), halfOfFailure(r.Error), slices.Clone(r.Attempts)
	r.Approved = r.Approved.halved()
	for i := range r.Attempts {
		r.Attempts[i].Error = halfOfFailure(r.Attempts[i].Error)
	}
	return r
}

func (p *Plan) halved() *Plan {
	if p == nil {
		return nil
	}
	cut := *p
	cut.Text, cut.Changes, cut.Adopts = halfOfText(p.Text), half(p.Changes), half(p.Adopts)
	return &cut
}

func (m Memory) halved() Memory {
	m.Drift, m.Timers.Waiting, m.Timers.Missing = m.Drift.halved(), halfOfMap(m.Timers.Waiting), halfOfMap(m.Timers.Missing)
	if m.Hold != nil {
		m.Hold = new(*m.Hold)
		m.Hold.Reason, m.Hold.Plan = halfOfFailure(m.Hold.Reason), m.Hold.Plan.halved()
	}
	if m.HooksDue != nil {
		m.HooksDue = new(m.HooksDue.halved())
	}
	return m
}

// halved keeps the taints, without which an object would be replaced.
func (l storedLedger) halved() storedLedger {
	if l.Journal != nil {
		l.Journal = new(l.Journal.cutTo(len(l.Journal.Entries) / 2))
	}
	l.Orphans = halfOfMap(l.Orphans)
	return l
}

// maxEntries keeps the writes of a journal cheap.
const maxEntries = 4000

// cutTo keeps the entries that a recovery needs most: those in flight, then the
// latest finished, then the planned.
func (j Journal) cutTo(n int) Journal {
	if len(j.Entries) <= n {
		return j
	}
	order := []Step{StepProvisioning, StepStarted, StepErrored, StepDone, StepPlanned}
	entries := slices.Clone(j.Entries)
	slices.Reverse(entries)
	slices.SortStableFunc(entries, func(a, b JournalEntry) int {
		return cmp.Compare(slices.Index(order, a.Step), slices.Index(order, b.Step))
	})
	j.Entries, j.Omitted = entries[:n], j.Omitted+len(entries)-n
	return j
}
