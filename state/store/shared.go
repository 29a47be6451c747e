package store

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/state"
)

// This file has records that bind every daemon and every -once under one kv_path.

// Shared returns the store of those records in a folder of Consul's keys. s is the working
// folder's store, which keeps copies of them since Consul may lose them. A daemon calls Reconcile again and again.
func (s *Store) Shared(ctx context.Context, consul kv.Consul) (*Store, error) {
	mirror, err := kv.NewMirror(ctx, consul, s.db, kv.MirrorRules{Folder: "shared/", Covers: isMirrored, Lost: unchanged})
	return New(mirror, 0), err
}

// SetMembers returns the members of all sets, by task.
func (s *Store) SetMembers(ctx context.Context) (map[string]state.SetMember, error) {
	return loadAll[state.SetMember](ctx, s.db, setMembers)
}

// SetMember returns one task's record, which is empty if there is none.
func (s *Store) SetMember(ctx context.Context, task string) (state.SetMember, error) {
	return loadOrNone[state.SetMember](ctx, s.db, setMembers.key(task))
}

// SaveSetMembers stores members of sets.
func (s *Store) SaveSetMembers(ctx context.Context, members ...state.SetMember) error {
	var writes []kv.Pair
	for _, m := range members {
		writes = append(writes, kv.Put(setMembers.key(m.Task), m))
	}
	return s.db.Commit(ctx, writes...)
}

// ForgetSetMember removes the record of a task that was dropped.
func (s *Store) ForgetSetMember(ctx context.Context, task string) error {
	return s.db.Commit(ctx, kv.Delete(setMembers.key(task)))
}

// AwaitSetMembers is AwaitOverrides for the members of sets. They may be thousands, so it does not return when a blocking query merely times out.
func (s *Store) AwaitSetMembers(ctx context.Context, index uint64) (next uint64, err error) {
	for next = index; err == nil && next == index; {
		next, err = s.db.Watch(ctx, setMembers.key(), index)
	}
	return next, err
}

// destruction is the end of a state that was deleted on purpose.
type destruction struct {
	Serial uint64    `json:"serial"`
	Time   time.Time `json:"time"`
}

func destructionKey(task, lineage string) string {
	return destroyed.key(fmt.Sprintf("%.12x", sha256.Sum256(fmt.Appendf(nil, "%q %q", task, lineage))))
}

// SaveDestruction notes that a task's state is deleted on purpose, and drops such notes that are past Retention.
func (s *Store) SaveDestruction(ctx context.Context, task string, last state.StateVersion) error {
	earlier, err := loadAll[destruction](ctx, s.db, destroyed)
	if err != nil {
		return err
	}
	var writes []kv.Pair
	for name, d := range earlier {
		if time.Since(d.Time) > Retention {
			writes = append(writes, kv.Delete(destroyed.key(name)))
		}
	}
	return s.db.Commit(ctx, append(writes, kv.Put(destructionKey(task, last.Lineage), destruction{last.Serial, time.Now()}))...)
}

// WasDestroyed reports whether a task's state was deleted on purpose, at or after some version.
func (s *Store) WasDestroyed(ctx context.Context, task string, version state.StateVersion) (bool, error) {
	d, err := loadOrNone[*destruction](ctx, s.db, destructionKey(task, version.Lineage))
	return d != nil && version.Serial <= d.Serial, err
}
