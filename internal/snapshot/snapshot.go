// Package snapshot holds Consul's data as a module sees it, and tells how two
// such views differ.
package snapshot

import (
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/lockstep-sync/lockstep/internal/failure"
)

// Snapshot is one complete answer for a task. Any nil map but Services means that
// the task has no such variable; an empty one is an empty answer.
type Snapshot struct {
	Services   map[string]Instance  `json:"services"`
	Catalog    map[string][]string  `json:"catalog_services,omitzero"`
	KV         map[string]string    `json:"consul_kv,omitzero"`
	Nodes      map[string]Node      `json:"nodes,omitzero"`
	Intentions map[string]Intention `json:"intentions,omitzero"`
}

// Node is one entry of the nodes variable.
type Node struct {
	ID              string            `json:"id"`
	Name            string            `json:"node"`
	Address         string            `json:"address"`
	Datacenter      string            `json:"datacenter"`
	TaggedAddresses map[string]string `json:"tagged_addresses"`
	Meta            map[string]string `json:"meta"`
}

// Intention is one entry of the intentions variable.
type Intention struct {
	Source               string            `json:"source_name"`
	SourceNamespace      string            `json:"source_namespace"`
	SourcePartition      string            `json:"source_partition"`
	SourcePeer           string            `json:"source_peer"`
	Destination          string            `json:"destination_name"`
	DestinationNamespace string            `json:"destination_namespace"`
	Action               string            `json:"action"` // allow, deny, or l7 for one that goes by the request
	Precedence           int               `json:"precedence"`
	Meta                 map[string]string `json:"meta"`
}

// Add puts an instance into Services. It refuses one whose key is another's.
func (s *Snapshot) Add(instance Instance) error {
	key := instance.Key()
	if other, taken := s.Services[key]; taken && (other.ID != instance.ID || other.Node != instance.Node) {
		return failure.New(failure.InputInvalid, "two instances would share the key %q in the services variable", key).
			With("ID %q on node %q", other.ID, other.Node).
			With("ID %q on node %q", instance.ID, instance.Node).
			Advise("Register one of them under another ID.")
	}
	s.Services[key] = instance
	return nil
}

// Check refuses data that Terraform could not pass on whole.
func (s Snapshot) Check() error {
	for key, value := range s.KV {
		if !utf8.ValidString(value) {
			return failure.New(failure.InputInvalid, "the value of key %q is not UTF-8 text, and Terraform has only text", key).
				Advise("Store it in Base64, or move it out of the watched path.")
		}
	}
	for _, err := range []error{distinct("instances", s.Services), distinct("services", s.Catalog), distinct("keys", s.KV), distinct("nodes", s.Nodes), distinct("intentions", s.Intentions)} {
		if err != nil {
			return err
		}
	}
	return nil
}

// distinct looks for keys that Terraform's Unicode normalisation would merge.
func distinct[V any](what string, entries map[string]V) error {
	changed := map[string]string{}
	for key := range entries {
		normal := norm.NFC.String(key)
		if normal == key {
			continue
		}
		other, taken := changed[normal]
		if _, exists := entries[normal]; exists {
			other, taken = normal, true
		}
		if taken {
			return failure.New(failure.InputInvalid, "the %s %+q and %+q are the same text to Terraform", what, min(key, other), max(key, other)).
				Advise("Rename or remove one of them.")
		}
		changed[normal] = key
	}
	return nil
}

// WithServices returns a copy that has other instances.
func (s Snapshot) WithServices(instances map[string]Instance) *Snapshot {
	s.Services = instances
	return &s
}
