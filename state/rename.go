package state

import (
	"context"
	"slices"
	"strings"
)

// Rename moves a task's records to another name. It overwrites none, so it can be repeated after a crash.
func (s *Store) Rename(ctx context.Context, from, to string) error {
	keys, err := s.db.keys(ctx, taskKey(from))
	if err != nil || len(keys) == 0 {
		return err
	}
	taken, err := s.db.keys(ctx, taskKey(to))
	if err != nil {
		return err
	}
	writes := []write{{newMovesKey(), encode(Moves{Task: to, RenamedFrom: from})}}
	for _, key := range keys {
		moved := taskKey(to) + strings.TrimPrefix(key, taskKey(from))
		if slices.Contains(taken, moved) {
			continue
		}
		value, err := s.db.get(ctx, key)
		if err != nil {
			return err
		}
		if run, err := decode[Run](value); err == nil && strings.HasPrefix(key, runKey(from, "")) {
			run.Task = to
			value = encodeToFit(run)
		}
		if value != nil {
			writes = append(writes, write{moved, value})
		}
	}
	if err := s.db.commit(ctx, writes); err != nil {
		return err
	}
	return s.Forget(ctx, from)
}
