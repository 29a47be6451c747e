//go:build soak

package e2e

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/controller/placement"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

// An instance's node says what it is for.
const (
	annex    = "annex" // has an instance of most services for good, which a token may lose sight of
	churning = "churn"
	deployed = "fleet" // is deployed through the gate
	rack     = "rack"  // goes all at once
	flapping = "flap"
	refused  = "bad" // the device takes no instance of it
)

// catalog is what Consul should have, whatever it has lost, and what has left it.
type catalog struct {
	live       map[string]testenv.Instance
	departures map[taskEntry][]time.Time
	// handovers are the departures of instances whose entries another needs. A freeze may have kept that one out.
	handovers map[taskEntry][]time.Time
	ports     map[string][]int // all that an address has had
	changes   int
	serial    int // makes each ID, address and port new
}

// taskEntry is something that a task puts on the device for one or more instances.
type taskEntry struct{ task, entry string }

func newCatalog() catalog {
	return catalog{live: map[string]testenv.Instance{}, departures: map[taskEntry][]time.Time{}, handovers: map[taskEntry][]time.Time{}, ports: map[string][]int{}}
}

// instances returns the live ones that match, by ID.
func (c *catalog) instances(matches func(testenv.Instance) bool) (found []testenv.Instance) {
	for _, id := range slices.Sorted(maps.Keys(c.live)) {
		if matches(c.live[id]) {
			found = append(found, c.live[id])
		}
	}
	return found
}

func (c *catalog) instancesOf(service string) []testenv.Instance {
	return c.instances(func(i testenv.Instance) bool { return i.Service == service })
}

func (c *catalog) instancesOn(node string) []testenv.Instance {
	return c.instances(func(i testenv.Instance) bool { return i.Node == node })
}

// wanted returns the entries that a task should have on the device, in order.
func (c *catalog) wanted(t soakTask) (entries []string) {
	for _, i := range c.instancesOf(t.service) {
		entries = append(entries, t.layout.entry(i))
	}
	return slices.Compact(slices.Sorted(slices.Values(entries)))
}

// add registers a new instance. One in three of those that churn shares its address with another.
func (w *world) add(service, node string) testenv.Instance {
	w.serial++
	i := testenv.Instance{
		Service: service, ID: fmt.Sprint(service, "-", node, w.serial), Node: node,
		Address: fmt.Sprintf("10.1.%d.%d", w.serial/256, w.serial%256), Port: w.serial,
	}
	if slices.Contains(setServices, service) {
		i.Tags = []string{"lb"}
	}
	if neighbours := w.churners(service); node == churning && len(neighbours) > 0 && w.random.IntN(3) == 0 {
		i.Address = pick(w.random, neighbours).Address
	}
	w.register(i)
	return i
}

func (w *world) register(i testenv.Instance) {
	w.noteQuietly("register %s", instanceEntry(i))
	old, wasLive := w.live[i.ID]
	w.live[i.ID] = i
	if !slices.Contains(w.ports[i.Address], i.Port) {
		w.ports[i.Address] = append(w.ports[i.Address], i.Port)
	}
	w.changes++
	if wasLive {
		w.noteDeparture(old)
	}
	w.client.askNowAndThen(w.question(placement.Live, i))
	w.consul.Register(i)
}

// deregister removes an instance that may come back.
func (w *world) deregister(i testenv.Instance) {
	w.forget(i)
	w.consul.Write("/v1/catalog/deregister", map[string]string{"Node": i.Node, "ServiceID": i.ID})
}

// remove is for good.
func (w *world) remove(i testenv.Instance) {
	w.deregister(i)
	w.client.askNowAndThen(w.question(placement.Gone, i))
}

// forget is for an instance that is about to be deregistered.
func (w *world) forget(i testenv.Instance) {
	w.noteQuietly("deregister %s", instanceEntry(i))
	delete(w.live, i.ID)
	w.changes++
	w.noteDeparture(i)
}

// noteDeparture lets the entries of an instance leave the device once, unless a live instance needs them.
func (w *world) noteDeparture(i testenv.Instance) {
	for _, t := range w.tasksOf(i.Service) {
		if key := (taskEntry{t.name, t.layout.entry(i)}); !slices.Contains(w.wanted(t), key.entry) {
			w.departures[key] = append(w.departures[key], time.Now())
		} else {
			w.handovers[key] = append(w.handovers[key], time.Now())
		}
	}
}

func (w *world) churners(service string) []testenv.Instance {
	return w.instances(func(i testenv.Instance) bool { return i.Service == service && i.Node == churning })
}

func (w *world) anyService() string { return pick(w.random, w.tasks).service }

// churn adds, moves and removes a few instances, and keeps each service small.
func (w *world) churn() {
	for range 1 + w.random.IntN(2) {
		service, most := w.anyService(), 4
		if slices.Contains(setServices, service) {
			most = 2 // so that it often has none
		}
		switch n, instances := w.random.IntN(most), w.churners(service); {
		case n >= len(instances):
			w.add(service, churning)
		case w.random.IntN(3) == 0:
			w.serial++
			instances[n].Port = w.serial
			w.register(instances[n])
		default:
			w.remove(instances[n])
		}
	}
}
