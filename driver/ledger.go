package driver

import (
	"context"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/state/store"
)

const (
	// journalRate, in bytes a second, and journalGap bound the writes during an apply.
	journalRate = 512 << 10
	journalGap  = 5 * time.Millisecond
	saveLimit   = 5 * time.Second
)

// ledger is the task's ledger while its lock is held, with this run's journal in it.
type ledger struct {
	state.Ledger
	store  store.LedgerStore
	runID  string
	lock   *taskLock
	log    hclog.Logger
	denied func(why error) // told when the token may not write the ledger to Consul
}

func (l *ledger) load(ctx context.Context) (err error) {
	l.Ledger, err = l.store.Load(ctx)
	if err == nil && l.store.WentBack() && l.Restored.IsZero() {
		l.Stale, l.Restored = true, time.Now()
	}
	return err
}

func (l *ledger) save(ctx context.Context) error {
	_, err := l.store.Save(ctx, l.Ledger)
	if failure.CodeOf(err) == failure.ACLDenied {
		l.denied(err)
		return nil
	}
	return err
}

// end is for the ledger of a state that is gone for good. It keeps only where that has gone, for a host with an older configuration.
func (l *ledger) end(ctx context.Context) error {
	if l.RenamedTo == "" {
		return l.store.Delete(ctx)
	}
	l.Ledger = state.Ledger{RenamedFrom: l.RenamedFrom, RenamedTo: l.RenamedTo}
	return l.save(ctx)
}

// openJournal records that a run has begun. Where the write is fenced, it also
// confirms the lock just before Terraform starts.
func (l *ledger) openJournal(ctx context.Context, checkpoint, answers, rendered string) error {
	session := ""
	if l.lock.lease != nil {
		if err := l.lock.lease.Err(); err != nil {
			return err
		}
		session = l.lock.lease.ID
	}
	if l.Journal == nil {
		l.Journal = &state.Journal{RunID: l.runID, Who: engine.Who(), Session: session, Checkpoint: checkpoint, Answers: answers, Rendered: rendered, Start: time.Now()}
	}
	l.Journal.Updated = time.Now()
	return l.save(ctx)
}

// keepJournal saves the steps as they come, and nothing else may use the ledger
// until stop has returned. Terraform's output never waits for a write: each one
// carries all that has happened since the last.
func (l *ledger) keepJournal(steps *recorder) (stop func()) {
	update := func() {
		l.Journal.Entries, l.Journal.Updated = steps.entries(), time.Now()
	}
	stopWriting := wait.InBackground(func(writing context.Context) {
		for {
			select {
			case <-writing.Done():
				return
			case <-steps.changed:
			}
			update()
			// Terraform goes on whatever happens here, so all there is to do about
			// a failure is to write again after the next step.
			ctx, cancel := context.WithTimeout(l.lock.alive, saveLimit)
			size, _ := l.store.Save(ctx, l.Ledger)
			cancel()
			if !wait.Sleep(writing, max(journalGap, time.Duration(size)*time.Second/journalRate)) {
				return
			}
		}
	})
	return func() {
		stopWriting()
		update()
	}
}

// closeJournal ends the journal, unless it is marked as Reported, for the next run to go through.
func (l *ledger) closeJournal() {
	if !l.Journal.Reported {
		l.Journal = nil
	}
	ctx, cancel := context.WithTimeout(l.lock.alive, concludeLimit)
	defer cancel()
	if err := consul.RetryDuringOutage(ctx, func() error { return l.save(ctx) }); err != nil {
		l.log.Warn("the end of the journal did not reach Consul", "error", err)
	}
}

func (l *ledger) updateTaints(addresses []string, update func(*state.Taint)) {
	for _, address := range addresses {
		taint := l.Taints[address]
		update(&taint)
		l.Taints[address] = taint
	}
}

func (d *Driver) warnOfLocalLedger(why error) {
	d.localLedger.Do(func() {
		d.log.Warn("the token may not keep journals in Consul, so they are kept in each task's folder and are lost with it",
			"error", why, "advice", failure.From(why, failure.ACLDenied).Advice)
	})
}
