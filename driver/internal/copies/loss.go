package copies

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/internal/lease"
	"github.com/lockstep-sync/lockstep/internal/sorted"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/state/store"
)

const (
	// objectionTime is how long a member gives the others to say, through the cluster's records, that they know a later state.
	objectionTime = 3 * time.Second
	// memberMemory is how long a member that has left still counts as one that may come back.
	memberMemory = time.Hour
)

// FindLoss returns nil unless the witness of a state in Consul suggests that Consul has lost it. known may be nil.
func (c *Keeper) FindLoss(ctx context.Context, task string, dir workdir.Dir, ledger state.Ledger, known *state.StateVersion) (*Observation, error) {
	s, err := c.readWitness(ctx, task, dir)
	if err != nil || !recovery.WitnessWentBack(s.Witness, s.Noted) && (known == nil || s.Witness.Matches(known.Lineage, known.Serial)) {
		return nil, err
	}
	s.Known = known
	return s, c.readStateAndCopy(ctx, s, ledger)
}

// WouldWriteBack tells a preview whether a run on this host would write a lost state back.
func (c *Keeper) WouldWriteBack(ctx context.Context, task string, dir workdir.Dir, facts recovery.States) (bool, error) {
	s, err := c.readWitness(ctx, task, dir)
	s.States = facts
	return err == nil && s.CanWriteBack() && !s.Note.OtherHosts, err
}

// MayWriteBack reports whether this host may write its copy back now. The first call that is sure of the loss starts the objectionTime.
func (c *Keeper) MayWriteBack(s *Observation) bool {
	status := c.statusOf(s.task)
	if !s.CanWriteBack() {
		return false
	}
	view := recovery.HostView{Watched: status.watched.Load(), OtherHosts: s.Note.OtherHosts, InCluster: c.Members != nil}
	if view.InCluster {
		view.Peers, view.Absent = c.peers.count(c.Members())
	}
	if !view.RulesOutLaterState() {
		status.sureSince.Store(nil)
		return false
	}
	status.sureSince.CompareAndSwap(nil, new(time.Now()))
	since := status.sureSince.Load()
	return view.Peers == 0 || since != nil && time.Since(*since) >= objectionTime
}

// AwaitsWriteBack reports whether this member or another may soon write a lost state back.
func (c *Keeper) AwaitsWriteBack(s *Observation) bool {
	if c.Members == nil || !s.IsLostByConsul() {
		return false
	}
	known, _ := c.peers.count(c.Members())
	return known > 0
}

// NoteWrittenBack follows the writing back of a state, and restores its witness.
func (c *Keeper) NoteWrittenBack(ctx context.Context, s *Observation) error {
	c.noteRestored(s.task)
	// The witness keeps its stamp, so that a host with a later copy may still write that, until a run has gone on from this one.
	return c.witnessKey(s.task, s.dir).Save(ctx, s.Note.Witness, s.witnessIndex)
}

// knownMembers are the other members that this host has lately known. They outlive a restart.
type knownMembers struct {
	file string

	mu   sync.Mutex
	seen map[string]time.Time
}

// count adds the members that are there now, and returns how many it knows, and how many of those are away.
func (f *knownMembers) count(present []string) (known, absent int) {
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
	maps.DeleteFunc(f.seen, func(_ string, when time.Time) bool { return time.Since(when) > memberMemory })
	if now := slices.Sorted(maps.Keys(f.seen)); !slices.Equal(before, now) {
		_ = files.WriteCache(f.file, now) // without it, a restarted member leaves a loss to the others
	}
	return len(f.seen), len(f.seen) - len(present)
}

func (c *Keeper) noteRestored(task string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.restored == nil {
		c.restored, c.firstRestored = map[string]bool{}, time.Now()
	}
	c.restored[task], c.lastRestored = true, time.Now()
}

// ReportRestored tells of the states that have been written back, once none has for some time.
// Of the hosts that share a loss, the first does. It reports whether any are still to be told of.
func (c *Keeper) ReportRestored(ctx context.Context, quiet time.Duration, byOthers ...string) (pending bool) {
	c.mu.Lock()
	restored, first, isOver := c.restored, c.firstRestored, time.Since(c.lastRestored) >= quiet
	if isOver {
		c.restored = nil
	}
	c.mu.Unlock()
	if restored == nil || !isOver {
		return restored != nil
	}

	// A report too many is better than none, so only the word of another host stops this one.
	key := store.WitnessKey{Scope: c.locator.States, Key: c.witnesses() + ".reported"}
	last, index, _ := key.Load(ctx)
	if last != nil && last.Stamp.After(first) || errors.Is(key.Save(ctx, state.Witness{Stamp: time.Now()}, index), lease.ErrRefused) {
		return false
	}
	c.Restored(sorted.Set(byOthers, slices.Collect(maps.Keys(restored))))
	return false
}
