// Package lease holds Consul sessions and the locks under them. Each gives its
// holder a context that ends before anyone else can take its place.
package lease

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

const (
	// LockDelay is how long Consul keeps a dead session's locks from others.
	// It is the time that a holder has to stop Terraform.
	LockDelay = 15 * time.Second
	// killMargin is the part of LockDelay that is not spent waiting for Terraform.
	killMargin = 3 * time.Second
	// requestTimeout outlasts a stall that the default session survives.
	requestTimeout = 20 * time.Second
	// cleanupTimeout bounds the requests that tidy up, which a stop waits for.
	cleanupTimeout = 3 * time.Second

	sessionRule = `session_prefix "" { policy = "write" }`
)

var errClosed = errors.New("the session was closed")

// Session is a Consul session that renews itself. It is tied to no health
// check, so a frozen agent does not end it.
type Session struct {
	Scope
	ID string

	ttl      time.Duration
	created  time.Time
	ctx      context.Context
	end      context.CancelCauseFunc
	renewing sync.WaitGroup

	mu       sync.Mutex
	renewed  time.Time // when the latest renewal that succeeded was sent
	renewErr error     // of the latest one that failed
}

// NewSession creates a session. ctx bounds only its creation.
func NewSession(ctx context.Context, scope Scope, name string, ttl time.Duration) (*Session, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	sent := time.Now()
	entry := &api.SessionEntry{Name: name, TTL: ttl.String(), LockDelay: LockDelay, Behavior: api.SessionBehaviorRelease}
	id, _, err := scope.Client.Session().CreateNoChecks(entry, scope.Write(ctx))
	if err != nil {
		return nil, consul.Explain(err, "creating a session", sessionRule)
	}
	s := &Session{Scope: scope, ID: id, ttl: ttl, created: sent, renewed: sent}
	s.ctx, s.end = context.WithCancelCause(context.WithoutCancel(ctx))
	if time.Since(sent) > ttl/5 {
		s.renew() // a slow answer has used up time that is counted from the request
	}
	s.renewing.Go(s.keepAlive)
	return s, nil
}

// Context ends when the session is lost, could have expired, or is closed.
func (s *Session) Context() context.Context { return s.ctx }

// Abandon ends the context of every lock under the session, with the given cause.
func (s *Session) Abandon(cause error) { s.end(cause) }

// Close destroys the session. A lock that is still held then incurs LockDelay.
func (s *Session) Close() {
	s.end(errClosed)
	s.renewing.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), cleanupTimeout)
	defer cancel()
	_, _ = s.Client.Session().Destroy(s.ID, s.Write(ctx)) // if this fails, it expires
}

func (s *Session) lastRenewal() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.renewed
}

func (s *Session) keepAlive() {
	// Renewals overlap, so that one that hangs does not hold up the next.
	tick := time.NewTicker(s.ttl / 5)
	defer tick.Stop()
	for s.check() == nil {
		select {
		case <-s.ctx.Done():
		case <-time.After(time.Until(s.lastRenewal().Add(s.ttl))):
		case <-tick.C:
			s.renewing.Go(s.renew)
		}
	}
}

// renew tries until it succeeds or the next renewal is due.
func (s *Session) renew() {
	ctx, cancel := context.WithTimeout(s.ctx, s.ttl)
	defer cancel()
	for begun := time.Now(); ctx.Err() == nil && time.Since(begun) < s.ttl/5; {
		sent := time.Now()
		attempt := ctx
		if sent.Sub(s.lastRenewal()) > s.ttl/4 {
			attempt = consul.WithNewConnections(ctx) // the pooled connection may be what is wrong
		}
		entry, _, err := s.Client.Session().Renew(s.ID, s.Write(attempt))
		if err == nil && entry == nil {
			s.end(s.lost("Consul no longer knows the session"))
			return
		}
		s.mu.Lock()
		if s.renewErr = err; err == nil && sent.After(s.renewed) {
			s.renewed = sent
		}
		s.mu.Unlock()
		if err == nil {
			return
		}
		wait.Sleep(ctx, s.ttl/30)
	}
}

// check ends the session if it could have expired, and returns why it has
// ended. It compares times, so it is right at once after a freeze.
func (s *Session) check() error {
	s.mu.Lock()
	// The wall clock counts too: the monotonic one stops while a host sleeps.
	overdue := time.Since(s.renewed) >= s.ttl || time.Since(s.renewed.Round(0)) >= s.ttl
	trouble := s.renewErr
	s.mu.Unlock()
	if overdue && s.ctx.Err() == nil {
		lost := s.lost("the session could not be renewed in time, and may have expired")
		if trouble != nil {
			lost = lost.With("the last renewal failed: %v", consul.Explain(trouble, "renewing it", sessionRule))
		}
		s.end(lost)
	}
	return context.Cause(s.ctx)
}

func (s *Session) lost(how string) *failure.Error {
	return failure.New(failure.SessionInvalidated, "%s", how).
		With("session %s, %s old, last renewed %s ago, TTL %s", s.ID,
			time.Since(s.created).Round(time.Millisecond), time.Since(s.lastRenewal()).Round(time.Millisecond), s.ttl)
}

// Deadline is what KillBy comes to if the session is never renewed again.
func (s *Session) Deadline() time.Time { return s.lastRenewal().Add(s.ttl + LockDelay - killMargin) }

// KillBy is the time by which work under a lost lock must be dead. The session
// was alive at its last renewal, so its locks are kept from others until at
// least LockDelay after that; or after the TTL, if it merely went unrenewed.
func (s *Session) KillBy() time.Time {
	safe := s.lastRenewal()
	if time.Since(safe) >= s.ttl {
		safe = safe.Add(s.ttl)
	}
	return safe.Add(LockDelay - killMargin)
}
