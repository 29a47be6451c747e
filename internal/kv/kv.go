// Package kv keeps values under keys, in bbolt, Consul or memory. It knows no kind of record.
package kv

import (
	"context"
	"fmt"
	"slices"

	"github.com/lockstep-sync/lockstep/internal/lease"
)

// Store is a database. It is safe for concurrent use, and lists in the order of the keys.
type Store interface {
	// Get returns nil for a key that is absent.
	Get(ctx context.Context, key string) ([]byte, error)
	List(ctx context.Context, prefix string) ([]Pair, error)
	// Keys is List without the values, which may be large.
	Keys(ctx context.Context, prefix string) ([]string, error)
	// Commit writes in order. A crash may leave only the first of many or large pairs written.
	Commit(ctx context.Context, writes ...Pair) error
	// Watch returns a new index once another process may have changed a key since index, which is 0 at first.
	Watch(ctx context.Context, prefix string, index uint64) (uint64, error)
}

// Pair is a key with its value.
type Pair struct {
	Key   string
	Value []byte
}

// Delete is the write that deletes every key with a prefix.
func Delete(prefix string) Pair { return Pair{Key: prefix} }

// partSize keeps a part within MaxValue, even in Base64.
const partSize = 256 << 10

// Split returns the writes that replace what is under a prefix with the parts of a
// value of any size, each as encode leaves it. List gives them back in order.
func Split(prefix string, value []byte, encode func([]byte) []byte) []Pair {
	writes := []Pair{Delete(prefix)}
	for part := range slices.Chunk(value, partSize) {
		writes = append(writes, Pair{fmt.Sprintf("%s%04d", prefix, len(writes)), encode(part)})
	}
	return writes
}

// Fenced returns a view of a store in Consul whose writes fail once lock is lost.
// Any other store has one writer, and is returned as it is.
func Fenced(s Store, lock *lease.Lock) Store {
	switch s := s.(type) {
	case Consul:
		return s.Fenced(lock)
	case Mirror:
		s.Consul = s.Fenced(lock)
		return s
	}
	return s
}

// singleWriter gives a store that no other process writes to its Watch, which never reports a change.
type singleWriter struct{}

func (singleWriter) Watch(ctx context.Context, _ string, _ uint64) (uint64, error) {
	<-ctx.Done()
	return 0, ctx.Err()
}
