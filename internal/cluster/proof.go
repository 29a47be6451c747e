package cluster

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"
)

// Proof is a secret of this process, which it sends with its requests to other members.
// Consul has only its digest, so those who may read the cluster's keys don't learn it.
func (m *Member) Proof() string { return m.proof }

// Sender returns the member whose Proof this is. It allows a moment for news of one that has just joined.
func (m *Member) Sender(ctx context.Context, proof string) (sender Peer, found bool) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	digest := digestOf(proof)
	found = proof != "" && m.await(ctx, func() bool {
		i := slices.IndexFunc(m.peers, func(p Peer) bool { return p.ProofDigest == digest })
		if i >= 0 {
			sender = m.peers[i]
		}
		return i >= 0
	})
	return sender, found
}

func digestOf(proof string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(proof))) }
