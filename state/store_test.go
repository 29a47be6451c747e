package state

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/uuid"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/lease"
	"github.com/lockstep-sync/lockstep/internal/testenv"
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
	t.Run("Consul", func(t *testing.T) { test(t, OpenConsul(consulScope(t), "cluster/", history)) })
}

func newRun(task string) Run {
	return Run{ID: uuid.Must(uuid.NewV7()).String(), Task: task, Result: Succeeded}
}

func TestRunsAreKeptWholeAndPruned(t *testing.T) {
	onBothStores(t, func(t *testing.T, s *Store) {
		ctx := t.Context()
		output := make([]byte, 1<<20) // which can't be compressed into one of Consul's values
		_, _ = rand.NewChaCha8([32]byte{}).Read(output)
		var runs []Run
		memory := Memory{Announced: "held", LastSuccess: time.Unix(5, 0)}
		for range history + 2 {
			runs = append([]Run{newRun("web")}, runs...)
			must(t, s.SaveRun(ctx, runs[0], output, memory))
		}
		must(t, s.SaveRun(ctx, newRun("web2"), nil, Memory{}))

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
		keys, err := s.db.keys(ctx, taskKey("web"))
		must(t, err)
		same(t, len(keys), 1+history*(1+len(output)/logChunk))

		must(t, s.Forget(ctx, "web"))
		keys, err = s.db.keys(ctx, "tasks/")
		must(t, err)
		same(t, len(keys), 2)
	})
}

func TestOverrides(t *testing.T) {
	onBothStores(t, func(t *testing.T, s *Store) {
		other := Override{Name: "web2", Task: []byte(`{"name":"web2"}`), Enabled: new(false)}
		must(t, errors.Join(s.SaveOverride(t.Context(), Override{Name: "web"}), s.SaveOverride(t.Context(), other), s.DropOverride(t.Context(), "web")))
		got, err := s.Overrides(t.Context())
		must(t, err)
		same(t, got, map[string]Override{"web2": other})
	})
}

func TestARecordOfALaterFormatIsRefused(t *testing.T) {
	s := openBolt(t)
	must(t, s.db.commit(t.Context(), []write{{memoryKey("web"), []byte(`{"version":2,"value":{}}`)}}))
	if _, err := s.Memory(t.Context(), "web"); !strings.Contains(fmt.Sprint(err), "format 2") {
		t.Error(err)
	}
}

func TestAStoreIsCarriedOverOnce(t *testing.T) {
	ctx, local, shared := t.Context(), openBolt(t), OpenConsul(consulScope(t), "cluster/", history)
	run := newRun("web")
	must(t, errors.Join(local.SaveRun(ctx, run, []byte("out"), Memory{}), local.SaveOverride(ctx, Override{Name: "web"}), local.CarryOver(ctx, shared)))
	output, err := shared.Output(ctx, "web", run.ID)
	must(t, err)
	same(t, string(output), "out")

	must(t, errors.Join(shared.DropOverride(ctx, "web"), local.CarryOver(ctx, shared)))
	overrides, err := shared.Overrides(ctx)
	must(t, err)
	same(t, len(overrides), 0)
}

func TestAFencedWriteFailsOnceTheClaimIsLost(t *testing.T) {
	ctx, scope := t.Context(), consulScope(t)
	session, err := lease.NewSession(ctx, scope, "test", time.Hour)
	must(t, err)
	defer session.Close()
	claim, err := session.Acquire(ctx, lease.Request{Base: "claim", Unwatched: true})
	must(t, err)
	s := OpenConsul(scope, "cluster/", history).Fenced(claim)
	must(t, s.SaveMemory(ctx, "web", Memory{Announced: "first"}))

	_, err = scope.Client.Session().Destroy(session.ID, nil)
	must(t, err)
	same(t, failure.CodeOf(s.SaveMemory(ctx, "web", Memory{Announced: "second"})), failure.SessionInvalidated)
	memory, err := s.Memory(ctx, "web")
	must(t, err)
	same(t, memory.Announced, "first")
}

func TestOutputKeepsItsHeadAndTail(t *testing.T) {
	var o Output
	o.Close()
	for i := range 500_000 {
		fmt.Fprintln(&o, "line", i)
	}
	var followed strings.Builder
	must(t, o.Follow(t.Context(), &followed))
	got := string(o.Bytes())
	if len(got) > 1<<20 || !strings.HasPrefix(got, "line 0\n") || !strings.HasSuffix(got, "line 499999\n") || !strings.Contains(got, "bytes left out") || followed.String() != got {
		t.Errorf("%d bytes, from %.20q", len(got), got)
	}
}
