package driver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/user"
	"path"
	"sync"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/lease"
	"github.com/lockstep-sync/lockstep/state"
)

// LockOptions say who wants a task's lock.
type LockOptions struct {
	RunID     string
	Operation string // what a person who is kept waiting is told
	// Waiting, if set, is told each new reason for a wait.
	Waiting func(*failure.Error)
	// Claim, in a cluster, is the member's claim on the task. The state is
	// locked under its session, and losing it is losing the lock.
	Claim *lease.Lock
	// Abort ends when an interrupted Terraform may not be waited for any longer.
	Abort context.Context
}

// Locked is a task whose state is locked. One goroutine uses it at a time.
type Locked struct {
	*folder
	runID   string
	lock    *lease.Lock // nil where the token may not take even Lockstep's own
	ledgers state.LedgerStore
	ledger  state.Ledger
	current stateFile
	copied  *state.Mark // of the private copy; nil if there is none

	alive   context.Context // ends when the lock is lost, or on Abort
	cleanup []func()        // in reverse
}

// LockBase returns the key under which a task's lock is kept, and whether that
// is Terraform's own lock. For any other backend, Terraform locks the state and
// this lock only keeps Lockstep's runs, and their journals, apart.
func (d *Driver) LockBase(task config.Task) (scope lease.Scope, base string, ofState bool) {
	if backend := d.cfg.Driver.Backend.Consul; backend != nil && backend.Lock {
		return d.states, stateKey(backend, task.Name), true
	}
	return d.own, d.ledgerBase(task), false
}

func (d *Driver) ledgerBase(task config.Task) string {
	return path.Join(d.cfg.Consul.OwnPath(), "states", task.Name+"."+d.location(task))
}

// Lock takes a task's lock, waiting up to its lock.timeout.
func (d *Driver) Lock(ctx context.Context, task config.Task, o LockOptions) (*Locked, error) {
	l := &Locked{runID: o.RunID, folder: &folder{Driver: d, task: task, dir: task.WorkingDir, backend: d.cfg.Driver.Backend, output: io.Discard}}
	if err := errors.Join(os.MkdirAll(l.dir, 0o750), os.MkdirAll(l.path(privateDir), 0o700)); err != nil {
		return nil, failure.From(err, failure.HostError)
	}
	if err := d.states.Client.Split(ctx); err != nil {
		return nil, err
	}

	err := l.acquire(ctx, o)
	if _, _, ofState := d.LockBase(task); failure.CodeOf(err) == failure.ACLDenied && !ofState {
		l.warnOfLocalLedger(err)
	} else if err != nil {
		l.Unlock()
		return nil, err
	}
	l.follow(o.Abort, l.lock, o.Claim)

	var fence *lease.Lock
	if l.lock != nil && l.lock.Scope == d.own {
		fence = l.lock
	}
	l.ledgers = state.NewLedgerStore(d.own, d.ledgerBase(task)+"/", fence, l.path(privateDir, "ledger."+d.location(task)))
	return l, nil
}

func (l *Locked) acquire(ctx context.Context, o LockOptions) (err error) {
	scope, base, _ := l.LockBase(l.task)
	var session *lease.Session
	if o.Claim != nil && o.Claim.Scope == scope {
		session = o.Claim.Session
	} else {
		if session, err = lease.NewSession(ctx, scope, "lockstep: task "+l.task.Name+", "+who(), l.task.Lock.SessionTTL); err != nil {
			return err
		}
		l.cleanup = append(l.cleanup, func() { l.closing.Go(session.Close) }) // no run need wait for that
	}

	if l.held, err = l.hold(session.ID); err != nil {
		return failure.From(err, failure.HostError)
	}
	released := true
	l.cleanup = append(l.cleanup, func() {
		// If Consul was away, the file lets the next run take the lock over.
		if _ = l.held.Close(); released {
			_ = os.Remove(l.held.Name())
		}
	})

	l.lock, err = session.Acquire(ctx, lease.Request{
		Base:    base,
		Timeout: l.task.Lock.Timeout,
		Waiting: o.Waiting,
		Dead:    l.isDead,
		Info: lease.Info{
			Operation: o.Operation, Who: who(), Version: l.engine.Version.String(),
			Info: fmt.Sprintf("Lockstep: task %s, run %s", l.task.Name, o.RunID),
		},
	})
	if lost := failure.From(err, failure.Interrupted); lost != nil && lost.Code == failure.SessionInvalidated {
		return session.Diagnose(ctx, lost)
	}
	if err != nil {
		return err
	}
	l.cleanup = append(l.cleanup, func() {
		// A session that outlives an outage would keep the lock from everyone.
		trying, giveUp := context.WithCancel(session.Context())
		defer giveUp()
		defer context.AfterFunc(o.Abort, giveUp)()
		if err := consul.Persist(trying, l.lock.Release); err != nil {
			released = false
			l.logger().Warn("the lock could not be released, and will expire", "error", err)
		}
	})
	l.sweepHolders()
	return nil
}

// follow arranges that losing a lock interrupts Terraform at once, and kills it
// before the lock can pass to another.
func (l *Locked) follow(abort context.Context, locks ...*lease.Lock) {
	alive, lose := context.WithCancelCause(abort)
	dead, kill := context.WithCancel(abort)
	l.alive, l.kill = alive, dead.Done()
	var following sync.WaitGroup
	for _, lock := range locks {
		if lock == nil {
			continue
		}
		following.Go(func() {
			select {
			case <-dead.Done():
				return
			case <-lock.Context().Done():
			}
			lose(context.Cause(lock.Context()))
			select {
			case <-dead.Done():
			case <-time.After(time.Until(lock.KillBy())):
				kill()
			}
		})
	}
	l.cleanup = append(l.cleanup, func() {
		kill()
		lose(nil)
		following.Wait()
	})
}

// under runs work with a context that also ends when the lock is lost, and
// gives its error a code and no secrets.
func (l *Locked) under(ctx context.Context, output io.Writer, work func(context.Context) error) error {
	defer l.openOutput(output)()
	locked, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(l.alive, func() { cancel(context.Cause(l.alive)) })()

	err := work(locked)
	if err == nil {
		return nil
	}
	failed := failure.From(err, failure.HostError)
	if locked.Err() != nil && failed.Code.Class() != failure.Held {
		failed = failure.From(context.Cause(locked), failure.Interrupted)
	}
	if failed.Code == failure.SessionInvalidated && l.lock != nil {
		failed = l.lock.Diagnose(ctx, failed)
	}
	return l.redactor.Error(failed)
}

// Unlock releases the lock, then ends its session: in that order there is no lock-delay.
func (l *Locked) Unlock() {
	for i := len(l.cleanup) - 1; i >= 0; i-- {
		l.cleanup[i]()
	}
	l.cleanup = nil
}

func (d *Driver) warnOfLocalLedger(why error) {
	d.localLedger.Do(func() {
		d.log.Warn("the token may not keep journals in Consul, so they are kept in each task's folder and are lost with it",
			"error", why, "advice", failure.From(why, failure.ACLDenied).Advice)
	})
}

// who is user@host, as Terraform writes it into a lock.
func who() string {
	name := ""
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	host, _ := os.Hostname()
	return name + "@" + host
}
