package snapshot

import "github.com/cespare/xxhash/v2"

// Fingerprint sums up an instance, fast enough to do for each of 10,000 at every
// change. Quarantines store it, and one that no longer matches is only tried again.
func (i Instance) Fingerprint() uint64 {
	sum := mix(0, i.ID, i.Name, i.Kind, i.Address, i.Namespace, i.Status, i.Node, i.NodeID, i.NodeAddress, i.NodeDatacenter) + uint64(i.Port)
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
