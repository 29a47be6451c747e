package order

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/controller/internal/taskset"
	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/state/store"
)

// counting counts the records that are read.
type counting struct {
	kv.Memory
	read int
}

func (c *counting) Get(ctx context.Context, key string) ([]byte, error) {
	c.read++
	return c.Memory.Get(ctx, key)
}

func (c *counting) List(ctx context.Context, prefix string) ([]kv.Pair, error) {
	pairs, err := c.Memory.List(ctx, prefix)
	c.read += len(pairs)
	return pairs, err
}

// member has the tasks p0 to p99, which depend on fw. What is saved in records comes from another member.
type member struct {
	*Tracker
	t       *testing.T
	db      *counting
	records *store.Store
	woken   []string
}

func linksOf(dependents int) map[string]taskset.Links {
	links, before := map[string]taskset.Links{}, []string{}
	for i := range dependents {
		name := fmt.Sprint("p", i)
		links[name], before = taskset.Links{Dependencies: []taskset.Dependency{{Name: "fw"}}}, append(before, name)
	}
	links["fw"] = taskset.Links{Dependents: before}
	return links
}

func newMember(t *testing.T) *member {
	m := &member{t: t, db: &counting{}}
	m.records = store.New(m.db, 1)
	m.Tracker = NewTracker(m.records, true, func(tasks []string) { m.woken = append(m.woken, tasks...) })
	m.SetLinks(linksOf(100))
	for task := range linksOf(100) {
		m.save(state.Progress{Task: task, Ready: true})
	}
	m.must(m.Refresh(t.Context(), "fw"))
	m.woken, m.db.read = nil, 0
	return m
}

func (m *member) must(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

func (m *member) save(p state.Progress) {
	_, err := m.records.SaveProgress(m.t.Context(), &p)
	m.must(err)
}

func (m *member) hear(p state.Progress) {
	m.save(p)
	m.must(m.RefreshAll(m.t.Context()))
}

func (m *member) wakes(after, want string) {
	m.t.Helper()
	slices.Sort(m.woken)
	got := strings.Join(slices.Compact(m.woken), " ")
	if strings.Count(got, "p") == 100 {
		got = "the dependents"
	}
	m.woken = nil
	if got != want {
		m.t.Errorf("%s woke %q, want %q", after, got, want)
	}
}

func TestNewsWakesOnlyTheTasksThatItConcerns(t *testing.T) {
	m := newMember(t)
	m.WakeOn("p1", []string{"a"})
	m.WakeOn("p2", []string{"b"})
	m.WakeOn("fw", []string{"c"})
	m.wakes("beginning to wait", "fw p1 p2")
	m.WakeOn("p1", []string{"a"})
	m.wakes("waiting on", "")

	fw := state.Progress{Task: "fw", Ready: true, Instances: map[string]string{"a": "", "z": "10.0.0.9:80"}}
	m.hear(fw)
	m.wakes("an intent", "p1")
	fw.Instances["a"] = "10.0.0.1:80"
	m.hear(fw)
	m.wakes("an addition", "p1")
	fw.Evicts = []string{"b"}
	m.hear(fw)
	m.wakes("an eviction", "p2")
	fw.Outputs = "new"
	m.hear(fw)
	m.wakes("new outputs", "the dependents")
	fw.Unsettled = true
	m.hear(fw)
	m.wakes("an apply that may change them", "")
	fw.Unsettled = false
	m.hear(fw)
	m.wakes("its end", "the dependents")

	m.hear(state.Progress{Task: "p3", Ready: true, Instances: map[string]string{"d": ""}})
	m.wakes("another instance of a dependent", "")
	m.hear(state.Progress{Task: "p3", Ready: true, Instances: map[string]string{"c": ""}})
	m.wakes("the awaited one", "fw")

	m.NoteWatched("fw", map[string]bool{"a": true}, map[string]bool{"a": true, "b": true})
	m.wakes("watching one more", "p2")
	m.NoteWatched("fw", nil, map[string]bool{"b": true})
	m.wakes("a first answer that lacks one", "p1")

	m.SetLinks(linksOf(101))
	m.wakes("a new task", "fw p100")
}

func TestADependentReadsOnlyWhatBearsOnIt(t *testing.T) {
	m := newMember(t)
	m.save(state.Progress{Task: "fw", Instances: map[string]string{"a": "10.0.0.1:80"}})
	m.must(m.Refresh(t.Context(), "p1"))
	if _, progress := m.View("p1"); progress["fw"].Instances["a"] != "10.0.0.1:80" || m.db.read != 2 {
		t.Errorf("after reading %d records it has %v", m.db.read, progress)
	}

	m.save(state.Progress{Task: "p50", Instances: map[string]string{"a": ""}})
	m.must(m.Refresh(t.Context(), "fw"))
	if _, progress := m.View("fw"); len(progress["p50"].Instances) != 1 {
		t.Errorf("the dependency has missed a dependent's intent: %v", progress["p50"])
	}
}
