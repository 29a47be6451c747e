package api

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/errgroup"

	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/internal/cluster"
	"github.com/lockstep-sync/lockstep/state"
)

const (
	// peerLimit is how long another member may take over a read.
	peerLimit = 2 * time.Second
	// ownerLimit is how long a request waits for a task that is between owners.
	ownerLimit = 5 * time.Second
)

func (c *call) forwarded() bool { return c.Request.Header.Get(forwardedHeader) != "" }

func (s *Server) peerURL(peer cluster.Peer) string {
	switch {
	case strings.Contains(peer.Address, "://"):
		return peer.Address
	case s.security.Load().serverTLS != nil:
		return "https://" + peer.Address
	}
	return "http://" + peer.Address
}

func (s *Server) peerClient(c *call, peer cluster.Peer) *Client {
	security := s.security.Load()
	return &Client{
		base: s.peerURL(peer), token: security.token, http: &http.Client{Transport: security.peerCalls},
		header: http.Header{forwardedHeader: {c.caller}},
	}
}

// owner returns the other member that runs a task, or nil if this one does. It
// waits a little for a task that has just been made, or is moving.
func (s *Server) owner(c *call, name string, patience time.Duration) (*cluster.Peer, error) {
	if s.Cluster == nil {
		return nil, nil
	}
	if _, err := s.Controller.Task(name); err != nil || c.Method != http.MethodGet {
		// Another member may have changed the task a moment ago.
		ctx, cancel := context.WithTimeout(c.Context(), peerLimit)
		defer cancel()
		_ = s.Controller.Load(ctx)
	}
	for deadline := time.Now().Add(patience); ; {
		task, err := s.Controller.Task(name)
		if err == nil && !task.Remote {
			return nil, nil
		}
		if peer, owned := s.Cluster.Owner(name); owned && !peer.Is(s.Cluster.Self()) && !c.forwarded() {
			return &peer, nil
		}
		if err != nil {
			return nil, err
		}
		if time.Now().After(deadline) || c.Context().Err() != nil {
			return nil, errNoOwner
		}
		time.Sleep(50 * time.Millisecond)
	}
}

var errNoOwner = statusError{http.StatusServiceUnavailable, "the task is between two members of the cluster; try again shortly"}

// atOwner has the member that runs a task answer for it. If that one can't, a
// read is answered here, from the store.
func (s *Server) atOwner(handle func(*call) error) func(*call) error {
	return func(c *call) error {
		security, isRead := s.security.Load(), c.Method == http.MethodGet
		transport, patience := security.peerCalls, ownerLimit
		if isRead {
			transport, patience = security.peerReads, 0
		}
		peer, err := s.owner(c, c.PathValue("name"), patience)
		if peer != nil {
			if err = s.forward(c, *peer, transport); err == nil {
				return nil
			}
		}
		if err != nil && (!isRead || errors.Is(err, controller.ErrNotFound)) {
			return err
		}
		return handle(c)
	}
}

func (s *Server) forward(c *call, peer cluster.Peer, transport http.RoundTripper) (failed error) {
	target, err := url.Parse(s.peerURL(peer))
	if err != nil {
		return err
	}
	c.takeTime()
	proxy := &httputil.ReverseProxy{
		Transport: transport, FlushInterval: -1,
		ErrorLog: s.Log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug}),
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(target)
			// The origin was checked against the name by which this member was called.
			r.Out.Header = http.Header{forwardedHeader: {c.caller}, "Authorization": r.In.Header["Authorization"]}
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
			failed = statusError{http.StatusServiceUnavailable, "the task's owner, " + peer.ID + ", did not answer: " + err.Error()}
		},
	}
	proxy.ServeHTTP(c.ResponseWriter, c.Request)
	return failed
}

// runAndWait runs a task, wherever it is, and returns the run.
func (s *Server) runAndWait(c *call, name string) (state.Run, error) {
	c.takeTime()
	peer, err := s.owner(c, name, ownerLimit)
	if err != nil {
		return state.Run{}, err
	}
	if peer != nil {
		return s.peerClient(c, *peer).Run(c.Context(), name)
	}
	ticket, err := s.Controller.RunNow(name, c.caller)
	if err != nil {
		return state.Run{}, err
	}
	return ticket.Wait(c.Context())
}

// gather returns the status of every task, each from its owner. For another
// member that asks, it returns only this one's.
func (s *Server) gather(c *call, withEvents bool) map[string]TaskStatus {
	tasks := s.Controller.Tasks()
	statuses := make(map[string]TaskStatus, len(tasks))
	var mu sync.Mutex
	if s.Cluster != nil && !c.forwarded() {
		s.eachPeer(c, s.Cluster.Peers(), func(ctx context.Context, _ int, client *Client) {
			theirs, _ := client.Statuses(ctx, withEvents) // the store stands in for it below
			mu.Lock()
			defer mu.Unlock()
			maps.Copy(statuses, theirs)
		})
	}

	ctx, cancel := context.WithTimeout(c.Context(), peerLimit)
	defer cancel()
	var reading errgroup.Group
	reading.SetLimit(8)
	tasks = slices.DeleteFunc(tasks, func(task controller.Status) bool {
		_, answered := statuses[task.Task.Name]
		return task.Remote && (answered || c.forwarded())
	})
	for i, task := range tasks {
		if task.Remote {
			reading.Go(func() error {
				tasks[i] = s.orStored(ctx, task)
				return nil
			})
		}
	}
	_ = reading.Wait()
	for _, task := range tasks {
		statuses[task.Task.Name] = s.describe(task, withEvents, false)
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
