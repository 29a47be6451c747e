package cluster

import (
	"crypto/sha256"
	"fmt"
)

// Proof is a secret of this process, which it sends with its requests to other members.
// Consul has only its digest, so those who may read the cluster's keys don't learn it.
func (m *Member) Proof() string { return m.proof }

// Sender returns the member whose Proof this is.
func (m *Member) Sender(proof string) (Peer, bool) {
	digest := digestOf(proof)
	for _, peer := range m.Peers() {
		if peer.ProofDigest == digest {
			return peer, true
		}
	}
	return Peer{}, false
}

func digestOf(proof string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(proof))) }
