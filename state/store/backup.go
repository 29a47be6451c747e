package store

import (
	"context"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/internal/kv"
)

// This file lets a cluster's history and audit outlive a loss of Consul's data. Their records are too many
// to mirror, and never change. So each member backs up what it writes at once, and the others' now and then.

// keepBackedUp repeats, in the backup s, the writes to the kinds that are backed up. A full disk must not stop the cluster's store.
func (s *Store) keepBackedUp(ctx context.Context, writes []kv.Pair) {
	isOther := func(w kv.Pair) bool { // a deletion may be of a prefix
		return !kindOf(w.Key).backedUp && (w.Value != nil || !kindOf(w.Key+"any").backedUp && !kindOf(w.Key+"any/any").backedUp)
	}
	if writes = slices.DeleteFunc(slices.Clone(writes), isOther); len(writes) > 0 {
		_ = s.db.Commit(ctx, writes...)
	}
}

// BackUp copies the runs, the audit and the instances' history that this member lacks, and
// gives Consul any of the last two that it lacks. A run's output stays with the member that ran it.
func (s *Store) BackUp(ctx context.Context, now time.Time) error {
	if err := copyBackedUp(ctx, s, s.backup, func(k kind) bool { return k != logs }); err != nil {
		return err
	}
	if err := s.pruneBackup(ctx, now); err != nil {
		return err
	}
	return copyBackedUp(ctx, s.backup, s, func(k kind) bool { return k.lifetime == forRetention })
}

// RestoreBackup gives Consul all that it lacks, once after each loss that any member has found.
// At other times a run that it lacks was deleted with its task.
func (s *Store) RestoreBackup(ctx context.Context, now time.Time) error {
	latest, err := loadOrNone[int64](ctx, s.db, lastLoss.key())
	if handled, _ := loadOrNone[int64](ctx, s.backup.db, lastLoss.key()); err != nil || latest == handled || latest == 0 {
		return err
	}
	if err := s.pruneBackup(ctx, now); err != nil {
		return err
	}
	if err := copyBackedUp(ctx, s.backup, s, func(kind) bool { return true }); err != nil {
		return err
	}
	return s.backup.db.Commit(ctx, kv.Put(lastLoss.key(), latest))
}

func copyBackedUp(ctx context.Context, from, to *Store, wanted func(kind) bool) error {
	_, err := copyMissing(ctx, folder{Store: from.db}, folder{Store: to.db}, func(k kind) bool { return k.backedUp && wanted(k) }, unchanged)
	return err
}

// pruneBackup applies the same limits as the cluster's store. A record that Consul lacks is not dropped for that: it may be lost.
func (s *Store) pruneBackup(ctx context.Context, now time.Time) error {
	keys, err := s.backup.db.Keys(ctx, runs.key())
	if err != nil {
		return err
	}
	ids := map[string][]string{}
	for _, key := range keys {
		if task := runs.nameIn(key); kindOf(key) == runs {
			ids[task] = append(ids[task], runs.nameIn(key, task))
		}
	}
	var writes []kv.Pair
	for task, oldestFirst := range ids {
		kept := s.history
		if !s.db.(kv.Mirror).HasCopy(memories.key(task)) {
			kept = 0
		}
		for _, id := range oldestFirst[:max(len(oldestFirst)-kept, 0)] {
			writes = append(writes, kv.Delete(logs.key(task, id)), kv.Delete(runs.key(task, id)))
		}
	}
	if err := s.backup.db.Commit(ctx, writes...); err != nil {
		return err
	}
	return s.backup.Prune(ctx, now)
}
