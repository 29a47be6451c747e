package store

import (
	"crypto/rand"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/internal/lease"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// testCluster is two members' stores, and that of a member of the first release.
type testCluster struct {
	t                 *testing.T
	scope             lease.Scope
	one, two, release *Store
}

func newTestCluster(t *testing.T) *testCluster {
	c := &testCluster{t: t, scope: consulScope(t)}
	c.release = New(kv.InConsul(c.scope, "cluster/"), history)
	c.one, c.two = c.member(openBolt(t)), c.member(openBolt(t))
	return c
}

func (c *testCluster) member(own *Store) *Store {
	s, err := own.InCluster(c.t.Context(), Cluster{Consul: kv.InConsul(c.scope, "cluster/")})
	must(c.t, err)
	return s
}

func (c *testCluster) reconcile(s *Store) int {
	_, restored, err := s.Reconcile(c.t.Context(), 0)
	must(c.t, err)
	return restored
}

// backUp returns a function that takes Consul's keys back to this moment.
func (c *testCluster) backUp() (restore func()) {
	pairs, _, err := c.scope.Client.KV().List("", nil)
	must(c.t, err)
	return func() {
		_, err := c.scope.Client.KV().DeleteTree("", nil)
		must(c.t, err)
		for _, pair := range pairs {
			_, err := c.scope.Client.KV().Put(&api.KVPair{Key: pair.Key, Value: pair.Value}, nil)
			must(c.t, err)
		}
	}
}

func (c *testCluster) shows(s *Store, want string) {
	c.t.Helper()
	overrides, err := s.Overrides(c.t.Context())
	must(c.t, err)
	memory, err := s.Memory(c.t.Context(), "web")
	must(c.t, err)
	mark, err := s.StateVersion(c.t.Context(), "web")
	must(c.t, err)
	same(c.t, fmt.Sprint(slices.Sorted(maps.Keys(overrides)), memory.Announced, mark), want)
}

func TestMembersOutliveAWipeAndARestore(t *testing.T) {
	c, ctx := newTestCluster(t), t.Context()
	wipe := c.backUp()
	must(t, c.release.SaveOverride(ctx, state.Override{Name: "old"}))
	must(t, c.one.SaveOverride(ctx, state.Override{Name: "deleted"}))
	must(t, c.one.SaveMemory(ctx, "web", state.Memory{Announced: "early"}))
	c.shows(c.one, "[deleted old]early<nil>")
	restore := c.backUp()

	must(t, c.one.DropOverride(ctx, "deleted"))
	must(t, c.one.SaveOverride(ctx, state.Override{Name: "new"}))
	must(t, c.one.SaveMemory(ctx, "web", state.Memory{Announced: "late"}))
	must(t, c.one.SaveStateVersion(ctx, "web", state.StateVersion{Serial: 7}))
	same(t, c.reconcile(c.two), 0)
	const latest = "[new old]late&{ 7 0  }"
	for _, lose := range []func(){restore, wipe} {
		lose()
		c.shows(c.two, latest) // though it never wrote them, and before they are restored
		same(t, c.reconcile(c.two) > 0, true)
		same(t, c.reconcile(c.one), 0)
		c.shows(c.release, latest)
		memory, err := c.one.Memory(ctx, "web")
		must(t, err)
		same(t, memory.Applied.Rewind != nil, true)
	}
}

func TestAMemberThatWasAwayBringsNothingBack(t *testing.T) {
	c, ctx, own := newTestCluster(t), t.Context(), openBolt(t)
	wipe := c.backUp()
	for _, name := range []string{"a", "b"} {
		must(t, c.member(own).SaveOverride(ctx, state.Override{Name: name}))
	}
	must(t, c.member(own).SaveMemory(ctx, "web", state.Memory{Announced: "held"}))
	must(t, c.one.DropOverride(ctx, "a"))
	must(t, c.one.Forget(ctx, "web"))
	must(t, c.release.DropOverride(ctx, "b"))
	c.shows(c.one, "[]<nil>")

	wipe()
	c.reconcile(c.one)
	back := c.member(own)
	same(t, c.reconcile(back), 0)
	c.shows(back, "[]<nil>")
}

func TestWhatWasAppliedIsKeptWholeAndOnlyForItsOwnMemory(t *testing.T) {
	whole := &snapshot.Contents{Entries: map[string][]snapshot.Entry{}, Data: &snapshot.Snapshot{Services: map[string]snapshot.Instance{}}}
	for range 10_000 { // with IDs that can't be compressed into one of Consul's values
		i := snapshot.Instance{ID: rand.Text(), Node: rand.Text(), NodeID: rand.Text()}
		whole.Data.Services[i.Key()], whole.Entries["web"] = i, append(whole.Entries["web"], snapshot.Entry{Subject: i.Node, ID: i.ID})
	}
	onBothStores(t, func(t *testing.T, s *Store) {
		memory := state.Memory{Applied: snapshot.Summary{Digest: "d", Sources: map[string]snapshot.Source{"web": {Count: 10_000}}, Contents: whole}}
		must(t, s.SaveMemory(t.Context(), "web", memory, PutApplied("web", memory)...))
		for _, digest := range []string{"d", "written by a release"} {
			memory.Applied.Digest = digest
			must(t, s.SaveMemory(t.Context(), "web", memory))
			stored, err := s.Memory(t.Context(), "web")
			must(t, err)
			same(t, reflect.DeepEqual(stored.Applied.Contents, whole), digest == "d")
			same(t, stored.Applied.Contents == nil, digest != "d")
		}
	})
}

func TestACopyFollowsWhatAnEarlierReleaseWrites(t *testing.T) {
	c, ctx := newTestCluster(t), t.Context()
	wipe := c.backUp()
	for _, announced := range []string{"early", "late"} {
		must(t, c.release.SaveMemory(ctx, "web", state.Memory{Announced: announced}))
		c.shows(c.one, "[]"+announced+"<nil>")
	}
	wipe()
	c.shows(c.one, "[]late<nil>")
}

func TestAMemoryThatWouldMisleadAnEarlierReleaseHasAFormatThatItRefuses(t *testing.T) {
	c, ctx := newTestCluster(t), t.Context()
	wipe := c.backUp()
	for name, test := range map[string]struct {
		memory state.Memory
		format string
	}{
		"plain":    {state.Memory{Hold: &state.Hold{Reason: failure.New(failure.GuardTripped, "held")}}, `{"version":1,`},
		"in-doubt": {state.Memory{Device: state.Device{HasDoubts: true}}, `{"version":2,`},
		"lost":     {state.Memory{Timers: state.Timers{Unreturned: map[string]time.Time{"a": time.Now()}}}, `{"version":2,`},
	} {
		must(t, c.one.SaveMemory(ctx, name, test.memory))
		for _, lose := range []func(){func() {}, wipe} {
			lose()
			c.reconcile(c.one)
			stored, err := c.release.db.Get(ctx, memories.key(name))
			must(t, err)
			same(t, string(stored[:len(test.format)]), test.format)
			_, err = c.two.Memory(ctx, name)
			must(t, err)
		}
	}
}
