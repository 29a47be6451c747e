package controller

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/lease"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
)

var (
	errRedefined = failure.New(failure.Interrupted, "the task was changed, disabled or deleted")
	errStopped   = failure.New(failure.Interrupted, "the task was deleted, or the daemon is stopping")
)

// runner is a task's mailbox: what others tell its goroutine, and what that
// goroutine shows them. The goroutine's own state is in its loop.
type runner struct {
	c     *Controller
	name  string
	log   hclog.Logger
	woken chan struct{} // look again
	nudge chan struct{} // stop backing off: an operator is waiting

	mu       sync.Mutex
	def      *definition // nil once the task is deleted
	added    bool        // after the daemon's start
	buffered bool        // the run for a new definition waits out the buffer period
	requests []request
	closed   bool            // to requests: the task is not run here
	leaving  <-chan struct{} // closed once no further run will start here
	status   Status
	output   *state.Output           // of status.Current
	giveUp   context.CancelCauseFunc // ends the waits of the run in progress
	yield    context.CancelFunc      // ends the drift check in progress
}

func newRunner(c *Controller, d *definition, added, buffered bool) *runner {
	return &runner{
		c: c, name: d.task.Name, log: c.o.Log.With("task", d.task.Name),
		woken: make(chan struct{}, 1), nudge: make(chan struct{}, 1),
		def: d, added: added, buffered: buffered, closed: c.o.Cluster != nil,
		status: Status{Task: d.task, Origin: d.origin, Phase: Waiting, Remote: c.o.Cluster != nil},
	}
}

func (r *runner) wake() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.wakeLocked()
}

func (r *runner) wakeLocked() {
	wait.Wake(r.woken)
	if r.yield != nil {
		r.yield()
	}
}

func (r *runner) definition() *definition {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.def
}

// define replaces the definition. A Terraform that is running is left to finish.
func (r *runner) define(d *definition, buffered bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if d != nil {
		r.status.Task, r.status.Origin = d.task, d.origin
	}
	if d == r.def || d != nil && r.def != nil && d.sameWork(r.def) {
		return
	}
	if r.def, r.buffered = d, buffered; r.giveUp != nil {
		r.giveUp(errRedefined)
	}
	r.wakeLocked()
}

func (r *runner) show(change func(*Status)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.status)
}

func (r *runner) showPhase(phase Phase, detail string) {
	r.show(func(s *Status) { s.Phase, s.Detail, s.Queued = phase, detail, false })
}

func (r *runner) snapshotStatus() Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	status := r.status
	if !status.Task.Enabled && status.Phase != Running {
		status.Phase, status.Detail, status.NextRetry = Disabled, "", time.Time{}
	}
	return status
}

// run is the task's goroutine.
func (r *runner) run(ctx context.Context) {
	defer func() { answer(r.closeQueue(), state.Run{}, r.errGone()) }()
	for ctx.Err() == nil && !r.c.retire(r) {
		if r.c.o.Cluster == nil {
			r.own(ctx, nil)
		} else {
			r.ownWhenClaimed(ctx)
		}
	}
}

// ownWhenClaimed waits until the task is this member's, and runs it for as long as it is.
func (r *runner) ownWhenClaimed(ctx context.Context) {
	waiting, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	r.mu.Lock()
	r.giveUp = giveUp
	deleted := r.def == nil
	r.mu.Unlock()
	if deleted {
		return
	}
	claim, err := r.c.o.Cluster.Claim(waiting, r.name)
	if err != nil {
		return
	}
	r.log.Info("this member now owns the task")

	keeping, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(claim.Keep, func() { cancel(failure.New(failure.Interrupted, "the task is moving to another member")) })()
	r.own(keeping, claim.Lock)

	r.show(func(s *Status) { *s = Status{Task: s.Task, Origin: s.Origin, Phase: Waiting, Remote: true} })
	_ = consul.Persist(claim.Session.Context(), claim.Release) // or else it ends with the session
}

// own reconciles the task until ctx ends or the task is deleted.
func (r *runner) own(ctx context.Context, claim *lease.Lock) {
	l := newLoop(r, claim)
	defer l.close()
	if l.takeOver(ctx) {
		for ctx.Err() == nil && r.definition() != nil {
			l.wait(ctx, l.step(ctx))
		}
	}
	l.handOver(ctx)
}
