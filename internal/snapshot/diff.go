package snapshot

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// maxListed bounds the names that a run keeps of each delta, and the deltas.
const maxListed = 50

// Delta is what changed in one service, in the catalog or among the keys.
type Delta struct {
	Kind    string `json:"kind"` // service, catalog, keys, nodes or intentions
	Name    string `json:"name"` // the service's name, or else the kind
	Added   Names  `json:"added,omitzero"`
	Removed Names  `json:"removed,omitzero"`
	Changed Names  `json:"changed,omitzero"`
}

// Names counts instances, services or keys, and lists the first few.
type Names struct {
	Count int      `json:"count"`
	First []string `json:"first"`
}

func (n *Names) add(name string) {
	n.Count++
	if i, _ := slices.BinarySearch(n.First, name); i < maxListed {
		n.First = slices.Insert(n.First, i, name)
		n.First = n.First[:min(len(n.First), maxListed)]
	}
}

// Diff returns what differs, for the first few services by name, and how many
// entries differ in all.
func Diff(before, after Snapshot) (deltas []Delta, total int) {
	found := map[string]*Delta{}
	delta := func(kind, name string) *Delta {
		total++
		key := kind + "/" + name
		if found[key] == nil {
			found[key] = &Delta{Kind: kind, Name: name}
		}
		return found[key]
	}
	diff(before.Services, after.Services, Instance.Equal, func(i Instance) *Delta { return delta("service", i.Name) })
	diff(before.Catalog, after.Catalog, slices.Equal, func([]string) *Delta { return delta("catalog", "catalog") })
	diff(before.KV, after.KV, func(a, b string) bool { return a == b }, func(string) *Delta { return delta("keys", "keys") })
	diff(before.Nodes, after.Nodes, deepEqual, func(Node) *Delta { return delta("nodes", "nodes") })
	diff(before.Intentions, after.Intentions, deepEqual, func(Intention) *Delta { return delta("intentions", "intentions") })

	for _, key := range slices.Sorted(maps.Keys(found))[:min(len(found), maxListed)] {
		deltas = append(deltas, *found[key])
	}
	return deltas, total
}

func deepEqual[V any](a, b V) bool { return reflect.DeepEqual(a, b) }

func diff[V any](before, after map[string]V, equal func(a, b V) bool, deltaOf func(V) *Delta) {
	for key, now := range after {
		if was, existed := before[key]; !existed {
			deltaOf(now).Added.add(key)
		} else if !equal(was, now) {
			deltaOf(now).Changed.add(key)
		}
	}
	for key, was := range before {
		if _, exists := after[key]; !exists {
			deltaOf(was).Removed.add(key)
		}
	}
}

// Describe sums deltas up for a log line, as in "web: +2 -1, keys: ~1".
func Describe(deltas []Delta) string {
	const most = 8
	var parts []string
	for _, d := range deltas[:min(len(deltas), most)] {
		part := d.Name + ":"
		for i, names := range []Names{d.Added, d.Removed, d.Changed} {
			if names.Count > 0 {
				part += fmt.Sprintf(" %c%d", "+-~"[i], names.Count)
			}
		}
		parts = append(parts, part)
	}
	if len(deltas) > most {
		parts = append(parts, "and more")
	}
	return strings.Join(parts, ", ")
}
