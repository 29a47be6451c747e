package driver

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
)

const (
	// maxEntries keeps a journal within one Consul value.
	maxEntries = 4000
	// journalRate, in bytes a second, and journalGap bound the writes.
	journalRate = 512 << 10
	journalGap  = 5 * time.Millisecond
	saveLimit   = 5 * time.Second
)

// recorder keeps a run's journal. Terraform's output never waits for a write:
// each write carries all that has happened since the last.
type recorder struct {
	mask  func(string) string
	dirty chan struct{}

	mu          sync.Mutex
	entries     []state.JournalEntry
	index       map[state.Change]int
	provisioned map[string]bool // addresses at which a provisioner began
}

// record notes one step. A nil recorder notes nothing.
func (r *recorder) record(address string, action state.Action, step state.Step, id string) {
	if r == nil {
		return
	}
	if action == state.Replace {
		r.record(address, state.Delete, step, id)
		action = state.Create
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if step == state.StepProvisioning {
		i, known := r.index[state.Change{Address: address, Action: state.Create}]
		if !known || r.entries[i].Step == state.StepPlanned || r.entries[i].Step == state.StepDone {
			return // it belongs to a destroy
		}
		action, r.provisioned[address] = state.Create, true
	}
	if action != state.Create && action != state.Update && action != state.Delete {
		return
	}
	key := state.Change{Address: address, Action: action}
	i, known := r.index[key]
	if !known {
		i, r.index[key] = len(r.entries), len(r.entries)
		r.entries = append(r.entries, state.JournalEntry{Address: address, Action: action})
	}
	r.entries[i].Step, r.entries[i].ID = step, cmp.Or(r.mask(id), r.entries[i].ID)
	wait.Wake(r.dirty)
}

// all returns every entry so far.
func (r *recorder) all() []state.JournalEntry {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.entries)
}

// bounded keeps the entries that a recovery needs most: those in flight, then
// the latest finished, then the planned.
func bounded(entries []state.JournalEntry) (kept []state.JournalEntry, omitted int) {
	if len(entries) <= maxEntries {
		return entries, 0
	}
	order := []state.Step{state.StepProvisioning, state.StepStarted, state.StepErrored, state.StepDone, state.StepPlanned}
	slices.Reverse(entries)
	slices.SortStableFunc(entries, func(a, b state.JournalEntry) int {
		return cmp.Compare(slices.Index(order, a.Step), slices.Index(order, b.Step))
	})
	return entries[:maxEntries], len(entries) - maxEntries
}

// openJournal records that a run has begun. Where the write is fenced, it also
// confirms the lock just before Terraform starts.
func (l *Locked) openJournal(ctx context.Context, checkpoint string) error {
	if l.lock != nil {
		if err := l.lock.Err(); err != nil {
			return err
		}
	}
	if l.ledger.Journal == nil {
		l.ledger.Journal = &state.Journal{RunID: l.runID, Who: who(), Checkpoint: checkpoint, Start: time.Now()}
		if l.lock != nil {
			l.ledger.Journal.Session = l.lock.ID
		}
	}
	l.ledger.Journal.Updated = time.Now()
	return l.saveLedger(ctx)
}

// keepJournal writes down each step until stop is called. The ledger is the
// recorder's until then.
func (l *Locked) keepJournal() (r *recorder, stop func()) {
	r = &recorder{mask: l.redactor.String, dirty: make(chan struct{}, 1), index: map[state.Change]int{}, provisioned: map[string]bool{}}
	update := func() {
		journal := l.ledger.Journal
		journal.Entries, journal.Omitted = bounded(r.all())
		journal.Updated = time.Now()
	}
	stopped := make(chan struct{})
	var writing sync.WaitGroup
	writing.Go(func() {
		for {
			select {
			case <-stopped:
				return
			case <-r.dirty:
			}
			update()
			// Terraform goes on whatever happens here, so all there is to do about
			// a failure is to write again after the next step.
			ctx, cancel := context.WithTimeout(l.alive, saveLimit)
			size, _ := l.ledgers.Save(ctx, l.ledger)
			cancel()
			select {
			case <-stopped:
				return
			case <-time.After(max(journalGap, time.Duration(size)*time.Second/journalRate)):
			}
		}
	})
	return r, func() {
		close(stopped)
		writing.Wait()
		update()
	}
}

func (l *Locked) saveLedger(ctx context.Context) error {
	_, err := l.ledgers.Save(ctx, l.ledger)
	if failure.CodeOf(err) == failure.ACLDenied {
		l.warnOfLocalLedger(err)
		return nil
	}
	return err
}
