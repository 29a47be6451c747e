package store

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/state"
)

// This file has the records that bind every daemon and every -once under one kv_path.

// Shared returns those in a folder of Consul's keys, for the host whose working folder has s.
// That keeps copies of them, since Consul may lose them. A daemon calls Reconcile again and again.
func (s *Store) Shared(ctx context.Context, consul kv.Consul) (*Store, error) {
	asItIs := func(_ string, value []byte) ([]byte, error) { return value, nil }
	mirror, err := kv.NewMirror(ctx, consul, s.db, kv.MirrorRules{Folder: "shared/", Covers: isMirrored, Lost: asItIs})
	return New(mirror, 0), err
}

// pauseKey gives each choice of labels one pause.
func pauseKey(labels map[string]string) string {
	return pauses.at(fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", labels))))
}

// Pauses lists the pauses, expired ones too. One that can't be read pauses every task.
func (s *Store) Pauses(ctx context.Context) (all []state.Pause, err error) {
	pairs, err := s.db.List(ctx, pauses.at())
	for _, pair := range pairs {
		p, err := kv.Decode[state.Pause](pair.Value)
		if err != nil {
			p = state.Pause{By: "somebody", Reason: "a record under " + pauses.at() + " can't be read: " + err.Error()}
		}
		all = append(all, p)
	}
	return all, err
}

// SavePause stores a pause, in place of any with the same labels.
func (s *Store) SavePause(ctx context.Context, p state.Pause) error {
	return s.db.Commit(ctx, kv.Put(pauseKey(p.Labels), p))
}

// DropPause ends the pause that has just these labels.
func (s *Store) DropPause(ctx context.Context, labels map[string]string) error {
	return s.db.Commit(ctx, kv.Delete(pauseKey(labels)))
}

// DropPauses ends every pause.
func (s *Store) DropPauses(ctx context.Context) error {
	return s.db.Commit(ctx, kv.Delete(pauses.at()))
}

// AwaitPauses is AwaitOverrides for the pauses.
func (s *Store) AwaitPauses(ctx context.Context, index uint64) (uint64, error) {
	return s.db.Watch(ctx, pauses.at(), index)
}

// SetMembers returns the members of all sets, by task.
func (s *Store) SetMembers(ctx context.Context) (map[string]state.SetMember, error) {
	return loadAll[state.SetMember](ctx, s.db, setMembers)
}

// SetMember returns one task's record, which is empty if there is none.
func (s *Store) SetMember(ctx context.Context, task string) (state.SetMember, error) {
	return loadOrNone[state.SetMember](ctx, s.db, setMembers.at(task))
}

// SaveSetMembers stores members of sets.
func (s *Store) SaveSetMembers(ctx context.Context, members ...state.SetMember) error {
	var writes []kv.Pair
	for _, m := range members {
		writes = append(writes, kv.Put(setMembers.at(m.Task), m))
	}
	return s.db.Commit(ctx, writes...)
}

// ForgetSetMember removes the record of a task that was dropped.
func (s *Store) ForgetSetMember(ctx context.Context, task string) error {
	return s.db.Commit(ctx, kv.Delete(setMembers.at(task)))
}

// AwaitSetMembers is AwaitOverrides for the members of sets. They may be thousands, so it waits on through a wait that has run out.
func (s *Store) AwaitSetMembers(ctx context.Context, index uint64) (next uint64, err error) {
	for next = index; err == nil && next == index; {
		next, err = s.db.Watch(ctx, setMembers.at(), index)
	}
	return next, err
}

// destruction is the end of a state that was deleted on purpose.
type destruction struct {
	Serial uint64    `json:"serial"`
	Time   time.Time `json:"time"`
}

func destructionKey(task, lineage string) string {
	return destroyed.at(fmt.Sprintf("%.12x", sha256.Sum256(fmt.Appendf(nil, "%q %q", task, lineage))))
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
			writes = append(writes, kv.Delete(destroyed.at(name)))
		}
	}
	return s.db.Commit(ctx, append(writes, kv.Put(destructionKey(task, last.Lineage), destruction{last.Serial, time.Now()}))...)
}

// WasDestroyed reports whether a task's state was deleted on purpose, at or after some version.
func (s *Store) WasDestroyed(ctx context.Context, task string, version state.StateVersion) (bool, error) {
	d, err := loadOrNone[*destruction](ctx, s.db, destructionKey(task, version.Lineage))
	return d != nil && version.Serial <= d.Serial, err
}
