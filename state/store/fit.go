package store

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/state"
)

// A record that Consul refuses for its size would be tried again for ever. So
// the records that hold lists of addresses are cut until they fit.

// encodeToFit calls halve, which gives up half of a record's details, as often as it takes.
func encodeToFit[T any](value T, halve func(T) T) []byte {
	const maxHalvings = 20
	encoded := kv.Encode(value)
	for range maxHalvings {
		if len(encoded) <= kv.MaxValue {
			break
		}
		value = halve(value)
		encoded = kv.Encode(value)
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

func halveRun(r state.Run) state.Run {
	r.DoubtsOmitted += len(r.InDoubt) - len(half(r.InDoubt))
	r.InDoubt, r.Settled, r.Changes, r.Adopted = half(r.InDoubt), half(r.Settled), half(r.Changes), half(r.Adopted)
	r.Trigger.Deltas, r.Error, r.Attempts = half(r.Trigger.Deltas), halfOfFailure(r.Error), slices.Clone(r.Attempts)
	r.Approved = halvePlan(r.Approved)
	for i := range r.Attempts {
		r.Attempts[i].Error = halfOfFailure(r.Attempts[i].Error)
	}
	return r
}

func halvePlan(p *state.Plan) *state.Plan {
	if p == nil {
		return nil
	}
	cut := *p
	cut.Text, cut.Changes, cut.Adopts = halfOfText(p.Text), half(p.Changes), half(p.Adopts)
	return &cut
}

func halveMemory(m state.Memory) state.Memory {
	m.Drift, m.Timers.Waiting, m.Timers.Missing = halvePlan(m.Drift), halfOfMap(m.Timers.Waiting), halfOfMap(m.Timers.Missing)
	if touched := m.Device.Touched; len(touched) > state.MaxChanges {
		m.Device.Touched, m.Device.Untraced = halfOfMap(touched), true
	}
	if m.Hold != nil {
		m.Hold = new(*m.Hold)
		m.Hold.Reason, m.Hold.Plan = halfOfFailure(m.Hold.Reason), halvePlan(m.Hold.Plan)
	}
	if m.HooksDue != nil {
		m.HooksDue = new(halveRun(*m.HooksDue))
	}
	return m
}

// halveLedger keeps the taints, without which an object would be replaced.
func halveLedger(l storedLedger) storedLedger {
	if l.Journal != nil {
		l.Journal = new(cutJournal(*l.Journal, len(l.Journal.Entries)/2))
	}
	l.Orphans = halfOfMap(l.Orphans)
	return l
}

// maxEntries keeps the writes of a journal cheap.
const maxEntries = 4000

// cutJournal keeps the entries that a recovery needs most: those in flight, then the
// latest finished, then the planned.
func cutJournal(j state.Journal, n int) state.Journal {
	if len(j.Entries) <= n {
		return j
	}
	order := []state.Step{state.StepProvisioning, state.StepStarted, state.StepErrored, state.StepDone, state.StepPlanned}
	entries := slices.Clone(j.Entries)
	slices.Reverse(entries)
	slices.SortStableFunc(entries, func(a, b state.JournalEntry) int {
		return cmp.Compare(slices.Index(order, a.Step), slices.Index(order, b.Step))
	})
	j.Entries, j.Omitted = entries[:n], j.Omitted+len(entries)-n
	return j
}
