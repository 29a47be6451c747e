package store

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

func TestPausesOfTwoReleasesStandSideBySide(t *testing.T) {
	s, err := Open(t.TempDir(), 1)
	testenv.Must(t, err)
	t.Cleanup(func() { _ = s.Close() })
	edge := map[string]string{"team": "edge"}
	asTheReleaseDoes := func(since string) state.Pause {
		key := fmt.Sprintf("pauses/%x/pause", sha256.Sum256(fmt.Appendf(nil, "%q", edge)))
		record := `{"version":1,"value":{"labels":{"team":"edge"},"reason":"old","by":"kim","since":"` + since + `"}}`
		testenv.Must(t, s.db.Commit(t.Context(), kv.Pair{Key: key, Value: []byte(record)}))
		all, err := s.Pauses(t.Context())
		testenv.Must(t, err)
		return all[0]
	}
	drop := func(id string) int {
		dropped, err := s.DropPauses(t.Context(), func(p state.Pause) bool { return p.ID == id })
		testenv.Must(t, err)
		return len(dropped)
	}

	first := asTheReleaseDoes("2001-01-01T00:00:00Z")
	testenv.Equal(t, "the release's pause", []any{len(first.ID), first.Labels, first.By}, []any{12, edge, "kim"})
	testenv.Must(t, s.SavePause(t.Context(), state.Pause{ID: "new", Labels: edge, By: "lee", Since: time.Now()}))
	second := asTheReleaseDoes("2001-01-02T00:00:00Z")
	testenv.Equal(t, "ended by the ID of one that was replaced", drop(first.ID), 0)
	testenv.Equal(t, "ended by its own", drop(second.ID), 1)

	// The release obeys each record of format 1 in that folder.
	pairs, err := s.db.List(t.Context(), "pauses/")
	testenv.Must(t, err)
	testenv.Equal(t, "records", len(pairs), 1)
	var left struct {
		Version int
		Value   struct{ Labels map[string]string }
	}
	testenv.Must(t, json.Unmarshal(pairs[0].Value, &left))
	testenv.Equal(t, "the new one, to the release", []any{left.Version, left.Value.Labels}, []any{1, edge})
}
