package store

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/state"
)

// Each pause is under its ID. An earlier release has its own under a digest of their labels, and obeys any that it finds.

func decodePause(pair kv.Pair) state.Pause {
	p, err := kv.Decode[state.Pause](pair.Value)
	if err != nil {
		p = state.Pause{By: "somebody", Reason: "a record under " + pauses.key() + " can't be read: " + err.Error()}
	}
	if p.ID == "" { // the time tells it from one that replaces it under that key
		p.ID = fmt.Sprintf("%.6x", sha256.Sum256(fmt.Append(nil, pair.Key, p.Since.UnixNano())))
	}
	return p
}

func oldestFirst(a, b state.Pause) int {
	return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.ID, b.ID))
}

// Pauses lists the pauses, oldest first, expired ones too. One that can't be read pauses every task.
func (s *Store) Pauses(ctx context.Context) (all []state.Pause, err error) {
	pairs, err := s.db.List(ctx, pauses.key())
	for _, pair := range pairs {
		all = append(all, decodePause(pair))
	}
	slices.SortFunc(all, oldestFirst)
	return all, err
}

// SavePause stores a pause, which has an ID.
func (s *Store) SavePause(ctx context.Context, p state.Pause) error {
	return s.db.Commit(ctx, kv.Put(pauses.key(p.ID), p))
}

// DropPauses ends the pauses that picks selects, and returns them. A pause that is made meanwhile stays.
func (s *Store) DropPauses(ctx context.Context, picks func(state.Pause) bool) (dropped []state.Pause, err error) {
	pairs, err := s.db.List(ctx, pauses.key())
	var writes []kv.Pair
	for _, pair := range pairs {
		if p := decodePause(pair); picks(p) {
			dropped, writes = append(dropped, p), append(writes, kv.Delete(pair.Key))
		}
	}
	if err != nil || len(writes) == 0 {
		return nil, err
	}
	if err := s.db.Commit(ctx, writes...); err != nil {
		return nil, err
	}
	slices.SortFunc(dropped, oldestFirst)
	return dropped, nil
}

// AwaitPauses is AwaitOverrides for the pauses.
func (s *Store) AwaitPauses(ctx context.Context, index uint64) (uint64, error) {
	return s.db.Watch(ctx, pauses.key(), index)
}
