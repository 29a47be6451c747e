// Package placement says where each instance stands with a task: whether Consul has it, how the
// device has it, and why the two differ. The status, the metrics, `why` and the deploy gate all read it. It is pure.
package placement

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/sorted"
	"github.com/lockstep-sync/lockstep/state"
)

// Placement is where one instance stands with one task.
type Placement struct {
	Key     string `json:"key"`
	ID      string `json:"id"`
	Service string `json:"service"`
	Node    string `json:"node,omitempty"`

	InConsul string         `json:"in_consul,omitempty"` // its endpoint; empty once it has left
	OnDevice state.Presence `json:"on_device"`
	At       []string       `json:"at,omitempty"` // the endpoints at which the device has it, or may have
	// UnsureSince is when a run first touched it, if none has finished since.
	UnsureSince time.Time `json:"unsure_since,omitzero"`
	// Pending says why the two differ. It is nil if the device has it as Consul does.
	Pending *state.Standing `json:"pending,omitempty"`
}

// Endpoint is where the device has the instance, or else where Consul does.
func (p Placement) Endpoint() string {
	if len(p.At) > 0 {
		return p.At[0]
	}
	return p.InConsul
}

// Table has the placements of one task. It never changes, and works each out when it is asked for.
type Table struct {
	Consul, Applied *Pool // Consul is the last that was seen
	Device          state.Device
	// Planned has the instances that the run in progress has decided to change, and may not have touched yet.
	Planned   map[string]state.Touch
	Standings []state.Standing // from the roster, by key
	// Cause has the kind, the reason and the end for an instance that differs under none of the roster's rules.
	Cause state.Standing

	NeverApplied []snapshot.Instance // the latest that have left Consul without having been applied

	Replacing   bool // the run in progress has instances off the device only to put them back
	InStep      bool // all of Consul's data is applied, but for the Standings
	UsesWeights bool
}

// IsKnown reports whether the device can have no other instances than the table's.
func (t Table) IsKnown() bool { return t.Device.IsKnown(t.Applied.Data()) }

// All returns the placements by key.
func (t Table) All() []Placement {
	return t.of(t.Consul.keys(), t.Applied.keys(), slices.Collect(maps.Keys(t.Device.Touched)), slices.Collect(maps.Keys(t.Planned)))
}

// Find returns the placements of the instances with a key, an ID or an endpoint.
func (t Table) Find(name string) []Placement {
	return t.of(t.Consul.find(name), t.Applied.find(name), touchedAs(name, t.Device.Touched), touchedAs(name, t.Planned))
}

// NeverAppliedServices names the services of the NeverApplied instances with a key, an ID or an endpoint.
func (t Table) NeverAppliedServices(name string) (services []string) {
	for _, i := range t.NeverApplied {
		if i.ID == name || i.Key() == name || i.Endpoint() == name {
			services = append(services, i.Name)
		}
	}
	return services
}

func touchedAs(name string, touched map[string]state.Touch) (keys []string) {
	for key, touch := range touched {
		if key == name || touch.ID == name || slices.Contains(touch.Endpoints, name) {
			keys = append(keys, key)
		}
	}
	return keys
}

// Unsettled returns the standings of the instances that the device does not certainly have as Consul does.
func (t Table) Unsettled() (standings []state.Standing) {
	if t.InStep && t.IsKnown() && len(t.Standings)+len(t.Device.Touched)+len(t.Planned) == 0 {
		return nil
	}
	for _, p := range t.All() {
		if p.Pending != nil {
			standings = append(standings, *p.Pending)
		}
	}
	return standings
}

func (t Table) of(lists ...[]string) []Placement {
	keys := sorted.Set(lists...)
	placements := make([]Placement, len(keys))
	for i, key := range keys {
		placements[i] = t.at(key)
	}
	return placements
}

func (t Table) at(key string) Placement {
	wanted, inConsul := t.Consul.Instance(key)
	applied, isApplied := t.Applied.Instance(key)
	planned, isPlanned := t.Planned[key]
	touch := t.Device.Touched[key]
	p := Placement{
		Key: key, ID: cmp.Or(wanted.ID, applied.ID, touch.ID, planned.ID), Service: cmp.Or(wanted.Name, applied.Name, touch.Service, planned.Service),
		Node: cmp.Or(wanted.Node, applied.Node), OnDevice: t.Device.Presence(t.Applied.Data(), key), At: touch.Endpoints, UnsureSince: touch.Since,
	}
	if inConsul {
		p.InConsul = wanted.Endpoint()
	}
	if isApplied && len(p.At) == 0 {
		p.At = []string{applied.Endpoint()}
	}
	if !t.UsesWeights {
		applied.Weights = wanted.Weights
	}

	consulIsKnown := t.Consul.Data() != nil
	if p.OnDevice != state.Live || isPlanned || consulIsKnown && (!inConsul || !applied.Equal(wanted)) {
		s := t.standingOf(key, p.OnDevice)
		s.Key, s.ID, s.Service, s.OnDevice, s.Leaving = key, p.ID, p.Service, p.OnDevice, consulIsKnown && !inConsul
		s.Endpoint = cmp.Or(append([]string{p.InConsul, p.Endpoint()}, planned.Endpoints...)...)
		p.Pending = &s
	}
	return p
}

// standingOf calls an instance draining only once the device acts on that.
func (t Table) standingOf(key string, onDevice state.Presence) state.Standing {
	i, found := slices.BinarySearchFunc(t.Standings, key, func(s state.Standing, key string) int { return cmp.Compare(s.Key, key) })
	if !found {
		return t.Cause
	}
	s := t.Standings[i]
	if s.Kind != state.Draining || onDevice == state.IsDraining {
		return s
	}
	if s.Until.IsZero() { // so the device has not been told yet
		return t.Cause
	}
	s.Kind = state.Kept
	if onDevice == state.Live {
		s.Reason = "it has left Consul, but the module ignores its status, so it is live until it is removed"
	}
	return s
}

// IsLive reports whether the device has the instance as Consul does.
func (p Placement) IsLive() bool { return p.InConsul != "" && p.Pending == nil }
