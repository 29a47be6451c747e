package store

import (
	"context"

	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/state"
)

// StoredProgress is the record of a task's progress, or empty for none. It costs far less to compare than to decode.
type StoredProgress string

// Decode returns nil if there is no record, or it can't be read.
func (p StoredProgress) Decode() *state.Progress {
	decoded, err := kv.Decode[*state.Progress]([]byte(p))
	if err != nil {
		return nil
	}
	return decoded
}

// Progress returns the progress of the given tasks.
func (s *Store) Progress(ctx context.Context, tasks ...string) (map[string]StoredProgress, error) {
	found := make(map[string]StoredProgress, len(tasks))
	for _, task := range tasks {
		record, err := s.db.Get(ctx, progress.key(task))
		if err != nil {
			return nil, err
		}
		found[task] = StoredProgress(record)
	}
	return found, nil
}

// AllProgress returns the progress of each task that has any.
func (s *Store) AllProgress(ctx context.Context) (map[string]StoredProgress, error) {
	pairs, err := s.db.List(ctx, progress.key())
	found := make(map[string]StoredProgress, len(pairs))
	for _, pair := range pairs {
		found[progress.nameIn(pair.Key)] = StoredProgress(pair.Value)
	}
	return found, err
}

// SaveProgress stores a task's progress, and returns its record.
func (s *Store) SaveProgress(ctx context.Context, p *state.Progress) (StoredProgress, error) {
	write := kv.Put(progress.key(p.Task), p)
	return StoredProgress(write.Value), s.db.Commit(ctx, write)
}

// DropProgress removes a task's progress.
func (s *Store) DropProgress(ctx context.Context, task string) error {
	return s.db.Commit(ctx, kv.Delete(progress.key(task)))
}

// AwaitProgress is AwaitOverrides for the tasks' progress.
func (s *Store) AwaitProgress(ctx context.Context, index uint64) (uint64, error) {
	return s.db.Watch(ctx, progress.key(), index)
}
