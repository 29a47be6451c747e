package snapshot

import (
	"maps"
	"net"
	"slices"
	"strconv"

	"github.com/cespare/xxhash/v2"
)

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
	Weights             Weights           `json:"weights,omitzero"` // zero for DefaultWeights
}

// Weights are an instance's share of the traffic, by its status.
type Weights struct {
	Passing int `json:"passing"`
	Warning int `json:"warning"`
}

// DefaultWeights are those of an instance that sets none.
var DefaultWeights = Weights{Passing: 1, Warning: 1}

// Draining is the status of an instance that has left Consul, and is kept for a time.
const Draining = "draining"

// Key is the instance's key in the services variable.
func (i Instance) Key() string {
	if i.Namespace != "" {
		return i.ID + "." + i.Node + "." + i.Namespace + "." + i.NodeDatacenter
	}
	return i.ID + "." + i.Node + "." + i.NodeDatacenter
}

// Endpoint is where the instance is reached.
func (i Instance) Endpoint() string { return net.JoinHostPort(i.Address, strconv.Itoa(i.Port)) }

// At returns the instance at another endpoint, which Endpoint has returned.
func (i Instance) At(endpoint string) Instance {
	address, port, _ := net.SplitHostPort(endpoint)
	i.Address = address
	i.Port, _ = strconv.Atoi(port)
	return i
}

// AddressOf returns the address in what Endpoint has returned.
func AddressOf(endpoint string) string {
	address, _, _ := net.SplitHostPort(endpoint)
	return address
}

// texts returns the fields that are strings. Fingerprint depends on their order.
func (i Instance) texts() [10]string {
	return [...]string{i.ID, i.Name, i.Kind, i.Address, i.Namespace, i.Status, i.Node, i.NodeID, i.NodeAddress, i.NodeDatacenter}
}

// Equal reports whether a module would see no difference.
func (i Instance) Equal(other Instance) bool {
	return i.texts() == other.texts() && i.Port == other.Port && i.Weights == other.Weights && slices.Equal(i.Tags, other.Tags) &&
		maps.Equal(i.Meta, other.Meta) && maps.Equal(i.NodeMeta, other.NodeMeta) &&
		maps.Equal(i.NodeTaggedAddresses, other.NodeTaggedAddresses) && maps.Equal(i.UserDefinedMeta, other.UserDefinedMeta)
}

// Fingerprint sums up an instance, fast enough to do for each of 10,000 at every
// change. Quarantines store it, and one that no longer matches is only tried again.
func (i Instance) Fingerprint() uint64 {
	texts := i.texts()
	sum := mix(0, texts[:]...) + uint64(i.Port)
	sum = mix(sum+uint64(i.Weights.Passing)<<16+uint64(i.Weights.Warning)<<32, i.Tags...)
	for _, entries := range []map[string]string{i.Meta, i.NodeMeta, i.NodeTaggedAddresses, i.UserDefinedMeta} {
		sum = mix(sum, "")
		base := sum
		for name, value := range entries { // in any order
			sum += mix(base, name, value)
		}
	}
	return mix(sum, "")
}

func mix(sum uint64, texts ...string) uint64 {
	for _, text := range texts {
		sum = (sum ^ xxhash.Sum64String(text)) * 0x9E3779B97F4A7C15
		sum ^= sum >> 32
	}
	return sum
}
