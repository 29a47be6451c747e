package store

import (
	"bytes"
	"context"
	"slices"

	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// storedApplied is what a task last applied, which is large and seldom changes. It belongs to
// the memory that has its digest: a member of the first release moves a memory on, and leaves this behind.
type storedApplied struct {
	Digest string `json:"digest"`
	snapshot.Contents
}

// encodeApplied returns the record of memory.Applied.Contents, or nil if there are none.
func encodeApplied(memory state.Memory) []byte {
	if memory.Applied.Contents == nil {
		return nil
	}
	return kv.Encode(storedApplied{memory.Applied.Digest, *memory.Applied.Contents})
}

// addTo gives a memory the contents, unless they belong to another memory.
func (a storedApplied) addTo(memory *state.Memory) {
	if a.Digest == memory.Applied.Digest {
		memory.Applied.Contents = &a.Contents
	}
}

// Memory returns a task's memory, which is empty at first. Where the record of what it last applied
// is missing, torn or out of date, the memory's counts and indexes must do until the next run.
func (s *Store) Memory(ctx context.Context, task string) (state.Memory, error) {
	memory, err := kv.Load[state.Memory](ctx, s.db, memories.key(task))
	if err != nil || len(memory.Applied.Sources) == 0 {
		return memory, err
	}
	parts, err := s.db.List(ctx, applied.key(task))
	var whole []byte
	for _, part := range parts {
		whole = append(whole, part.Value...)
	}
	if stored, err := kv.Decode[storedApplied](whole); err == nil {
		stored.addTo(&memory)
	}
	return memory, err
}

// SaveMemory stores a task's memory. It leaves out memory.Applied.Contents, unless PutApplied of that is given too.
func (s *Store) SaveMemory(ctx context.Context, task string, memory state.Memory, with ...kv.Pair) error {
	return s.db.Commit(ctx, append(with, putMemory(task, memory))...)
}

func putMemory(task string, memory state.Memory) kv.Pair {
	return kv.Pair{Key: memories.key(task), Value: encodeToFit(memory, halveMemory)}
}

// PutApplied returns the writes of memory.Applied.Contents. They go in one commit with the memory, as far as the store's limits allow.
// A crash between the two would leave it with only counts, which can't tell the instances that have left from those that ACLs hide.
func PutApplied(task string, memory state.Memory) []kv.Pair {
	return kv.Split(applied.key(task), encodeApplied(memory), bytes.Clone)
}

// TasksWithMemory names the tasks that have a memory.
func (s *Store) TasksWithMemory(ctx context.Context) (tasks []string, err error) {
	keys, err := s.db.Keys(ctx, memories.key())
	for _, key := range slices.DeleteFunc(keys, func(key string) bool { return kindOf(key) != memories }) {
		tasks = append(tasks, memories.nameIn(key))
	}
	return tasks, err
}

// StateVersion returns what a cluster's members last saw of a task's state, wherever their backends
// keep it. It is nil at first, or if it is damaged: the ledger has one too.
func (s *Store) StateVersion(ctx context.Context, task string) (*state.StateVersion, error) {
	return loadOrNone[*state.StateVersion](ctx, s.db, stateVersions.key(task))
}

// SaveStateVersion stores what was last seen of a task's state.
func (s *Store) SaveStateVersion(ctx context.Context, task string, version state.StateVersion) error {
	return s.db.Commit(ctx, kv.Put(stateVersions.key(task), version))
}

// Absences has the tasks that have left the files, by name.
func (s *Store) Absences(ctx context.Context) (map[string]state.Absence, error) {
	return loadAll[state.Absence](ctx, s.db, absences)
}

// SaveAbsence notes that a task has left the files.
func (s *Store) SaveAbsence(ctx context.Context, a state.Absence) error {
	return s.db.Commit(ctx, kv.Put(absences.key(a.Task), a))
}

// DropAbsence undoes SaveAbsence.
func (s *Store) DropAbsence(ctx context.Context, task string) error {
	return s.db.Commit(ctx, kv.Delete(absences.key(task)))
}
