package store

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// Cluster is where a cluster keeps its records.
type Cluster struct {
	Consul       kv.Consul
	Keys         KeyBackend                              // for the keys that seal the tasks' definitions
	OlderMembers func(context.Context) ([]string, error) // those that can't read a sealed task
	// ReadOnly keeps every write in memory.
	ReadOnly bool
}

// InCluster returns a cluster's store. s is the working folder's store, which keeps copies of the records
// that safety rests on, since Consul may lose them. A member calls Reconcile and CheckSeals again and again.
func (s *Store) InCluster(ctx context.Context, c Cluster) (*Store, error) {
	if c.ReadOnly {
		c.Consul = c.Consul.ReadOnly()
	}
	backup := New(kv.Within(s.db, "backup/"+c.Consul.Prefix), s.history)
	mirror, err := kv.NewMirror(ctx, c.Consul, s.db, kv.MirrorRules{Folder: "mirror/", Covers: isMirrored, Lost: markRewound, Committed: backup.keepBackedUp})
	shared := &Store{db: mirror, history: s.history, local: s.db, backup: backup, sealer: &sealer{c, newKeyring(c.Keys, s.db)}}
	if c.ReadOnly {
		shared.db = &kv.Memory{Base: mirror}
	}
	return shared, err
}

// isMirrored is also true of the prefixes by which such records are listed or deleted.
func isMirrored(key string) bool {
	return kindOf(key).mirrored || slices.Contains([]string{overrides.key(), pauses.key(), setMembers.key(), destroyed.key(), applied.key(applied.nameIn(key))}, key)
}

// markRewound notes in a memory that Consul has lost it, since the indexes of a rebuilt Consul soon pass the old ones.
func markRewound(key string, value []byte) ([]byte, error) {
	if kindOf(key) != memories {
		return value, nil
	}
	memory, err := kv.Decode[state.Memory](value)
	memory.Applied.Rewind = &snapshot.Rewind{}
	return kv.Encode(memory), err
}

// Reconcile calls kv.Mirror.Reconcile, for a store from InCluster or Shared.
func (s *Store) Reconcile(ctx context.Context, index uint64) (next uint64, restored int, err error) {
	next, restored, err = s.db.(kv.Mirror).Reconcile(ctx, index, func(key string, value []byte) []byte { return s.sealLost(ctx, key, value) })
	if restored > 0 && s.backup != nil {
		err = errors.Join(err, s.db.Commit(ctx, kv.Put(lastLoss.key(), time.Now().UnixNano())))
	}
	return next, restored, err
}

// CarryOver copies into a cluster's store, once, what the host remembers from its time as a
// single daemon. A record that the cluster has already is left as it is.
func (s *Store) CarryOver(ctx context.Context) error {
	if s.local == nil {
		return nil
	}
	if done, err := kv.Load[bool](ctx, s.local, carriedOver.key()); done || err != nil {
		return err
	}
	seal := func(key string, value []byte) ([]byte, error) { return s.sealRecord(ctx, key, value) }
	if _, err := copyMissing(ctx, folder{Store: s.local}, folder{Store: s.db}, func(k kind) bool { return k.carried }, seal); err != nil {
		return err
	}
	return s.local.Commit(ctx, kv.Put(carriedOver.key(), true))
}
