package controller

import (
	"context"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/controller/internal/taskset"
	"github.com/lockstep-sync/lockstep/internal/cluster"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/lease"
	"github.com/lockstep-sync/lockstep/state/store"
)

// ownership says who may run a task, and who may change one. It is all that
// differs between a single daemon and a member of a cluster.
type ownership interface {
	// shared reports whether others may write to the store.
	shared() bool
	// member is the ID that goes on a run. It is empty but for a member of a cluster.
	member() string
	// offer says which tasks can be run here.
	offer(*taskset.Set)
	// claim waits until a task is to be run here, or until waiting ends. The
	// claim lasts no longer than ctx.
	claim(ctx, waiting context.Context, task string) (claim, error)
	// borrow is claim for -once, to which any owner hands the task over.
	borrow(context.Context, config.Task) (claim, error)
	// exclusively does work while nobody else changes a task. Writes to the
	// store that work is given fail if that stops being so.
	exclusively(ctx context.Context, work func(*store.Store) error) error
	// differingConfigs returns the digests of the members' configurations, or
	// nil if they are known to be the same.
	differingConfigs() []string
	// inAnotherConfig reports whether a member with other files has a task.
	inAnotherConfig(task string) bool
	// elsewhere is the answer to a request for a task that is no longer run here.
	elsewhere() error
}

// claim is the right to run one task.
type claim struct {
	ctx     context.Context // ends when the task is to leave
	lock    *lease.Lock     // nil for a single daemon
	store   *store.Store    // whose writes fail once the claim is lost
	release func()
}

func newOwnership(o Options) ownership {
	if o.Cluster == nil {
		return alone{o.Store}
	}
	return inCluster{o.Cluster, o.Store}
}

// alone owns every task, for as long as it runs.
type alone struct{ store *store.Store }

func (alone) shared() bool                { return false }
func (alone) member() string              { return "" }
func (alone) offer(*taskset.Set)          {}
func (alone) differingConfigs() []string  { return nil }
func (alone) inAnotherConfig(string) bool { return false }
func (alone) elsewhere() error            { return machine.ErrStopped }

func (a alone) claim(ctx, _ context.Context, _ string) (claim, error) {
	return claim{ctx: ctx, store: a.store, release: func() {}}, nil
}

func (a alone) borrow(ctx context.Context, task config.Task) (claim, error) {
	return a.claim(ctx, ctx, task.Name)
}

func (a alone) exclusively(_ context.Context, work func(*store.Store) error) error {
	return work(a.store)
}

// inCluster owns the tasks whose claims it holds in Consul.
type inCluster struct {
	self  *cluster.Member
	store *store.Store
}

var errMoving = failure.New(failure.Interrupted, "the task is moving to another member")

func (inCluster) shared() bool                       { return true }
func (m inCluster) member() string                   { return m.self.Self().ID }
func (m inCluster) offer(tasks *taskset.Set)         { m.self.Offer(tasks.Names(), tasks.Digest()) }
func (m inCluster) inAnotherConfig(task string) bool { return m.self.InAnotherConfig(task) }
func (inCluster) elsewhere() error                   { return ErrMoved }

func (m inCluster) differingConfigs() []string {
	if m.self.ConfigsAgree() {
		return nil
	}
	return m.self.Configs()
}

func (m inCluster) claim(ctx, waiting context.Context, task string) (claim, error) {
	held, err := m.self.Claim(waiting, task)
	if err != nil {
		return claim{}, err
	}
	return m.claimOf(ctx, held.Keep, held.Lock), nil
}

// borrow waits at least as long as it takes for the claim of a killed member to end by default.
func (m inCluster) borrow(ctx context.Context, task config.Task) (claim, error) {
	lock, err := m.self.Borrow(ctx, task.Name, max(task.Lock.Timeout, time.Minute))
	if err != nil {
		return claim{}, err
	}
	return m.claimOf(ctx, lock.Context(), lock), nil
}

// claimOf returns a claim that lasts until ctx or keep ends.
func (m inCluster) claimOf(ctx, keep context.Context, lock *lease.Lock) claim {
	ctx, leave := context.WithCancelCause(ctx)
	unhook := context.AfterFunc(keep, func() { leave(errMoving) })
	return claim{ctx: ctx, lock: lock, store: m.store.Fenced(lock), release: func() {
		unhook()
		leave(nil)
		_ = consul.RetryDuringOutage(lock.Session.Context(), lock.Release) // or else it ends with the session
	}}
}

func (m inCluster) exclusively(ctx context.Context, work func(*store.Store) error) error {
	return m.self.WithEditLock(ctx, func(lock *lease.Lock) error { return work(m.store.Fenced(lock)) })
}
