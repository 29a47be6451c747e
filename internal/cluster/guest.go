package cluster

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/lease"
)

// A -once is a guest: it has no ID, is not listed among the members, and is assigned no task. It
// borrows each claim, since only the holder may write a task's records. The owner lets go as for
// a move, so the guest finds all that the owner knew, and the next owner all that the guest did.

// guestSuffix follows a task's name in the lock by which a guest asks for its claim.
const guestSuffix = "/guest"

// NewGuest returns a guest, which knows the members as they are now. Leave must follow.
func NewGuest(ctx context.Context, client *consul.Client, cfg *config.Config, log hclog.Logger) (m *Member, err error) {
	m = New(client, cfg, "", "", log)
	m.peers, err = m.listMembers(ctx)
	return m, err
}

// Leave ends a guest's session.
func (m *Member) Leave() {
	if m.session != nil {
		m.session.Close()
	}
}

// currentSession gives a guest a new session whenever it needs one. A member's is made in Run.
func (m *Member) currentSession(ctx context.Context) (_ *lease.Session, who string, err error) {
	if id := m.Self().ID; id != "" {
		session, err := m.awaitSession(ctx)
		return session, id, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	host, _ := os.Hostname()
	if who = "-once on " + host; m.session == nil || m.session.Context().Err() != nil {
		m.Leave()
		m.session, err = lease.NewSession(ctx, m.scope, "lockstep: "+who, m.ttl)
	}
	return m.session, who, err
}

// Borrow takes a task's claim for a guest, and gives its owner some time to end a run.
func (m *Member) Borrow(ctx context.Context, task string, timeout time.Duration) (*lease.Lock, error) {
	session, who, err := m.currentSession(ctx)
	if err == nil {
		err = m.pace.Wait(ctx)
	}
	if err != nil {
		return nil, err
	}
	request := lease.Request{Base: m.claimKey(task) + guestSuffix, Info: lease.Info{Operation: "guest", Who: who}, Timeout: timeout, Unwatched: true}
	asking, err := session.Acquire(ctx, request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = consul.RetryDuringOutage(session.Context(), asking.Release) }() // or else it ends with the session

	request.Base = m.claimKey(task)
	claim, err := session.Acquire(ctx, request)
	if held, ok := errors.AsType[*failure.Error](err); ok && held.Code == failure.LockHeld {
		return nil, failure.New(failure.LockHeld, "the task's owner in the cluster has not handed it over within %s", timeout).With("%s", held.Message).
			Advise("Try again when its run has ended, or use `lockstep task run %s`. A member of an earlier release hands over no task.", task)
	}
	return claim, err
}
