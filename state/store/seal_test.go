package store

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/state"
)

const secretTask = `{"module":"./m","variables":{"psk":"hush"}}`

// sealingCluster is a Consul, a backend for the keys, and a list of older members.
type sealingCluster struct {
	*testCluster
	keys  map[string][]byte
	down  error
	older []string
}

func newSealingCluster(t *testing.T) *sealingCluster {
	return &sealingCluster{testCluster: newTestCluster(t), keys: map[string][]byte{}}
}

func (c *sealingCluster) KeyScope(task string) string { return task }

func (c *sealingCluster) LoadKey(_ context.Context, task, id string) ([]byte, error) {
	if key := c.keys[task+"/"+id]; key != nil && c.down == nil {
		return key, nil
	}
	return nil, errors.New("no key")
}

func (c *sealingCluster) SaveKey(_ context.Context, task, id string, key []byte) error {
	if c.down == nil {
		c.keys[task+"/"+id] = key
	}
	return c.down
}

func (c *sealingCluster) start(own *Store) *Store {
	s, err := own.InCluster(c.t.Context(), Cluster{
		Consul: kv.InConsul(c.scope, "cluster/"), Keys: c, OlderMembers: func(context.Context) ([]string, error) { return c.older, nil },
	})
	must(c.t, err)
	return s
}

func (c *sealingCluster) stored(task string) string {
	value, err := c.release.db.Get(c.t.Context(), overrides.key(task))
	must(c.t, err)
	return string(value)
}

// isSealed also checks that the record has a format which earlier releases refuse.
func (c *sealingCluster) isSealed(task string, want bool) {
	c.t.Helper()
	if stored := c.stored(task); strings.Contains(stored, "hush") == want || strings.HasPrefix(stored, `{"version":2,`) != want {
		c.t.Errorf("Consul has %s", stored)
	}
}

func (c *sealingCluster) opens(s *Store, task string) {
	c.t.Helper()
	all, err := s.Overrides(c.t.Context())
	must(c.t, err)
	same(c.t, string(all[task].Task)+all[task].Damage, secretTask)
}

func secretOverride(task string) state.Override {
	return state.Override{Name: task, Task: json.RawMessage(secretTask)}
}

func disabled(o state.Override) state.Override {
	o.Enabled = new(false)
	return o
}

func TestEachWayIntoConsulSeals(t *testing.T) {
	c, ctx, own := newSealingCluster(t), t.Context(), openBolt(t)
	one := c.start(own)
	must(t, own.SaveOverride(ctx, secretOverride("carried")))
	must(t, one.CarryOver(ctx))
	must(t, one.SaveOverride(ctx, secretOverride("made")))
	must(t, one.SaveOverride(ctx, state.Override{Name: "plain", Task: json.RawMessage(`{"module":"./m"}`)}))
	for _, task := range []string{"carried", "made"} {
		c.isSealed(task, true)
		c.opens(c.start(openBolt(t)), task)
	}
	same(t, len(c.keys), 2)
	same(t, c.stored("plain"), `{"version":1,"value":{"name":"plain","task":{"module":"./m"}}}`)
}

func TestSealingWaitsForTheLastOlderMember(t *testing.T) {
	c, ctx, own := newSealingCluster(t), t.Context(), openBolt(t)
	one := c.start(own)
	c.older = []string{"old"}
	must(t, c.release.SaveOverride(ctx, secretOverride("web")))
	must(t, one.SaveOverride(ctx, disabled(secretOverride("web"))))
	c.isSealed("web", false)

	must(t, own.SaveOverride(ctx, secretOverride("carried")))
	exposed, checked := one.CheckSeals(ctx)
	for _, err := range []error{checked, one.Seal(ctx, "web"), one.SaveOverride(ctx, secretOverride("new")), one.CarryOver(ctx)} {
		refusal, _ := errors.AsType[OlderMembersError](err)
		same(t, refusal, OlderMembersError{"old"})
	}
	same(t, strings.Join(exposed, "")+c.stored("new")+c.stored("carried"), "")

	c.older = nil
	exposed, err := one.CheckSeals(ctx)
	must(t, err)
	same(t, exposed, []string{"web"})
	must(t, one.Seal(ctx, "web"))
	c.isSealed("web", true)
	o, err := c.start(openBolt(t)).Override(ctx, "web")
	must(t, err)
	same(t, o, disabled(secretOverride("web")))
}

