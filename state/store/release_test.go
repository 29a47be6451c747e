package store

import (
	"context"
	"encoding/json"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/internal/lease"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

// These tests open what each release's own binary stored. If one fails, mend the
// code: operators have such stores.

func TestAReleasesStoreOpensWhole(t *testing.T) {
	testenv.OnReleases(t, "daemon", func(t *testing.T, recording testenv.Recording) {
		dir := t.TempDir()
		recording.Unpack(t, dir)
		store, err := Open(filepath.Join(dir, "sync-tasks"), 100)
		must(t, err)
		defer store.Close()

		records := map[string][]byte{}
		pairs, err := store.db.List(t.Context(), "")
		must(t, err)
		for _, pair := range pairs {
			records[pair.Key] = pair.Value
		}
		checkRecords(t, store, records)
		checkMeaning(t, store)

		overrides, err := store.Overrides(t.Context())
		must(t, err)
		same(t, len(overrides), 3)
		same(t, overrides["off"].Enabled, new(false))
		same(t, overrides["gone"].Deleted, true)
	})
}

func TestAReleasesClusterStoreOpensWhole(t *testing.T) {
	testenv.OnReleases(t, "cluster", func(t *testing.T, recording testenv.Recording) {
		const prefix = "consul-terraform-sync/lockstep/clusters/test/store/"
		scope, dump := restoreConsul(t, recording)
		records := map[string][]byte{}
		for _, key := range dump.Keys {
			if name, found := strings.CutPrefix(key.Key, prefix); found {
				records[name] = key.Value()
			}
		}
		store := New(kv.InConsul(scope, prefix), 100)
		checkRecords(t, store, records)
		checkMeaning(t, store)
	})
}

func TestAReleasesLedgersOpenWhole(t *testing.T) {
	testenv.OnReleases(t, "daemon", func(t *testing.T, recording testenv.Recording) {
		scope, dump := restoreConsul(t, recording)
		ledgers := map[string]state.Ledger{} // by task
		for _, key := range dump.Keys {
			if prefix, found := strings.CutSuffix(key.Key, "/ledger"); found {
				ledger, err := NewLedgerStore(kv.InConsul(scope, prefix+"/"), filepath.Join(t.TempDir(), "absent")).Load(t.Context())
				must(t, err)
				stored, err := kv.Decode[storedLedger](key.Value()) // for what only the store itself reads
				must(t, err)
				stored.Ledger = ledger
				testenv.Keeps(t, key.Key, storedValue(t, key.Value()), stored)
				task, _, _ := strings.Cut(path.Base(prefix), ".")
				ledgers[task] = ledger
			}
		}
		same(t, ledgers["web"].LastSeen.Resources, 2)
		same(t, ledgers["web"].Journal, nil)
		same(t, ledgers["killed"].Journal.Entries, []state.JournalEntry{
			{Address: `module.killed.device_object.member["killed-2"]`, Action: state.Create, Step: state.StepStarted},
		})
	})
}

func restoreConsul(t *testing.T, recording testenv.Recording) (lease.Scope, testenv.Dump) {
	var dump testenv.Dump
	recording.Decode(t, testenv.RecordedConsul, &dump)
	server := testenv.StartConsul(t)
	server.Restore(dump)
	client, err := consul.New(config.Consul{Address: server.Address})
	must(t, err)
	return lease.Scope{Client: client}, dump
}

// storedValue is a record's value as it was written, untouched by today's types.
func storedValue(t *testing.T, stored []byte) json.RawMessage {
	value, err := kv.Decode[json.RawMessage](stored)
	must(t, err)
	return value
}

// checkRecords reads each stored record through the Store, and checks that no field is lost or changed.
func checkRecords(t *testing.T, store *Store, records map[string][]byte) {
	ctx := t.Context()
	for key, stored := range records {
		var value any
		var err error
		if kindOf(key).pattern == "" && !strings.HasPrefix(key, "versions/") {
			t.Errorf("the table of kinds lacks %s", key)
		}
		switch parts := strings.Split(key, "/"); {
		case key == "instance":
			value, err = store.InstanceID(ctx)
		case parts[0] == "overrides":
			value, err = store.Override(ctx, parts[1])
		case parts[0] == "tasks" && parts[2] == "memory":
			value, err = store.Memory(ctx, parts[1])
		case parts[0] == "tasks" && parts[2] == "runs":
			value, err = store.Run(ctx, parts[1], parts[3])
		case parts[0] == "tasks" && parts[2] == "logs":
			value, err = store.Output(ctx, parts[1], parts[3])
		case parts[0] == "tasks" && parts[2] == "mark":
			value, err = store.StateVersion(ctx, parts[1])
		case parts[0] == "tasks" && parts[2] == "applied":
			value, err = appliedOf(ctx, store, parts[1])
		case parts[0] == "audit":
			value, err = kv.Load[state.Act](ctx, store.db, key)
		case parts[0] == "moves":
			value, err = kv.Load[state.Moves](ctx, store.db, key)
		case parts[0] == "versions":
			value, err = kv.Load[struct {
				Stamp   int64 `json:"stamp"`
				Deleted bool  `json:"deleted,omitempty"`
			}](ctx, store.db, key)
		case parts[0] == "tasks" && parts[2] == "open" && kindOf(key) == intended:
			value, err = kv.Load[state.Moves](ctx, store.db, key)
		case parts[0] == "tasks" && parts[2] == "open":
			value, err = kv.Load[state.Run](ctx, store.db, key)
		default:
			t.Fatalf("nothing reads %s", key)
		}
		must(t, err)
		testenv.Keeps(t, key, storedValue(t, stored), value)
	}
}

// appliedOf reads what a task last applied by way of its memory.
func appliedOf(ctx context.Context, store *Store, task string) (storedApplied, error) {
	memory, err := store.Memory(ctx, task)
	if err != nil || memory.Applied.Contents == nil {
		return storedApplied{}, err
	}
	return storedApplied{memory.Applied.Digest, *memory.Applied.Contents}, nil
}

// checkMeaning checks that the fields still mean what happened at the site.
func checkMeaning(t *testing.T, store *Store) {
	runs, err := store.Runs(t.Context(), "web", 100)
	must(t, err)
	if len(runs) != 3 {
		t.Fatalf("task web has %d runs, want 3", len(runs))
	}
	mended, failed, first := runs[0], runs[1], runs[2]
	same(t, []state.Result{first.Result, failed.Result, mended.Result}, []state.Result{state.Succeeded, state.Failed, state.Succeeded})
	same(t, []state.TriggerKind{first.Trigger.Kind, failed.Trigger.Kind, mended.Trigger.Kind}, []state.TriggerKind{state.TriggerStart, state.TriggerChange, state.TriggerManual})
	same(t, strings.Contains(failed.Error.Error(), "the API key has expired"), true)
	same(t, mended.Counts, state.Counts{Add: 1})
	same(t, mended.Changes, []state.Change{{Address: `module.web.device_object.member["web-2"]`, Action: state.Create}})

	held, err := store.Memory(t.Context(), "held")
	must(t, err)
	same(t, held.Applied.Sources[`service "held"`].Count, 2)
	same(t, held.Hold.Reason.Code, failure.GuardTripped)
	same(t, held.Hold.Plan.Counts, state.Counts{Destroy: 1})
	same(t, strings.Contains(held.Hold.Plan.Text, `["held-2"] will be destroyed`), true)

	made, err := store.Override(t.Context(), "made")
	must(t, err)
	same(t, strings.Contains(string(made.Task), "through the API"), true)
}
