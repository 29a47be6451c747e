package kv

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/lockstep-sync/lockstep/internal/gzipped"
)

const (
	// formatVersion is in every record. A release that changes what a stored field means raises it.
	formatVersion = 1
	// guardedFormat is one that 17abe5a and 426ecca refuse.
	guardedFormat = 2
	compressAbove = 4 << 10
)

// ErrDamaged is matched by the error for a record that no release could read.
var ErrDamaged = errors.New("the record is damaged")

// Damaged marks an error as ErrDamaged.
func Damaged(err error) error { return fmt.Errorf("%w: %w", ErrDamaged, err) }

// record is the stored form of a value: JSON, gzipped when it is large.
type record[T any] struct {
	Version int `json:"version"`
	Value   T   `json:"value"`
}

// guarded is a type of which some values would mislead an earlier release. Their records have guardedFormat.
type guarded interface {
	MisleadsEarlierReleases() bool
}

// Encode returns a value's record.
func Encode[T any](value T) []byte {
	version := formatVersion
	if g, ok := any(value).(guarded); ok && g.MisleadsEarlierReleases() {
		version = guardedFormat
	}
	plain, err := json.Marshal(record[T]{version, value})
	if err != nil {
		panic(err) // the types of records all encode
	}
	if len(plain) <= compressAbove {
		return plain
	}
	return gzipped.Pack(plain)
}

// Decode returns a record's value. A type upgrades that of an earlier release in its UnmarshalJSON.
func Decode[T any](stored []byte) (value T, err error) {
	if stored, err = gzipped.Unpack(stored); err != nil {
		return value, Damaged(err)
	}
	var r record[json.RawMessage]
	if err := json.Unmarshal(stored, &r); err != nil {
		return value, Damaged(err)
	}
	if r.Version == 0 {
		return value, Damaged(errors.New("it has no format"))
	}
	newest := formatVersion
	if _, ok := any(value).(guarded); ok {
		newest = guardedFormat
	}
	if r.Version < 0 || r.Version > newest {
		return value, fmt.Errorf("the record has format %d, and this release of Lockstep reads format %d", r.Version, newest)
	}
	if err := json.Unmarshal(r.Value, &value); err != nil {
		return *new(T), Damaged(err)
	}
	return value, nil
}

// Load returns the value of the record under a key, which is zero if there is none.
func Load[T any](ctx context.Context, s Store, key string) (value T, err error) {
	stored, err := s.Get(ctx, key)
	if err != nil || stored == nil {
		return value, err
	}
	if value, err = Decode[T](stored); err != nil {
		return value, fmt.Errorf("reading %s: %w", key, err)
	}
	return value, nil
}

// Put is the write that stores a value's record.
func Put[T any](key string, value T) Pair { return Pair{key, Encode(value)} }
