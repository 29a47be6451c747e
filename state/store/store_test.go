package store

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/uuid"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/internal/lease"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

const history = 3

var must = testenv.Must

func same[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%.2000s", diff)
	}
}

func openBolt(t *testing.T) *Store {
	s, err := Open(t.TempDir(), history)
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

func consulScope(t *testing.T) lease.Scope {
	client, err := consul.New(config.Consul{Address: testenv.StartConsul(t).Address})
	must(t, err)
	return lease.Scope{Client: client}
}

func onBothStores(t *testing.T, test func(*testing.T, *Store)) {
	t.Run("bbolt", func(t *testing.T) { test(t, openBolt(t)) })
	t.Run("Consul", func(t *testing.T) { test(t, New(kv.InConsul(consulScope(t), "cluster/"), history)) })
}

func newRun(task string) state.Run {
	return state.Run{ID: uuid.Must(uuid.NewV7()).String(), Task: task, Result: state.Succeeded}
}

func TestRunsAreKeptWholeAndPruned(t *testing.T) {
	onBothStores(t, func(t *testing.T, s *Store) {
		ctx := t.Context()
		output := make([]byte, 1<<20) // which can't be compressed into one of Consul's values
		_, _ = rand.NewChaCha8([32]byte{}).Read(output)
		var runs []state.Run
		memory := state.Memory{Announced: "held", LastSuccess: time.Unix(5, 0)}
		for range history + 2 {
			runs = append([]state.Run{newRun("web")}, runs...)
			must(t, s.SaveRun(ctx, runs[0], output, memory))
		}
		must(t, s.SaveRun(ctx, newRun("web2"), nil, state.Memory{}))

		kept, err := s.Runs(ctx, "web", 100)
		must(t, err)
		same(t, kept, runs[:history])
		stored, err := s.Output(ctx, "web", runs[history-1].ID)
		must(t, err)
		same(t, bytes.Equal(stored, output), true)
		recalled, err := s.Memory(ctx, "web")
		must(t, err)
		same(t, recalled, memory)
		for _, id := range []string{runs[history].ID, "../memory"} {
			_, err = s.Output(ctx, "web", id)
			same(t, errors.Is(err, ErrNotFound), true)
		}
		keys, err := s.db.Keys(ctx, "tasks/web/")
		must(t, err)
		same(t, len(keys), 1+history*(1+len(output)>>18))

		must(t, s.Forget(ctx, "web"))
		keys, err = s.db.Keys(ctx, "tasks/")
		must(t, err)
		same(t, len(keys), 2)
	})
}

func TestOverrides(t *testing.T) {
	onBothStores(t, func(t *testing.T, s *Store) {
		other := state.Override{Name: "web2", Task: []byte(`{"name":"web2"}`), Enabled: new(false)}
		must(t, errors.Join(s.SaveOverride(t.Context(), state.Override{Name: "web"}), s.SaveOverride(t.Context(), other), s.DropOverride(t.Context(), "web")))
		got, err := s.Overrides(t.Context())
		must(t, err)
		same(t, got, map[string]state.Override{"web2": other})
	})
}

func TestARecordOfALaterFormatIsRefused(t *testing.T) {
	s := openBolt(t)
	must(t, s.db.Commit(t.Context(), kv.Pair{Key: memories.key("web"), Value: []byte(`{"version":3,"value":{}}`)}))
	if _, err := s.Memory(t.Context(), "web"); !strings.Contains(fmt.Sprint(err), "format 3") {
		t.Error(err)
	}
}

// fill writes a record of every kind that a working folder has.
func fill(t *testing.T, s *Store, task string) {
	ctx, run, open := t.Context(), newRun(task), newRun(task)
	memory := state.Memory{Applied: snapshot.Summary{Contents: &snapshot.Contents{}}}
	moved := state.Moves{Task: task, Instances: []state.Movement{{Key: "web-1"}}}
	_, err := s.InstanceID(ctx)
	must(t, err)
	_, err = s.SaveProgress(ctx, &state.Progress{Task: task})
	must(t, errors.Join(err,
		s.SaveOverride(ctx, state.Override{Name: task}), s.SaveStateVersion(ctx, task, state.StateVersion{}),
		s.SaveRun(ctx, run, []byte("out"), memory, PutApplied(task, memory)...), s.SaveOpenRun(ctx, open, moved, OutputPart{}), s.SaveMoves(ctx, moved),
		s.SaveAbsence(ctx, state.Absence{Task: task}),
		s.SaveAct(ctx, state.Act{ID: run.ID}), s.SaveAct(ctx, state.Act{ID: run.ID, Outcome: state.Forbidden})))
}

// has lists the keys with a prefix, with a * for each ID.
func has(t *testing.T, s *Store, prefix string) string {
	keys, err := s.db.Keys(t.Context(), prefix)
	must(t, err)
	keys = slices.DeleteFunc(keys, func(key string) bool { return strings.HasPrefix(key, "versions/") })
	return regexp.MustCompile(`[0-9a-f-]{36}`).ReplaceAllString(strings.Join(keys, " "), "*")
}

const (
	historyKeys = "audit/acts/*/record audit/denials/*/record"
	webKeys     = "tasks/web/applied/0001 tasks/web/logs/*/0001 tasks/web/mark tasks/web/memory tasks/web/open/* tasks/web/open/*/intended tasks/web/runs/*"
)

func TestAStoreIsCarriedOverWholeAndOnce(t *testing.T) {
	c, ctx, own := newTestCluster(t), t.Context(), openBolt(t)
	fill(t, own, "web")
	must(t, c.one.SaveMemory(ctx, "web", state.Memory{Announced: "theirs"}))
	member := c.member(own)
	must(t, member.CarryOver(ctx))
	same(t, has(t, member, ""), "absent/web/since "+historyKeys+" moves/*/record overrides/web/override progress/web/progress "+webKeys)

	must(t, errors.Join(member.DropOverride(ctx, "web"), member.CarryOver(ctx)))
	c.shows(member, "[]theirs&{ 0 0  }")
}

func TestWhatARenameAndADeletionLeave(t *testing.T) {
	ctx, s := t.Context(), New(&kv.Memory{}, history)
	fill(t, s, "old")
	must(t, errors.Join(s.Rename(ctx, "old", "web"), s.Rename(ctx, "old", "web")))
	const lasting = historyKeys + " instance moves/*/record moves/*/record overrides/old/override"
	same(t, has(t, s, ""), lasting+" "+webKeys)
	kept, err := s.Runs(ctx, "web", 1)
	must(t, err)
	same(t, kept[0].Task, "web")

	must(t, s.Forget(ctx, "web"))
	same(t, has(t, s, ""), lasting)
	must(t, s.Prune(ctx, time.Now().Add(Retention+time.Hour)))
	same(t, has(t, s, ""), "instance overrides/old/override")
}

func TestAFencedWriteFailsOnceTheClaimIsLost(t *testing.T) {
	ctx, scope := t.Context(), consulScope(t)
	session, err := lease.NewSession(ctx, scope, "test", time.Hour)
	must(t, err)
	defer session.Close()
	claim, err := session.Acquire(ctx, lease.Request{Base: "claim", Unwatched: true})
	must(t, err)
	s := New(kv.InConsul(scope, "cluster/"), history).Fenced(claim)
	must(t, s.SaveMemory(ctx, "web", state.Memory{Announced: "first"}))

	_, err = scope.Client.Session().Destroy(session.ID, nil)
	must(t, err)
	same(t, failure.CodeOf(s.SaveMemory(ctx, "web", state.Memory{Announced: "second"})), failure.SessionInvalidated)
	memory, err := s.Memory(ctx, "web")
	must(t, err)
	same(t, memory.Announced, "first")
}
