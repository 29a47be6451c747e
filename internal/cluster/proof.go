package cluster

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/lockstep-sync/lockstep/internal/wait"
)

// Proof is a secret of this process, which it sends with its requests to other members.
// Consul has only its digest, so those who may read the cluster's keys don't learn it.
func (m *Member) Proof() string { return m.proof }

// Sender returns the member whose Proof this is. It allows a moment for news of one that has just joined.
func (m *Member) Sender(ctx context.Context, proof string) (Peer, bool) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	for digest := digestOf(proof); ; {
		for _, peer := range m.Peers() {
			if peer.ProofDigest == digest {
				return peer, true
			}
		}
		if proof == "" || !wait.Sleep(ctx, 20*time.Millisecond) {
			return Peer{}, false
		}
	}
}

func digestOf(proof string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(proof))) }
