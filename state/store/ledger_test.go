package store

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/internal/lease"
	"github.com/lockstep-sync/lockstep/state"
)

// host keeps one ledger, by a clock of its own.
type host struct {
	t      *testing.T
	scope  lease.Scope
	prefix string
	file   string
	skew   time.Duration
}

// open begins a run, and returns the name of the ledger that it finds.
func (h host) open() (LedgerStore, string) {
	s := NewLedgerStore(kv.InConsul(h.scope, h.prefix), h.file)
	s.writer.now = func() time.Time { return time.Now().Add(h.skew) }
	ledger, err := s.Load(h.t.Context())
	must(h.t, err)
	if ledger.LastSeen == nil {
		return s, ""
	}
	return s, ledger.LastSeen.Lineage
}

// run saves a ledger for each word. A word that starts with "unsent" does not
// reach Consul, and one that starts with "unanswered" does, and seems not to.
// One that starts with "open" has a journal, and "doubt" has a create in doubt.
func (h host) run(names string) {
	s, _ := h.open()
	for name := range strings.FieldsSeq(names) {
		s.db = unreliable{kv.InConsul(h.scope, h.prefix), name}
		ledger := state.Ledger{LastSeen: &state.StateVersion{Lineage: name}}
		if strings.HasPrefix(name, "open") {
			ledger.Journal = &state.Journal{}
		}
		if name == "doubt" {
			ledger.Orphans = map[string]state.Orphan{"a.b": {}}
		}
		if _, err := s.Save(h.t.Context(), ledger); (err != nil) != strings.HasPrefix(name, "un") {
			h.t.Fatalf("saving %s: %v", name, err)
		}
	}
}

func (h host) follow() {
	_, err := NewLedgerStore(kv.InConsul(h.scope, h.prefix), h.file).Follow(h.t.Context())
	must(h.t, err)
}

// unreliable treats a write as the word says; see run.
type unreliable struct {
	kv.Store
	word string
}

func (u unreliable) Commit(ctx context.Context, writes ...kv.Pair) error {
	away := errors.New("Consul is away")
	switch {
	case strings.HasPrefix(u.word, "unsent"):
		return away
	case strings.HasPrefix(u.word, "unanswered"):
		return errors.Join(u.Store.Commit(ctx, writes...), away)
	}
	return u.Store.Commit(ctx, writes...)
}

// plain is a ledger as a release stores it that knows of no writers.
func (h host) plain(name string) []byte {
	return kv.Encode(state.Ledger{Updated: time.Now().Add(h.skew), LastSeen: &state.StateVersion{Lineage: name}})
}

func (h host) put(value []byte) {
	_, err := h.scope.Txn(h.t.Context(), &api.KVTxnOp{Verb: api.KVSet, Key: h.prefix + ledgers.key(), Value: value})
	must(h.t, err)
}

func (h host) wipe() {
	must(h.t, kv.InConsul(h.scope, h.prefix).Commit(h.t.Context(), kv.Delete("")))
}

func (h host) get() []byte {
	pairs, err := h.scope.Txn(h.t.Context(), &api.KVTxnOp{Verb: api.KVGet, Key: h.prefix + ledgers.key()})
	must(h.t, err)
	return pairs[0].Value
}

func TestALedgerShowsThatConsulHasLostData(t *testing.T) {
	scope := consulScope(t)
	restoreAfter := func(names string) func(here, there host) {
		return func(here, there host) {
			there.run("theirs")
			backup := there.get()
			here.run(names)
			there.put(backup)
		}
	}
	for name, c := range map[string]struct {
		history func(here, there host)
		want    bool
	}{
		"a first run":                {func(host, host) {}, false},
		"another has run since":      {func(here, there host) { here.run("open ours"); there.run("theirs") }, false},
		"an older release ran since": {func(here, there host) { here.run("ours"); there.put(there.plain("theirs")) }, false},
		"a write was not sent":       {func(here, _ host) { here.run("ours unsent") }, false},
		"a wipe":                     {func(here, _ host) { here.run("open ours"); here.wipe() }, true},
		"an older snapshot":          {restoreAfter("open ours"), true},
		"one after a run has died":   {restoreAfter("open"), true},
		"it was deleted on purpose": {func(here, _ host) {
			here.run("ours")
			s, _ := here.open()
			must(here.t, s.Delete(here.t.Context()))
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			here := host{t: t, scope: scope, prefix: t.Name() + "/", file: filepath.Join(t.TempDir(), "ledger"), skew: time.Hour}
			c.history(here, host{t: t, scope: scope, prefix: here.prefix, file: filepath.Join(t.TempDir(), "ledger")})
			s, _ := here.open()
			same(t, s.WentBack(), c.want)
		})
	}
}

