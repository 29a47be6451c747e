package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// Overrides returns what the API has done to tasks, by name.
func (s *Store) Overrides(ctx context.Context) (map[string]state.Override, error) {
	pairs, err := s.db.List(ctx, overrides.at())
	if err != nil {
		return nil, err
	}
	all := make(map[string]state.Override, len(pairs))
	for _, pair := range pairs {
		if all[overrides.nameIn(pair.Key)], err = s.decodeOverride(ctx, pair.Key, pair.Value); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// Override returns what the API has done to one task, which is empty if nothing.
func (s *Store) Override(ctx context.Context, task string) (state.Override, error) {
	value, err := s.db.Get(ctx, overrides.at(task))
	if value == nil {
		return state.Override{}, err
	}
	return s.decodeOverride(ctx, overrides.at(task), value)
}

func (s *Store) decodeOverride(ctx context.Context, key string, value []byte) (state.Override, error) {
	switch stored, err := kv.Decode[storedOverride](value); {
	case errors.Is(err, ErrDamaged):
		return state.Override{Name: overrides.nameIn(key), Damage: fmt.Sprintf("reading %s: %v", key, err)}, nil
	case err != nil:
		return state.Override{}, fmt.Errorf("reading %s: %w", key, err)
	default:
		return s.open(ctx, stored)
	}
}

// SaveOverride stores what the API has done to a task.
func (s *Store) SaveOverride(ctx context.Context, o state.Override) error {
	stored, err := s.toStore(ctx, o)
	if err != nil {
		return err
	}
	return s.db.Commit(ctx, kv.Pair{Key: overrides.at(o.Name), Value: stored.encode()})
}

// DropOverride returns a task to what the files say.
func (s *Store) DropOverride(ctx context.Context, task string) error {
	return s.db.Commit(ctx, kv.Delete(overrides.at(task)))
}

// AwaitOverrides returns a new index once another process may have changed the overrides since index.
func (s *Store) AwaitOverrides(ctx context.Context, index uint64) (uint64, error) {
	return s.db.Watch(ctx, overrides.at(), index)
}

// storedApplied is what a task last applied, which is large and seldom changes. It belongs to
// the memory that has its digest: a member of the first release moves a memory on, and leaves this behind.
type storedApplied struct {
	Digest string `json:"digest"`
	snapshot.Contents
}

// Memory returns a task's memory, which is empty at first. Where the record of what it last applied
// is missing, torn or out of date, the memory's counts and indexes must do until the next run.
func (s *Store) Memory(ctx context.Context, task string) (state.Memory, error) {
	memory, err := kv.Load[state.Memory](ctx, s.db, memories.at(task))
	if err != nil || len(memory.Applied.Sources) == 0 {
		return memory, err
	}
	parts, err := s.db.List(ctx, applied.at(task))
	var whole []byte
	for _, part := range parts {
		whole = append(whole, part.Value...)
	}
	if stored, err := kv.Decode[storedApplied](whole); err == nil && stored.Digest == memory.Applied.Digest {
		memory.Applied.Contents = &stored.Contents
	}
	return memory, err
}

// SaveMemory stores a task's memory.
func (s *Store) SaveMemory(ctx context.Context, task string, memory state.Memory) error {
	return s.db.Commit(ctx, putMemory(task, memory))
}

func putMemory(task string, memory state.Memory) kv.Pair {
	return kv.Pair{Key: memories.at(task), Value: encodeToFit(memory, halveMemory)}
}

// SaveApplied stores memory.Applied.Contents, which SaveMemory and SaveRun leave out.
func (s *Store) SaveApplied(ctx context.Context, task string, memory state.Memory) error {
	var value []byte
	if whole := memory.Applied.Contents; whole != nil {
		value = kv.Encode(storedApplied{memory.Applied.Digest, *whole})
	}
	return s.db.Commit(ctx, kv.Split(applied.at(task), value, bytes.Clone)...)
}

// TasksWithMemory names the tasks that have a memory.
func (s *Store) TasksWithMemory(ctx context.Context) (tasks []string, err error) {
	keys, err := s.db.Keys(ctx, memories.at())
	for _, key := range slices.DeleteFunc(keys, func(key string) bool { return kindOf(key) != memories }) {
		tasks = append(tasks, memories.nameIn(key))
	}
	return tasks, err
}

// StateVersion returns what a cluster's members last saw of a task's state, wherever their backends
// keep it. It is nil at first, or if it is damaged: the ledger has one too.
func (s *Store) StateVersion(ctx context.Context, task string) (*state.StateVersion, error) {
	return loadOrNone[*state.StateVersion](ctx, s.db, stateVersions.at(task))
}

// SaveStateVersion stores what was last seen of a task's state.
func (s *Store) SaveStateVersion(ctx context.Context, task string, version state.StateVersion) error {
	return s.db.Commit(ctx, kv.Put(stateVersions.at(task), version))
}

// Absences has the tasks that have left the files, by name.
func (s *Store) Absences(ctx context.Context) (map[string]state.Absence, error) {
	return loadAll[state.Absence](ctx, s.db, absences)
}

// SaveAbsence notes that a task has left the files.
func (s *Store) SaveAbsence(ctx context.Context, a state.Absence) error {
	return s.db.Commit(ctx, kv.Put(absences.at(a.Task), a))
}

// DropAbsence undoes SaveAbsence.
func (s *Store) DropAbsence(ctx context.Context, task string) error {
	return s.db.Commit(ctx, kv.Delete(absences.at(task)))
}
