package api

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"path"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/internal/cluster"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
)

// ownerTimeout is how long a request waits for a task that is between owners,
// and for the answer of a member that has lost the task.
const ownerTimeout = 5 * time.Second

// A forwarded request gets these statuses for no other reason.
var (
	errNoOwner = statusError{http.StatusServiceUnavailable, "the task is between two members of the cluster; try again shortly"}
	// errMoved tells the member that was called first that the owner is only now letting go.
	errMoved = statusError{http.StatusMisdirectedRequest, controller.ErrMoved.Error()}
)

// catchUp loads what another member may have done to a task a moment ago.
func (s *Server) catchUp(c *call, name string) {
	if _, err := s.Controller.Task(name); err != nil || c.Method != http.MethodGet {
		ctx, cancel := context.WithTimeout(c.Context(), peerTimeout)
		defer cancel()
		_ = s.Controller.CatchUp(ctx, name) // or else what is known here will do
	}
}

// task returns the task that the path names.
func (s *Server) task(c *call) (controller.Status, error) {
	s.catchUp(c, c.PathValue("name"))
	return s.Controller.Task(c.PathValue("name"))
}

// owner returns the other member that runs a task, or nil if this one does.
func (s *Server) owner(c *call, name string) (*cluster.Peer, error) {
	task, err := s.Controller.Task(name)
	if s.Cluster == nil || err == nil && !task.Remote {
		return nil, nil
	}
	if peer, owned := s.Cluster.Owner(name); owned && !peer.Is(s.Cluster.Self()) && !c.forwarded() {
		return &peer, nil
	}
	if err != nil {
		return nil, err
	}
	return nil, errNoOwner
}

// forwardToOwner makes a request of a task's owner, here or there, and makes it again if
// the task moves before that is answered. Only the member that was called first
// does so, which keeps a request from going round in circles.
func (s *Server) forwardToOwner(c *call, name string, here func() error, there func(context.Context, cluster.Peer) error) error {
	s.catchUp(c, name)
	for deadline := time.Now().Add(ownerTimeout); ; {
		peer, err := s.owner(c, name)
		if peer != nil {
			err = s.whileOwner(c.Context(), name, *peer, there)
		} else if err == nil {
			err = here()
		}
		switch {
		case errors.Is(err, controller.ErrMoved), errors.Is(err, errMoved):
			err, deadline = errMoved, time.Now().Add(ownerTimeout)
		case !errors.Is(err, errNoOwner):
			return err
		}
		if c.forwarded() {
			return err
		}
		if !wait.Sleep(c.Context(), 50*time.Millisecond) || !time.Now().Before(deadline) {
			return errNoOwner
		}
	}
}

// whileOwner gives up on a member that has lost the task and stays silent, as a frozen one does.
func (s *Server) whileOwner(ctx context.Context, name string, peer cluster.Peer, ask func(context.Context, cluster.Peer) error) error {
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	go func() {
		if s.Cluster.AwaitLoss(ctx, name, peer) && wait.Sleep(ctx, ownerTimeout) {
			giveUp(errors.New("it no longer owns the task"))
		}
	}()
	return ask(ctx, peer)
}

// atOwner has the member that runs a task carry out a request.
func (s *Server) atOwner(handle func(*call) error) func(*call) error {
	return func(c *call) error {
		return s.forwardToOwner(c, c.PathValue("name"),
			func() error { return handle(c) },
			func(ctx context.Context, peer cluster.Peer) error {
				if err := checkRelease(peer, c.Request); err != nil {
					return err
				}
				err := s.forward(ctx, c, peer, s.security.Load().peerCalls)
				c.recorded = c.recorded || err == nil // by the owner
				return err
			})
	}
}

// checkRelease refuses a request that an owner of an earlier release has no route for, or would carry out without its limits.
func checkRelease(owner cluster.Peer, r *http.Request) error {
	const refusal = "member %s has the task, and runs an earlier release, which %s. Upgrade that member first"
	switch query, route := r.URL.Query(), path.Base(r.Pattern); {
	case !owner.IsOlder():
		return nil
	case query.Has("only"):
		return badRequest(refusal+", or pass them all with -override and -auto-approve", owner.ID, "would override every freeze and pause, and not only those named")
	case query.Has("run_id"):
		return badRequest(refusal+", or use `lockstep task cancel` with no run", owner.ID, "would cancel any run, and not only the one named")
	case slices.Contains([]string{"preview", "versions", "rollback", "keep"}, route):
		return badRequest(refusal, owner.ID, "has no route /"+route)
	}
	return nil
}

// fromOwner has the member that runs a task answer a read. If that one can't,
// the read is answered here, from the store.
func (s *Server) fromOwner(handle func(*call) error) func(*call) error {
	return func(c *call) error {
		s.catchUp(c, c.PathValue("name"))
		if peer, _ := s.owner(c, c.PathValue("name")); peer != nil && s.forward(c.Context(), c, *peer, s.security.Load().peerReads) == nil {
			return nil
		}
		return handle(c)
	}
}

// forward passes a request on, and the answer back. If it fails, nothing has been written.
func (s *Server) forward(ctx context.Context, c *call, peer cluster.Peer, transport http.RoundTripper) (failed error) {
	target, err := url.Parse(s.peerURL(peer))
	if err != nil {
		return err
	}
	c.clearWriteDeadline()
	c.Body, c.ContentLength = io.NopCloser(bytes.NewReader(c.body)), int64(len(c.body))
	proxy := &httputil.ReverseProxy{
		Transport: transport, FlushInterval: -1,
		ErrorLog: s.Log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug}),
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(target)
			// The origin was checked against the name by which this member was called.
			r.Out.Header = s.forwarding(c)
		},
		ModifyResponse: func(answer *http.Response) error {
			switch answer.StatusCode {
			case errNoOwner.status:
				return errNoOwner
			case errMoved.status:
				return errMoved
			}
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
			failed = err
			if !errors.Is(err, errNoOwner) && !errors.Is(err, errMoved) {
				failed = statusError{http.StatusServiceUnavailable, fmt.Sprintf(
					"no answer came from member %s, which may have carried the request out: %v", peer.ID, cmp.Or(context.Cause(ctx), err))}
			}
		},
	}
	proxy.ServeHTTP(c.ResponseWriter, c.WithContext(ctx))
	return failed
}

// runAndWait runs a task that has just been created or changed, wherever it is,
// and returns the run.
func (s *Server) runAndWait(c *call, name string) (run state.Run, err error) {
	s.recordAudit(c, nil) // the change is made, and the run may take long
	here := func() (err error) {
		run, err = s.askAndWait(c, name, controller.Request{Kind: controller.AskRun, Join: true})
		return err
	}
	there := func(ctx context.Context, peer cluster.Peer) (err error) {
		run, err = s.peerClient(c, peer).joinRun(ctx, name)
		return err
	}
	err = s.forwardToOwner(c, name, here, there)
	return run, err
}
