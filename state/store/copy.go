package store

import (
	"context"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/internal/kv"
)

// folder is the keys of a database that have a prefix.
type folder struct {
	kv.Store
	prefix string
}

// copyMissing copies the records of some kinds that the other folder lacks. It reports whether there are any of those kinds.
func copyMissing(ctx context.Context, from, to folder, wanted func(kind) bool, convert func(key string, value []byte) ([]byte, error)) (found bool, err error) {
	const mostAtOnce = 50
	keys, err := from.Keys(ctx, from.prefix)
	if keys = slices.DeleteFunc(keys, func(key string) bool { return !wanted(kindOf(key)) }); err != nil || len(keys) == 0 {
		return false, err
	}
	taken, err := to.Keys(ctx, to.prefix)
	if err != nil {
		return true, err
	}
	for keys := range slices.Chunk(keys, mostAtOnce) {
		var writes []kv.Pair
		for _, key := range keys {
			target := to.prefix + strings.TrimPrefix(key, from.prefix)
			if _, isTaken := slices.BinarySearch(taken, target); isTaken {
				continue
			}
			value, err := from.Get(ctx, key)
			if value != nil {
				value, err = convert(key, value)
				writes = append(writes, kv.Pair{Key: target, Value: value})
			}
			if err != nil {
				return true, err
			}
		}
		if err := to.Commit(ctx, writes...); err != nil {
			return true, err
		}
	}
	return true, nil
}

// unchanged is the conversion that leaves a record as it is.
func unchanged(_ string, value []byte) ([]byte, error) { return value, nil }
