package store

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

// backwards stands in for a seal.
type backwards struct{}

func (backwards) Seal(plain []byte) []byte {
	sealed := slices.Clone(plain)
	slices.Reverse(sealed)
	return sealed
}

func (b backwards) Open(_ context.Context, sealed []byte) ([]byte, error) { return b.Seal(sealed), nil }

func TestAHostThatOnlyWatchesNeverOverwritesWhatAnotherHasApplied(t *testing.T) {
	shared, now := SharedMemory{DB: &kv.Memory{}, Sealer: backwards{}}, time.Unix(100, 0)
	applying := func(value string, after state.Stamp, at time.Time) state.Memory {
		applied := snapshot.Summary{Digest: value}.WithData(&snapshot.Snapshot{KV: map[string]string{"key": value}})
		return state.Memory{Applied: applied, Stamp: after.Next(at, true, true), Approvals: []state.Approval{{By: "ops"}}}
	}
	expect := func(want, announced string) {
		t.Helper()
		got, err := shared.Load(t.Context())
		testenv.Must(t, err)
		if got.Applied.Data() == nil || got.Applied.Data().KV["key"] != want || got.Announced != announced || got.Approvals != nil {
			t.Fatalf("the copy is %+v, want %q, announced as %q, with no approval", got, want, announced)
		}
	}
	daemon := applying("first", state.Stamp{}, now)
	testenv.Must(t, shared.Save(t.Context(), daemon))
	runner := applying("second", daemon.Stamp, now.Add(-time.Hour)) // its clock is behind
	testenv.Must(t, shared.Save(t.Context(), runner))

	daemon.Stamp, daemon.Announced = daemon.Stamp.Next(now.Add(time.Hour), false, false), "held"
	testenv.Must(t, shared.Save(t.Context(), daemon))
	expect("second", "")

	testenv.Must(t, shared.Delete(t.Context())) // as in a wipe
	runner.Stamp, runner.Announced = runner.Stamp.Next(now, false, false), "failed"
	testenv.Must(t, shared.Save(t.Context(), runner))
	expect("second", "failed")
}