func TestTheLaterLedgerIsChosenWhateverTheClocksSay(t *testing.T) {
	scope := consulScope(t)
	for name, c := range map[string]struct {
		history func(here, there host)
		want    string
	}{
		"only the file":              {func(here, _ host) { here.run("unsent") }, "unsent"},
		"the file follows another":   {func(here, there host) { there.run("theirs"); here.run("unsent") }, "unsent"},
		"the file follows its own":   {func(here, _ host) { here.run("ours unsent") }, "unsent"},
		"the file follows a file":    {func(here, there host) { there.run("theirs"); here.run("unsent1"); here.run("unsent2") }, "unsent2"},
		"an answer was lost":         {func(here, _ host) { here.run("ours unanswered unsent") }, "unsent"},
		"Consul came back":           {func(here, _ host) { here.run("unsent ours") }, "ours"},
		"another has run since":      {func(here, there host) { here.run("ours unsent"); there.run("theirs") }, "theirs"},
		"another made the first":     {func(here, there host) { here.run("unsent"); there.run("theirs") }, "theirs"},
		"an older release ran since": {func(here, there host) { here.run("ours unsent"); there.put(there.plain("theirs")) }, "theirs"},
		"an older release ran first": {func(here, there host) { there.put(there.plain("theirs")); here.run("unsent") }, "unsent"},
		"Consul was restored": {func(here, there host) {
			there.run("theirs")
			backup := there.get()
			here.run("ours unsent")
			there.put(backup)
		}, "unsent"},
		"a run died, and Consul was wiped":  {func(here, _ host) { here.run("open1 open2"); here.wipe() }, "open2"},
		"a run ended, and Consul was wiped": {func(here, _ host) { here.run("open ours"); here.wipe() }, ""},
		"a doubt, and Consul was wiped":     {func(here, _ host) { here.run("open doubt"); here.wipe() }, "doubt"},
		"another has settled a doubt, and Consul was wiped": {func(here, there host) {
			here.run("doubt")
			there.run("theirs")
			here.follow()
			here.wipe()
		}, ""},
		"another's run has died too, and Consul was wiped": {func(here, there host) {
			here.run("open1")
			there.run("open2")
			here.follow()
			here.wipe()
		}, "open2"},
		"a file that is ahead was followed": {func(here, _ host) { here.run("ours unsent"); here.follow() }, "unsent"},
		"another has recovered a run":       {func(here, there host) { here.run("open"); there.run("theirs") }, "theirs"},
		"a run died, and Consul was restored": {func(here, there host) {
			here.run("ours")
			backup := there.get()
			here.run("open")
			there.put(backup)
		}, "open"},
		"a dead run's ledger was deleted": {func(here, _ host) {
			here.run("open")
			s, _ := here.open()
			must(here.t, s.Delete(here.t.Context()))
		}, ""},
		"an older release left the file": {func(here, _ host) {
			here.put(here.plain("ours"))
			must(here.t, os.WriteFile(here.file, here.plain("unsent"), 0o600))
		}, "unsent"},
	} {
		for _, skew := range []time.Duration{-time.Hour, time.Hour} {
			t.Run(name+"/"+skew.String(), func(t *testing.T) {
				here := host{t: t, scope: scope, prefix: t.Name() + "/", file: filepath.Join(t.TempDir(), "ledger"), skew: skew}
				there := host{t: t, scope: scope, prefix: here.prefix, file: filepath.Join(t.TempDir(), "ledger")}
				c.history(here, there)
				_, got := here.open()
				same(t, got, c.want)
			})
		}
	}
}
