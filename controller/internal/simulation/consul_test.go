package simulation

import (
	"cmp"
	"math/bits"
	"strconv"
	"time"

	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

// There are five instances, with the IDs a to e. Each is known by its place in a pool.
const instanceCount = 5

// idSet has a bit for each instance.
type idSet uint8

const everyInstance idSet = 1<<instanceCount - 1

func only(id int) idSet         { return 1 << id }
func (s idSet) has(id int) bool { return s&only(id) != 0 }
func (s idSet) size() int       { return bits.OnesCount8(uint8(s)) }

func (s idSet) each(yield func(id int) bool) {
	for id := range instanceCount {
		if s.has(id) && !yield(id) {
			return
		}
	}
}

func (s idSet) String() (text string) {
	for id := range s.each {
		text += idOf(id)
	}
	return text
}

func (w *world) someInstances() idSet { return idSet(w.random.IntN(int(everyInstance) + 1)) }

// mostInstances has each with a chance of three in four.
func (w *world) mostInstances() idSet {
	some := w.someInstances()
	return some | w.someInstances()
}

func idOf(id int) string  { return "abcde"[id : id+1] }
func keyOf(id int) string { return idOf(id) + ".node.dc1" }

// placeOf takes an ID or a key.
func placeOf(name string) int { return int(name[0] - 'a') }

// instance is what a module uses of one. The zero value is none.
type instance struct {
	host             uint8 // the last part of its address
	tagged, draining bool
}

func (i instance) address() string { return "10.0.0." + strconv.Itoa(int(i.host)) }

type pool [instanceCount]instance

func (p pool) where(is func(instance) bool) (ids idSet) {
	for id, i := range p {
		if i.host != 0 && is(i) {
			ids |= only(id)
		}
	}
	return ids
}

func (p pool) ids() idSet  { return p.where(func(instance) bool { return true }) }
func (p pool) live() idSet { return p.where(func(i instance) bool { return !i.draining }) }

func (p pool) at(host uint8) idSet { return p.where(func(i instance) bool { return i.host == host }) }

func (p pool) keeping(ids idSet) (kept pool) {
	for id := range ids.each {
		kept[id] = p[id]
	}
	return kept
}

// String is as in "[a1 b2* c3~]", where b is tagged and c is draining.
func (p pool) String() string {
	text := append(make([]byte, 0, 32), '[')
	for id := range p.ids().each {
		if len(text) > 1 {
			text = append(text, ' ')
		}
		text = strconv.AppendInt(append(text, idOf(id)...), int64(p[id].host), 10)
		if p[id].tagged {
			text = append(text, '*')
		}
		if p[id].draining {
			text = append(text, '~')
		}
	}
	return string(append(text, ']'))
}

// firstPort plus an instance's host is its port.
const firstPort = 8000

func (p pool) services() roster.Instances {
	services := roster.Instances{}
	for id := range p.ids().each {
		i := snapshot.Instance{ID: idOf(id), Name: "web", Node: "node", NodeDatacenter: "dc1", Status: "passing", Address: p[id].address(), Port: firstPort + int(p[id].host)}
		if p[id].tagged {
			i.Tags = []string{"blue"}
		}
		services[keyOf(id)] = i
	}
	return services
}

func poolOf(data *snapshot.Snapshot) (p pool) {
	if data == nil {
		return p
	}
	for _, i := range data.Services {
		p[placeOf(i.ID)] = instance{host: uint8(i.Port - firstPort), tagged: len(i.Tags) > 0, draining: i.Status == snapshot.Draining}
	}
	return p
}

type consul struct {
	registered pool
	hidden     idSet // by ACLs
	input      int   // a key for the modules, which triggers nothing
	invalid    bool  // that key is not text
	outage     *failure.Error
	index      uint64

	losses     uint64 // of its data so far, that its indexes have shown
	unreturned idSet  // since the latest of those
	lostAt     time.Time

	changes int                // so far
	leftIn  [instanceCount]int // the change in which each was last lost from sight
}

func (c *consul) visible() pool { return c.registered.keeping(everyInstance &^ c.hidden) }

// register leaves Consul with just some instances. Each new one has an address to itself.
func (c *consul) register(ids idSet) {
	c.registered = c.registered.keeping(ids)
	for id := range (ids &^ c.registered.ids()).each {
		c.registered[id].host = c.freeHost(uint8(id + 1))
	}
}

func (c *consul) freeHost(from uint8) uint8 {
	for c.registered.at(from) != 0 {
		from += 10
	}
	return from
}

func (w *world) changeConsul(change func(*consul)) {
	c := &w.consul
	before := c.visible().ids()
	change(c)
	c.unreturned &^= c.registered.ids()
	c.changes++
	c.index++
	for id := range (before &^ c.visible().ids()).each {
		c.leftIn[id] = c.changes
	}
	for _, t := range w.tasks {
		t.reading, t.outdated = nil, nil
	}
	w.tasks[0].note("  Consul has %s, hidden %q, input %d", c.registered, c.hidden, c.input)
	w.wake()
}

// reading is what Consul says to one task at some time.
type reading struct {
	consul
	visible   pool
	concealed idSet // registered, and hidden
	scheduled bool  // so that instances trigger nothing

	digests roster.Digests
	data    snapshot.Snapshot
	summary snapshot.Summary
	keys    map[string]bool
}

// query is the only one that a task makes.
const query = "web"

// watched is what the watches show.
func (t *task) watched() *reading { return cmp.Or(t.outdated, t.read()) }

func (t *task) read() *reading {
	if t.reading == nil {
		t.reading = t.readingOf(t.consul)
	}
	return t.reading
}

func (t *task) readingOf(c consul) *reading {
	r := &reading{consul: c, visible: c.visible().keeping(t.watches), concealed: c.registered.ids() & c.hidden & t.watches, keys: map[string]bool{}}
	r.scheduled = t.settings.Condition.Schedule != nil
	r.data = snapshot.Snapshot{Services: r.visible.services(), KV: map[string]string{"input": strconv.Itoa(c.input)}}
	rest, _, _ := r.DigestsWithoutInstances()
	r.digests = roster.Digests{All: r.visible.String() + rest, Trigger: r.visible.String()}
	if r.scheduled {
		r.digests.Trigger = "none"
	}
	var entries []snapshot.Entry
	for id := range r.visible.ids().each {
		entries, r.keys[keyOf(id)] = append(entries, snapshot.Entry{Subject: "node", ID: idOf(id)}), true
	}
	r.summary = snapshot.Summary{
		Digest: r.digests.All, Sources: map[string]snapshot.Source{query: {Count: len(entries), Index: c.index}},
		Indexes:  snapshot.Indexes{1000 - c.losses}, // so that each of those is seen
		Contents: &snapshot.Contents{Entries: map[string][]snapshot.Entry{query: entries}},
	}
	return r
}

func (r *reading) Digests() roster.Digests       { return r.digests }
func (r *reading) InstanceKeys() map[string]bool { return r.keys }
func (r *reading) Summary() snapshot.Summary     { return r.summary }
func (r *reading) Instances() (int, bool)        { return len(r.keys), true }
func (r *reading) Omission() *failure.Error      { return nil }

func (r *reading) Snapshot() (snapshot.Snapshot, error) {
	if r.invalid {
		return snapshot.Snapshot{}, errNotText
	}
	return r.data, nil
}

func (r *reading) DigestsWithoutInstances() (rest, restTrigger string, instancesTrigger bool) {
	if r.invalid {
		return "invalid", "", !r.scheduled
	}
	return "input" + strconv.Itoa(r.input), "", !r.scheduled
}

// hidesAnyOf reports whether ACLs keep from the reading an instance that a baseline has.
func (r *reading) hidesAnyOf(baseline snapshot.Summary) bool {
	entries, _ := baseline.Entries(query)
	for _, entry := range entries {
		if r.concealed.has(placeOf(entry.ID)) {
			return true
		}
	}
	return false
}
