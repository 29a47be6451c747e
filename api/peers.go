package api

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/internal/cluster"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

// peerLimit is how long another member may take over a read.
const peerLimit = 2 * time.Second

func (c *call) forwarded() bool { return c.Request.Header.Get(forwardedHeader) != "" }

func (s *Server) peerURL(peer cluster.Peer) string { return s.security.Load().cfg.APIURL(peer.Address) }

func (s *Server) peerClient(c *call, peer cluster.Peer) *Client {
	header := s.forwarding(c)
	header.Set(ownHeader, "true")
	return &Client{base: s.peerURL(peer), http: &http.Client{Transport: s.security.Load().peerCalls}, header: header}
}

// gather returns the status of every task, each from its owner. For another
// member that asks, it returns only this one's.
func (s *Server) gather(c *call, withEvents bool) map[string]TaskStatus {
	tasks := s.tasksOf(c)
	statuses := make(map[string]TaskStatus, len(tasks))
	var mu sync.Mutex
	if s.Cluster != nil && !c.forwarded() {
		s.eachPeer(c, s.Cluster.Peers(), func(ctx context.Context, _ int, client *Client) {
			theirs, _ := client.Statuses(ctx, withEvents) // the store stands in for it below
			mu.Lock()
			defer mu.Unlock()
			for name, task := range theirs {
				if c.team.has(task.Labels) && !s.hides(c, name) {
					task.DependsOn = s.seenOf(c, task.DependsOn)
					statuses[name] = task
				}
			}
		})
	}

	ctx, cancel := context.WithTimeout(c.Context(), peerLimit)
	defer cancel()
	tasks = slices.DeleteFunc(tasks, func(task controller.Status) bool {
		_, answered := statuses[task.Task.Name]
		return task.Remote && (answered || c.forwarded())
	})
	for _, task := range wait.Map(tasks, 8, func(task controller.Status) controller.Status { return s.orStored(ctx, task) }) {
		statuses[task.Task.Name] = s.describe(c, task, withEvents, false)
	}
	return statuses
}

func (s *Server) peersHealth(c *call, peers []cluster.Peer) []bool {
	healthy := make([]bool, len(peers))
	for i := range healthy {
		healthy[i] = s.Health() == nil // which stands for this member's own
	}
	s.eachPeer(c, peers, func(ctx context.Context, i int, client *Client) { healthy[i] = client.Health(ctx) == nil })
	return healthy
}

// eachPeer asks all other members at once.
func (s *Server) eachPeer(c *call, peers []cluster.Peer, ask func(ctx context.Context, i int, client *Client)) {
	ctx, cancel := context.WithTimeout(c.Context(), peerLimit)
	defer cancel()
	var asking sync.WaitGroup
	for i, peer := range peers {
		if !peer.Is(s.Cluster.Self()) {
			asking.Go(func() { ask(ctx, i, s.peerClient(c, peer)) })
		}
	}
	asking.Wait()
}
