package limit

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/lease"
)

// sharedQueues are a cluster's, in Consul. Only those who are through the local
// queue come here, so a member has few keys and requests however many tasks wait.
type sharedQueues struct {
	scope  lease.Scope
	prefix string
	ttl    time.Duration

	mu      sync.Mutex
	session *lease.Session // made when it is first needed, and again if it is lost
	closed  bool
	leaving sync.WaitGroup
}

// NewShared returns a Limiter for all the processes that use one prefix in Consul.
func NewShared(scope lease.Scope, prefix string, sessionTTL time.Duration) *Limiter {
	return &Limiter{shared: &sharedQueues{scope: scope, prefix: prefix, ttl: sessionTTL}}
}

// join calls left once the place is given up, or if it can't be had.
func (s *sharedQueues) join(ctx context.Context, t ticket, left func()) (leave func(), err error) {
	session, err := s.liveSession(ctx)
	if err != nil {
		left()
		return nil, err
	}
	place := session.NewPlace(s.prefix + t.queue + "/")
	leave = func() { s.leave(place, session, left) }

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	err = place.Await(ctx, t.size, func() {
		switch {
		case t.yield != nil:
			cancel(ErrBusy)
		case t.waiting != nil:
			t.waiting()
		}
	})
	if err != nil {
		leave()
		return nil, err
	}
	return leave, nil
}

// leave waits for nothing. A key that stayed under a living session would keep
// its place for ever, so it is removed through any outage.
func (s *sharedQueues) leave(place lease.Place, session *lease.Session, left func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed { // the end of a rate's turn may come late
		left()
		return
	}
	s.leaving.Go(func() {
		defer left()
		if err := consul.RetryDuringOutage(session.Context(), place.Leave); err != nil {
			session.Abandon(err)
		}
	})
}

func (s *sharedQueues) liveSession(ctx context.Context) (*lease.Session, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, errors.New("the limits are closed")
	}
	if s.session != nil && s.session.Context().Err() == nil {
		return s.session, nil
	}
	if lost := s.session; lost != nil {
		s.session = nil
		s.leaving.Go(lost.Close)
	}
	var err error
	s.session, err = lease.NewSession(ctx, s.scope, "lockstep: provider limits", s.ttl)
	return s.session, err
}

func (s *sharedQueues) close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	if s.session != nil {
		s.session.Abandon(errors.New("the limits are closed")) // so that no leave outlasts an outage
	}
	s.leaving.Wait()
	if s.session != nil {
		_ = s.session.LeaveAll(s.prefix) // or else the others clear them, after the lock-delay
		s.session.Close()
	}
}
