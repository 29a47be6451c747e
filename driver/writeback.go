package driver

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/driver/internal/backend"
	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/internal/lease"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/state/store"
)

const (
	// hearingTime is how long a member gives the others to say, through the cluster's records, that they know a later state.
	hearingTime = 3 * time.Second
	// fellowTime is how long a member that has left still counts as one that may come back.
	fellowTime = time.Hour
)

// writeBack gives Consul the copy of a state that it has lost, with its ledger, if there is no doubt about either.
// Otherwise it reports whether a member may yet do that. The ledger must be loaded, and known may be nil.
func (w *Workspace) writeBack(ctx context.Context, known *state.StateVersion) (awaited bool, err error) {
	d := w.driver
	if w.dir.Backend().Consul == nil {
		return false, nil
	}
	s, err := d.beginSighting(ctx, w.task.Name, w.dir)
	if err != nil || !recovery.WitnessWentBack(s.Witness, s.Noted) && (known == nil || s.Witness.Matches(known.Lineage, known.Serial)) {
		return false, err
	}
	s.Known = known
	if err := d.endSighting(ctx, s, w.ledger.Ledger); err != nil {
		return false, err
	}
	if !d.copies.mayWriteBack(s) {
		return d.copies.awaits(s), nil
	}

	if w.ledger.Updated.Before(s.note.Ledger.Updated) {
		w.ledger.Ledger = s.note.Ledger
	}
	w.ledger.Stale, w.ledger.Restored = true, time.Now()
	if err := errors.Join(w.dir.Keep(s.Backend), w.ledger.save(ctx)); err != nil {
		return false, err
	}
	options := backend.Options{Settings: w.dir.Backend(), Workspace: w.task.Name, Consul: d.states, Lock: w.lock.lease}
	if err := backend.WriteToConsul(ctx, options, workdir.ReadState(w.dir.CopyFile()).Raw); err != nil {
		return false, err
	}
	w.output.note(hclog.Debug, "Consul had lost the state, so the copy at serial %d is written back", s.Copy.Serial)
	d.copies.noteRestored(w.task.Name)
	// It keeps its stamp, so that a host with a later copy may still write that, until a run has gone on from this one.
	return false, d.witnessKey(w.task.Name, w.dir).Save(ctx, s.note.Witness, s.witnessIndex)
}

// mayWriteBack also starts the hearingTime.
func (c *copies) mayWriteBack(s *sighting) bool {
	status := c.of(s.task)
	if !s.CanWriteBack() {
		return false
	}
	vantage := recovery.Vantage{Watched: status.watched.Load(), OtherHosts: s.note.OtherHosts, InCluster: c.Members != nil}
	if vantage.InCluster {
		vantage.Fellows, vantage.Absent = c.fellows.count(c.Members())
	}
	if !vantage.IsSure() {
		status.sureSince.Store(nil)
		return false
	}
	status.sureSince.CompareAndSwap(nil, new(time.Now()))
	since := status.sureSince.Load()
	return vantage.Fellows == 0 || since != nil && time.Since(*since) >= hearingTime
}

// awaits reports whether this member or another may soon write a lost state back.
func (c *copies) awaits(s *sighting) bool {
	if c.Members == nil || !s.IsConsuls() {
		return false
	}
	known, _ := c.fellows.count(c.Members())
	return known > 0
}

// fellows are the other members that this host has lately known. They outlive a restart.
type fellows struct {
	file string

	mu   sync.Mutex
	seen map[string]time.Time
}

// count takes those that are there now.
func (f *fellows) count(present []string) (known, absent int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	see := func(ids []string) {
		for _, id := range ids {
			f.seen[id] = time.Now()
		}
	}
	if f.seen == nil {
		f.seen = map[string]time.Time{}
		see(files.ReadCache[[]string](f.file))
	}
	before := slices.Sorted(maps.Keys(f.seen))
	see(present)
	maps.DeleteFunc(f.seen, func(_ string, when time.Time) bool { return time.Since(when) > fellowTime })
	if now := slices.Sorted(maps.Keys(f.seen)); !slices.Equal(before, now) {
		_ = files.WriteCache(f.file, now) // without it, a restarted member leaves a loss to the others
	}
	return len(f.seen), len(f.seen) - len(present)
}

func (c *copies) noteRestored(task string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.restored == nil {
		c.restored, c.first = map[string]bool{}, time.Now()
	}
	c.restored[task], c.final = true, time.Now()
}

// ReportRestored tells of the states that have been written back, once none has for some time.
// Of the hosts that share a loss, the first does. It reports whether any are still to be told of.
func (d *Driver) ReportRestored(ctx context.Context, quiet time.Duration, byOthers ...string) (pending bool) {
	c := d.copies
	c.mu.Lock()
	restored, first, isOver := c.restored, c.first, time.Since(c.final) >= quiet
	if isOver {
		c.restored = nil
	}
	c.mu.Unlock()
	if restored == nil || !isOver {
		return restored != nil
	}

	// A report too many is better than none, so only the word of another host stops this one.
	key := store.WitnessKey{Scope: d.states, Key: d.witnesses() + ".reported"}
	last, index, _ := key.Load(ctx)
	if last != nil && last.Stamp.After(first) || errors.Is(key.Save(ctx, state.Witness{Stamp: time.Now()}, index), lease.ErrRefused) {
		return false
	}
	c.Restored(slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(byOthers, maps.Keys(restored))))))
	return false
}
