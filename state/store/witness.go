package store

import (
	"context"
	"time"

	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/state"
)

// WitnessKey is the place of a state.Witness.
type WitnessKey kv.ConsulKey

// Load returns nil if there is none. One that is damaged is later than any, so it proves no loss. The index is for Save.
func (k WitnessKey) Load(ctx context.Context) (_ *state.Witness, index uint64, err error) {
	stored, index, err := kv.ConsulKey(k).Get(ctx)
	if index == 0 {
		return nil, 0, err
	}
	witness, err := kv.Decode[state.Witness](stored)
	if err != nil {
		witness.Stamp = time.Now()
	}
	return &witness, index, nil
}

// Save fails if another has written since index.
func (k WitnessKey) Save(ctx context.Context, witness state.Witness, index uint64) error {
	return kv.ConsulKey(k).Swap(ctx, kv.Encode(witness), index)
}

// Delete removes the witness of a state that is gone for good.
func (k WitnessKey) Delete(ctx context.Context) error { return kv.ConsulKey(k).Delete(ctx) }
