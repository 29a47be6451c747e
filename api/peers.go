package api

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/internal/cluster"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

// peerTimeout is how long another member may take over a read.
const peerTimeout = 2 * time.Second

func (c *call) forwarded() bool { return c.Request.Header.Get(forwardedHeader) != "" }

func (s *Server) peerURL(peer cluster.Peer) string { return s.security.Load().cfg.APIURL(peer.Address) }

func (s *Server) peerClient(c *call, peer cluster.Peer) *Client {
	header := s.forwarding(c)
	header.Set(stepHeader, "true")
	return &Client{base: s.peerURL(peer), http: &http.Client{Transport: s.security.Load().peerCalls}, header: header}
}

// peerAnswer is what one other member has answered.
type peerAnswer[T any] struct {
	peer  cluster.Peer
	value T
	err   error
}

// askPeers makes a GET request of some members at once, but not of this one.
func askPeers[T any](s *Server, c *call, peers []cluster.Peer, path string, limit time.Duration) []peerAnswer[T] {
	ctx, cancel := context.WithTimeout(c.Context(), limit)
	defer cancel()
	others := slices.DeleteFunc(slices.Clone(peers), s.Cluster.Self().Is)
	return wait.Map(others, len(others), func(peer cluster.Peer) peerAnswer[T] {
		value, err := request[T](ctx, s.peerClient(c, peer), http.MethodGet, path, nil)
		return peerAnswer[T]{peer, value, err}
	})
}
