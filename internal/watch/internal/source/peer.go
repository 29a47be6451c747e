package source

import (
	"context"

	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
)

// checkPeering returns an error unless the instances are those of the query's peer. Consul
// answers with none for a peer that it does not know, and an old one answers with its own.
func (q serviceQuery) checkPeering(ctx context.Context, client *consul.Client, entries []*api.ServiceEntry) error {
	if len(entries) > 0 {
		if service := entries[0].Service; service != nil && service.PeerName != q.peer {
			return failure.New(failure.InputInvalid, "this Consul has no cluster peering, and answers with its own instances for the peer %q", q.peer)
		}
		return nil
	}
	peering, _, err := client.Peerings().Read(ctx, q.peer, nil)
	switch {
	case err != nil:
		return err
	case peering == nil:
		return failure.New(failure.InputInvalid, "Consul has no peer %q", q.peer)
	case peering.State != api.PeeringStateActive:
		return failure.New(failure.ConsulUnreachable, "the peering with %q is %s, so its instances are unknown", q.peer, peering.State)
	}
	return nil
}
