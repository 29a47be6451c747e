package state

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

// What a task last applied is large and seldom changes, so it is kept beside its
// memory, in as many parts as it takes.

// appliedPart keeps a value within one of Consul's transactions.
const appliedPart = 320 << 10

func appliedKey(task string) string { return taskKey(task) + "applied/" }

// storedApplied belongs to the memory that has its digest. A member of the first
// release moves a memory on, and leaves this behind.
type storedApplied struct {
	Digest string `json:"digest"`
	snapshot.Whole
}

// SaveApplied stores memory.Applied.Whole, which SaveMemory and SaveRun leave out.
func (s *Store) SaveApplied(ctx context.Context, task string, memory Memory) error {
	writes := []write{{key: appliedKey(task)}}
	if applied := memory.Applied; applied.Whole != nil {
		for part := range slices.Chunk(encode(storedApplied{applied.Digest, *applied.Whole}), appliedPart) {
			writes = append(writes, write{fmt.Sprintf("%s%04d", appliedKey(task), len(writes)), part})
		}
	}
	return s.db.commit(ctx, writes)
}

// loadApplied returns nil for a record that is missing, torn or out of date. The
// memory's counts and indexes must then do, until the next run.
func (s *Store) loadApplied(ctx context.Context, task, digest string) (*snapshot.Whole, error) {
	parts, err := s.db.list(ctx, appliedKey(task))
	if err != nil {
		return nil, err
	}
	if stored, err := decode[storedApplied](bytes.Join(parts, nil)); err == nil && stored.Digest == digest {
		return &stored.Whole, nil
	}
	return nil, nil
}
