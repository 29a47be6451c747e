// Package snapshot holds Consul's data as a module sees it, and tells how two
// such views differ.
package snapshot

// Snapshot is one complete answer for a task. A nil Catalog or KV means that
// the task has no such variable; an empty one is an empty answer.
type Snapshot struct {
	Services map[string]Instance `json:"services"`
	Catalog  map[string][]string `json:"catalog_services,omitzero"`
	KV       map[string]string   `json:"consul_kv,omitzero"`
}

// Instance is one entry of the services variable. Its tags are sorted.
type Instance struct {
	ID                  string            `json:"id"`
	Name                string            `json:"name"`
	Kind                string            `json:"kind"`
	Address             string            `json:"address"`
	Port                int               `json:"port"`
	Meta                map[string]string `json:"meta"`
	Tags                []string          `json:"tags"`
	Namespace           string            `json:"namespace"`
	Status              string            `json:"status"`
	Node                string            `json:"node"`
	NodeID              string            `json:"node_id"`
	NodeAddress         string            `json:"node_address"`
	NodeDatacenter      string            `json:"node_datacenter"`
	NodeTaggedAddresses map[string]string `json:"node_tagged_addresses"`
	NodeMeta            map[string]string `json:"node_meta"`
	UserDefinedMeta     map[string]string `json:"cts_user_defined_meta"`
}

// Delta is what changed in one service, in the catalog or among the keys.
type Delta struct {
	Kind    string   `json:"kind"` // service, catalog or keys
	Name    string   `json:"name"` // the service's name, or else the kind
	Added   []string `json:"added,omitempty"`
	Removed []string `json:"removed,omitempty"`
	Changed []string `json:"changed,omitempty"`
}
