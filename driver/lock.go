package driver

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/engine/launcher"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/lease"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

// savingTime is what providers and Terraform need, once they are told to stop, to save how far they got.
const savingTime = 4 * time.Second

// taskLock is a task's lock in Consul, with all that lives as long as it does.
type taskLock struct {
	lease  *lease.Lock     // nil where the token may not take even Lockstep's own
	holder *os.File        // see workdir.Dir.Hold; nil if there is no session
	alive  context.Context // ends when the lock is lost, or on Abort
	hurry  context.Context // ends when providers must be told to stop
	kill   context.Context // ends when Terraform must be dead
	all    []*lease.Lock   // the lease and the claim, where they exist

	cleanup []func() // run in reverse
}

func (d *Driver) lockTask(ctx context.Context, task config.Task, dir workdir.Dir, o LockOptions) (*taskLock, error) {
	l := &taskLock{}
	err := d.acquire(ctx, l, task, dir, o)
	if err == nil {
		err = d.locator.CheckSameServer(ctx, task, dir)
	}
	switch _, _, ofState := d.locator.LockBase(task, dir.Backend()); {
	case failure.CodeOf(err) == failure.ACLDenied && !ofState:
		d.warnOfLocalLedger(err) // Terraform's own lock still guards the state
	case err != nil:
		l.release()
		return nil, err
	}
	l.all = slices.DeleteFunc([]*lease.Lock{l.lease, o.Claim}, func(lock *lease.Lock) bool { return lock == nil })
	l.watchForLoss(o)
	l.keepDeadline()
	return l, nil
}

// acquire gives l a session, a holder file and the lock, as far as it gets.
func (d *Driver) acquire(ctx context.Context, l *taskLock, task config.Task, dir workdir.Dir, o LockOptions) (err error) {
	scope, base, _ := d.locator.LockBase(task, dir.Backend())
	var session *lease.Session
	if o.Claim != nil && o.Claim.Scope == scope {
		session = o.Claim.Session
	} else {
		if session, err = lease.NewSession(ctx, scope, "lockstep: task "+task.Name+", "+engine.Who(), task.Lock.SessionTTL); err != nil {
			return err
		}
		l.onRelease(func() { d.closing.Go(session.Close) }) // no run need wait for that
	}

	if l.holder, err = dir.Hold(session.ID); err != nil {
		return failure.From(err, failure.HostError)
	}
	stillLocked := false
	l.onRelease(func() {
		_ = l.holder.Close()
		// If Consul was away, the file lets the next run take the lock over.
		if !stillLocked {
			_ = os.Remove(l.holder.Name())
		}
	})

	l.lease, err = session.Acquire(ctx, lease.Request{
		Base:    base,
		Timeout: task.Lock.Timeout,
		Waiting: o.Waiting,
		Dead:    dir.IsDead,
		Info: lease.Info{
			Operation: o.Operation, Who: engine.Who(), Version: d.locator.Engine.Binary.Version.String(),
			Info: fmt.Sprintf("Lockstep: task %s, run %s", task.Name, o.RunID),
		},
	})
	if failure.CodeOf(err) == failure.SessionInvalidated {
		return session.Diagnose(ctx, failure.From(err, failure.SessionInvalidated))
	}
	if err != nil {
		return err
	}
	l.onRelease(func() {
		// A session that outlives an outage would keep the lock from everyone.
		trying, giveUp := context.WithCancel(session.Context())
		defer giveUp()
		defer context.AfterFunc(o.Abort, giveUp)()
		if err := consul.RetryDuringOutage(trying, l.lease.Release); err != nil {
			stillLocked = true
			d.log.Warn("the lock could not be released, and will expire", "task", task.Name, "error", err)
		}
	})
	dir.SweepHolders()
	return nil
}

// err returns why the lock can't be relied on, or nil.
func (l *taskLock) err() error {
	for _, lock := range l.all {
		if err := lock.Err(); err != nil {
			return err
		}
	}
	return context.Cause(l.alive)
}

// fenceIn returns the lock if it is held in some Consul, whose writes it can then fence, and else nil.
func (l *taskLock) fenceIn(scope lease.Scope) *lease.Lock {
	if l.lease == nil || l.lease.Scope != scope {
		return nil
	}
	return l.lease
}

// watchForLoss arranges that losing a lock interrupts Terraform at once, and
// kills it before the lock can pass to another.
func (l *taskLock) watchForLoss(o LockOptions) {
	alive, lose := context.WithCancelCause(o.Abort)
	dead, kill := context.WithCancel(o.Abort)
	hurried, hurry := context.WithCancel(cmp.Or(o.Hurry, o.Abort))
	l.alive, l.hurry, l.kill = alive, hurried, dead
	var watching sync.WaitGroup
	for _, lock := range l.all {
		watching.Go(func() {
			select {
			case <-dead.Done():
				return
			case <-lock.Context().Done():
			}
			lose(context.Cause(lock.Context()))
			killBy := lock.KillBy()
			wait.Sleep(dead, time.Until(killBy)-savingTime)
			hurry()
			wait.Sleep(dead, time.Until(killBy))
			kill()
		})
	}
	l.onRelease(func() {
		kill()
		hurry()
		lose(nil)
		watching.Wait()
	})
}

// keepDeadline has Terraform killed before the lock can pass to another, even if the daemon is frozen.
func (l *taskLock) keepDeadline() {
	if l.holder == nil || len(l.all) == 0 {
		return
	}
	putOff := func() {
		first := slices.MinFunc(l.all, func(a, b *lease.Lock) int { return a.Deadline().Compare(b.Deadline()) })
		_ = launcher.SetDeadline(l.holder, first.Deadline().Add(time.Second)) // where that fails, there is none
	}
	putOff()
	l.onRelease(wait.InBackground(func(held context.Context) {
		for wait.Sleep(held, time.Second) {
			putOff()
		}
	}))
}

func (l *taskLock) onRelease(f func()) { l.cleanup = append(l.cleanup, f) }

// release may be called more than once.
func (l *taskLock) release() {
	for _, f := range slices.Backward(l.cleanup) {
		f()
	}
	l.cleanup = nil
}
