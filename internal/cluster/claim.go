package cluster

import (
	"context"
	"time"

	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/lease"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

// Claim is a member's ownership of a task. Its Context ends when that is lost.
type Claim struct {
	*lease.Lock
	// Keep also ends when another member should have the task. The owner then
	// finishes the run that it is in, and calls Release.
	Keep context.Context
}

// Claim waits until a task is this member's to run, and takes it.
func (m *Member) Claim(ctx context.Context, task string) (*Claim, error) {
	id, self := idOf(task), m.Self().ID
	var session *lease.Session
	isOurs := func() bool {
		session = m.session
		// The view may still show a claim that this session has just released.
		return session != nil && m.assigned[id] == session.ID && (m.owners[id] == "" || m.owners[id] == session.ID)
	}
	for warned := false; m.await(ctx, isOurs) && m.pace.Wait(ctx) == nil; {
		lock, err := session.Acquire(ctx, lease.Request{
			Base: m.claimKey(task), Info: lease.Info{Operation: "owner", Who: self}, Unwatched: true,
		})
		if err == nil {
			keep, yield := context.WithCancel(lock.Context())
			go m.awaitMove(keep, yield, id, session.ID)
			return &Claim{Lock: lock, Keep: keep}, nil
		}
		if code := failure.CodeOf(err); code.Class() == failure.Permanent && !warned {
			warned = true
			m.log.Error("a task can't be claimed", "task", task, "code", code, "error", err)
		}
		wait.Sleep(ctx, retryPause)
	}
	return nil, context.Cause(ctx)
}

func (m *Member) awaitMove(keep context.Context, yield context.CancelFunc, id taskID, session string) {
	defer yield()
	// Until the view shows this claim, it may give the task to another in error.
	// A task that no member offers any more is being deleted, which its owner does.
	confirmed := false
	m.await(keep, func() bool {
		assigned, owner := m.assigned[id], m.owners[id]
		confirmed = confirmed || owner == session
		return confirmed && (owner != session || assigned != session && assigned != "")
	})
}

// WithEditLock does work while no other member does, provided that work fences
// its writes with the lock. Calls on one member must not overlap.
func (m *Member) WithEditLock(ctx context.Context, work func(*lease.Lock) error) error {
	session, self, err := m.currentSession(ctx)
	if err != nil {
		return err
	}
	lock, err := session.Acquire(ctx, lease.Request{
		Base: m.prefix + "editing", Info: lease.Info{Operation: "changing a task", Who: self}, Timeout: 20 * time.Second, Unwatched: true,
	})
	if err != nil {
		return err
	}
	defer func() { _ = consul.RetryDuringOutage(session.Context(), lock.Release) }() // or else it ends with the session
	return work(lock)
}

// joinTimeout is how long a request waits for its member to join, which the API may have been quicker than.
const joinTimeout = 10 * time.Second

func (m *Member) awaitSession(ctx context.Context) (session *lease.Session, err error) {
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	hasJoined := func() bool {
		session = m.session
		return session != nil
	}
	if !m.await(ctx, hasJoined) {
		return nil, failure.New(failure.ConsulUnreachable, "this member is not in the cluster just now")
	}
	return session, nil
}

func (m *Member) claimKey(task string) string { return m.prefix + "claims/" + task }
