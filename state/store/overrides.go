package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/state"
)

// Overrides returns what the API has done to tasks, by name.
func (s *Store) Overrides(ctx context.Context) (map[string]state.Override, error) {
	pairs, err := s.db.List(ctx, overrides.key())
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
	value, err := s.db.Get(ctx, overrides.key(task))
	if value == nil {
		return state.Override{}, err
	}
	return s.decodeOverride(ctx, overrides.key(task), value)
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
	return s.db.Commit(ctx, kv.Put(overrides.key(o.Name), stored))
}

// DropOverride returns a task to what the files say.
func (s *Store) DropOverride(ctx context.Context, task string) error {
	return s.db.Commit(ctx, kv.Delete(overrides.key(task)))
}

// AwaitOverrides returns a new index once another process may have changed the overrides since index.
func (s *Store) AwaitOverrides(ctx context.Context, index uint64) (uint64, error) {
	return s.db.Watch(ctx, overrides.key(), index)
}
