package kv

import (
	"context"
	"strings"
)

// Within returns the part of a store whose keys start with prefix, as a store of its own.
func Within(s Store, prefix string) Store { return within{s, prefix} }

type within struct {
	whole  Store
	prefix string
}

func (w within) Get(ctx context.Context, key string) ([]byte, error) {
	return w.whole.Get(ctx, w.prefix+key)
}

func (w within) List(ctx context.Context, prefix string) ([]Pair, error) {
	pairs, err := w.whole.List(ctx, w.prefix+prefix)
	for i := range pairs {
		pairs[i].Key = strings.TrimPrefix(pairs[i].Key, w.prefix)
	}
	return pairs, err
}

func (w within) Keys(ctx context.Context, prefix string) ([]string, error) {
	keys, err := w.whole.Keys(ctx, w.prefix+prefix)
	for i := range keys {
		keys[i] = strings.TrimPrefix(keys[i], w.prefix)
	}
	return keys, err
}

func (w within) Commit(ctx context.Context, writes ...Pair) error {
	placed := make([]Pair, len(writes))
	for i, write := range writes {
		placed[i] = Pair{w.prefix + write.Key, write.Value}
	}
	return w.whole.Commit(ctx, placed...)
}

func (w within) Watch(ctx context.Context, prefix string, index uint64) (uint64, error) {
	return w.whole.Watch(ctx, w.prefix+prefix, index)
}
