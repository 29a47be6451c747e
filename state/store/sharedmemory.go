package store

import (
	"bytes"
	"context"
	"errors"

	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/state"
)

// Sealer makes a value as hard to read as a task's state.
type Sealer interface {
	Seal(plain []byte) []byte
	Open(ctx context.Context, sealed []byte) ([]byte, error)
}

// SharedMemory is the copy of a task's memory that hosts outside a cluster leave for each other.
// It has all that the module was given, so only its stamp can be read without the Sealer.
type SharedMemory struct {
	DB     kv.Store
	Sealer Sealer
}

// Stamp returns the copy's stamp, which is zero if there is none.
func (s SharedMemory) Stamp(ctx context.Context) (state.Stamp, error) {
	return loadOrNone[state.Stamp](ctx, s.DB, sharedStamp.key())
}

// Load returns the copy. As with Store.Memory, what was applied is left out if that is torn.
func (s SharedMemory) Load(ctx context.Context) (state.Memory, error) {
	pairs, err := s.DB.List(ctx, "") // at one moment
	if err != nil {
		return state.Memory{}, err
	}
	sealed := map[kind][]byte{}
	for _, pair := range pairs {
		sealed[kindOf(pair.Key)] = append(sealed[kindOf(pair.Key)], pair.Value...)
	}
	memory, err := openRecord[state.Memory](ctx, s.Sealer, sealed[sharedMemory])
	if err != nil || sealed[sharedApplied] == nil {
		return memory, err
	}
	stored, err := openRecord[storedApplied](ctx, s.Sealer, sealed[sharedApplied])
	if err == nil {
		stored.addTo(&memory)
	}
	if errors.Is(err, ErrDamaged) {
		err = nil
	}
	return memory, err
}

func openRecord[T any](ctx context.Context, sealer Sealer, sealed []byte) (value T, err error) {
	plain, err := sealer.Open(ctx, sealed)
	if err != nil {
		return value, err
	}
	return kv.Decode[T](plain)
}

// Save replaces the copy, unless that knows of later work on the device.
func (s SharedMemory) Save(ctx context.Context, memory state.Memory) error {
	stored, err := s.Stamp(ctx)
	if err != nil || stored.ActedAfter(memory.Stamp) {
		return err
	}
	var writes []kv.Pair
	if stored.Applied.IsZero() || !stored.Applied.Equal(memory.Stamp.Applied) {
		value := encodeApplied(memory)
		if value != nil {
			value = s.Sealer.Seal(value)
		}
		writes = kv.Split(sharedApplied.key(), value, bytes.Clone)
	}
	writes = append(writes, kv.Split(sharedMemory.key(), s.Sealer.Seal(encodeToFit(memory.ForOtherHosts(), halveMemory)), bytes.Clone)...)
	return s.DB.Commit(ctx, append(writes, kv.Put(sharedStamp.key(), memory.Stamp))...)
}

// Delete removes the copy.
func (s SharedMemory) Delete(ctx context.Context) error { return s.DB.Commit(ctx, kv.Delete("")) }