func TestAWipeCostsNoSealedTaskAndExposesNone(t *testing.T) {
	c, ctx := newSealingCluster(t), t.Context()
	wipe, one := c.backUp(), c.start(openBolt(t))
	must(t, one.SaveOverride(ctx, secretOverride("sealed")))
	must(t, c.release.SaveOverride(ctx, secretOverride("exposed")))
	c.opens(one, "exposed") // so that it has a copy

	wipe()
	clear(c.keys)
	same(t, c.reconcile(one), 2)
	_, err := one.CheckSeals(ctx)
	must(t, err)
	for _, task := range []string{"sealed", "exposed"} {
		c.isSealed(task, true)
		c.opens(c.start(openBolt(t)), task)
	}
}

func TestABackendThatIsDownStopsOnlyWhatNeedsIt(t *testing.T) {
	c, ctx, own := newSealingCluster(t), t.Context(), openBolt(t)
	must(t, c.start(own).SaveOverride(ctx, secretOverride("web")))
	c.down = errors.New("it is down")

	restarted := c.start(own)
	c.opens(restarted, "web")
	must(t, restarted.SaveOverride(ctx, disabled(secretOverride("web"))))
	same(t, errors.Is(restarted.SaveOverride(ctx, secretOverride("new")), c.down), true)
	same(t, c.stored("new"), "")

	newcomer := c.start(openBolt(t))
	all, err := newcomer.Overrides(ctx)
	must(t, err)
	same(t, strings.Contains(all["web"].Damage, "can't be had from the backend"), true)
	if err := newcomer.SaveOverride(ctx, state.Override{Name: "web", Enabled: new(true)}); err == nil {
		t.Error("a member that can't read the definition has dropped it")
	}

	c.down = nil
	_, err = newcomer.CheckSeals(ctx)
	must(t, err)
	c.opens(newcomer, "web")
}

func TestASealedDefinitionFitsOnlyItsOwnTask(t *testing.T) {
	c, ctx := newSealingCluster(t), t.Context()
	one := c.start(openBolt(t))
	must(t, one.SaveOverride(ctx, secretOverride("web")))
	must(t, c.release.db.Commit(ctx, kv.Pair{Key: overrides.key("other"), Value: []byte(strings.Replace(c.stored("web"), `"web"`, `"other"`, 1))}))
	o, err := one.Override(ctx, "other")
	must(t, err)
	same(t, o.Task == nil && o.Damage != "", true)
}

func TestAReadOnlyStoreShowsWhatAMemberWouldFindAndWritesNothing(t *testing.T) {
	c, ctx, own := newSealingCluster(t), t.Context(), openBolt(t)
	must(t, c.start(openBolt(t)).SaveOverride(ctx, secretOverride("sealed")))
	must(t, c.release.SaveMemory(ctx, "old", state.Memory{Announced: "held"}))
	must(t, own.SaveOverride(ctx, secretOverride("local")))
	before, err := c.release.db.List(ctx, "")
	must(t, err)

	s, err := own.InCluster(ctx, Cluster{Consul: kv.InConsul(c.scope, "cluster/"), Keys: c, ReadOnly: true})
	must(t, err)
	must(t, errors.Join(s.CarryOver(ctx), s.Rename(ctx, "old", "web")))
	c.opens(s, "sealed")
	c.opens(s, "local")
	c.shows(s, "[local sealed]held<nil>")

	after, err := c.release.db.List(ctx, "")
	must(t, err)
	same(t, after, before)
	same(t, len(c.keys), 1)
}
