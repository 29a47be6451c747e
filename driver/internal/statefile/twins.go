package statefile

import (
	"encoding/json"
	"hash/maphash"
	"slices"
	"strings"
)

// OnDevice reports whether objects of a type exist anywhere but in the state.
func OnDevice(resourceType string) bool {
	provider, _, _ := strings.Cut(resourceType, "_")
	return !slices.Contains([]string{"terraform", "null", "random", "time", "tls"}, provider)
}

// Twins returns the addresses of the objects that differ only in their IDs, in sorted
// groups of two or more. Each group may be one object on the device.
func (s State) Twins() (groups [][]string) {
	type likeness struct {
		resourceType string
		attributes   uint64
	}
	seed, alike := maphash.MakeSeed(), map[likeness][]string{}
	for address, o := range s.Objects {
		var attributes map[string]json.RawMessage
		if !OnDevice(o.Type()) || json.Unmarshal(o.Attributes, &attributes) != nil {
			continue
		}
		delete(attributes, "id")
		key := likeness{resourceType: o.Type()}
		for name, value := range attributes { // a sum takes them in any order
			key.attributes += maphash.Comparable(seed, [2]string{name, string(value)})
		}
		alike[key] = append(alike[key], address)
	}
	for _, addresses := range alike {
		if len(addresses) > 1 {
			slices.Sort(addresses)
			groups = append(groups, addresses)
		}
	}
	slices.SortFunc(groups, slices.Compare)
	return groups
}
