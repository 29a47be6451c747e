package store

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/state"
)

func TestADamagedFileIsNamedAndNeverPanics(t *testing.T) {
	dir := t.TempDir()
	store, err := Open(dir, 10)
	must(t, err)
	for i := range 40 {
		must(t, store.SaveMemory(t.Context(), fmt.Sprint("task", i), state.Memory{Announced: strings.Repeat("x", 500)}))
	}
	must(t, store.Close())
	path := filepath.Join(dir, ".lockstep", "store.db")
	good, err := os.ReadFile(path)
	must(t, err)

	random, page, refused := rand.New(rand.NewPCG(1, 2)), os.Getpagesize(), 0
	for range 100 {
		at := random.IntN(len(good)/page) * page
		bad := bytes.Clone(good)
		if random.IntN(2) == 0 {
			bad = bad[:at+100]
		} else {
			clear(bad[at : at+page])
		}
		must(t, os.WriteFile(path, bad, 0o600))
		store, err := Open(dir, 10)
		if err == nil { // the page was free
			must(t, store.SaveMemory(t.Context(), "task0", state.Memory{}))
			must(t, store.Close())
			continue
		}
		refused++
		same(t, strings.Contains(err.Error(), path) && strings.Contains(err.Error(), "move it away"), true)
	}
	same(t, refused > 20, true)
}

func TestADamagedRecordCostsOnlyItself(t *testing.T) {
	ctx := t.Context()
	store, err := Open(t.TempDir(), 10)
	must(t, err)
	defer store.Close()
	ids := []string{uuid.Must(uuid.NewV7()).String(), uuid.Must(uuid.NewV7()).String()}
	must(t, store.SaveRun(ctx, state.Run{ID: ids[1], Task: "web", Result: state.Succeeded}, nil, state.Memory{}))
	must(t, store.SaveOverride(ctx, state.Override{Name: "good"}))
	torn := []byte(`{"version":1,"val`)
	must(t, store.db.Commit(ctx, kv.Pair{Key: runs.key("web", ids[0]), Value: torn}, kv.Pair{Key: overrides.key("bad"), Value: torn}))

	runs, err := store.Runs(ctx, "web", 5)
	must(t, err)
	same(t, fmt.Sprint(runs[0].Result, " ", strings.Contains(runs[1].Error.Message, ids[0])), "succeeded true")
	overrides, err := store.Overrides(ctx)
	must(t, err)
	same(t, []bool{len(overrides) == 2, overrides["good"].Damage == "", overrides["bad"].Damage != ""}, []bool{true, true, true})
}
