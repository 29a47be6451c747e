package driver

import (
	"context"
	"io"
	"path"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/answers"
	"github.com/lockstep-sync/lockstep/driver/internal/backend"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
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
	// Hurry, if set, ends when the calls in flight may not be waited for any longer.
	Hurry context.Context
}

// Locked is a task whose state is locked. One goroutine uses it at a time.
type Locked struct {
	*Driver
	lock    *taskLock
	run     *run
	options LockOptions
}

// LockBase returns the key under which a task's lock is kept, and whether that
// is Terraform's own lock. For any other backend, Terraform locks the state and
// this lock only keeps Lockstep's runs, and their journals, apart.
func (d *Driver) LockBase(task config.Task) (scope lease.Scope, base string, ofState bool) {
	return d.lockBase(task, d.cfg.Driver.Backend)
}

func (d *Driver) lockBase(task config.Task, settings config.Backend) (scope lease.Scope, base string, ofState bool) {
	if settings.Consul != nil && settings.Consul.Lock {
		return d.states, backend.ConsulKey(settings.Consul, task.Name), true
	}
	return d.own, d.ledgerBase(task, settings), false
}

func (d *Driver) ledgerBase(task config.Task, settings config.Backend) string {
	return path.Join(d.cfg.Consul.OwnPath(), "states", task.Name+"."+backend.Location(settings, task.WorkingDir))
}

func (d *Driver) ledgerStore(task config.Task, dir workdir.Dir, fence *lease.Lock) state.LedgerStore {
	file := dir.LedgerFile(backend.Location(dir.Backend(), task.WorkingDir))
	return state.NewLedgerStore(d.own, d.ledgerBase(task, dir.Backend())+"/", fence, file)
}

// Lock takes a task's lock, waiting up to its lock.timeout.
func (d *Driver) Lock(ctx context.Context, task config.Task, o LockOptions) (*Locked, error) {
	dir, err := d.dirOf(ctx, task)
	if err != nil {
		return nil, err
	}
	if err := dir.Create(); err != nil {
		return nil, failure.From(err, failure.HostError)
	}
	if err := d.states.Client.Split(ctx); err != nil {
		return nil, err
	}
	lock, err := d.lockTask(ctx, task, dir, o)
	if err != nil {
		return nil, err
	}
	if err := dir.PutBack(); err != nil { // after an upgrade that was killed
		lock.release()
		return nil, failure.From(err, failure.HostError)
	}
	return &Locked{Driver: d, lock: lock, run: d.newRun(task, dir, lock, o.RunID), options: o}, nil
}

func (d *Driver) subject(task config.Task) recovery.Task {
	return recovery.Task{Name: task.Name, ConfigFlags: d.configFlags, Mask: d.redactor.String}
}

// newRun wires the parts of a run together.
func (d *Driver) newRun(task config.Task, dir workdir.Dir, lock *taskLock, id string) *run {
	log := d.log.With("task", task.Name)
	subject := d.subject(task)
	out := &output{log: log, redactor: d.redactor, toLog: d.cfg.Driver.Log}
	if d.cfg.Driver.PersistLog {
		out.openFile = dir.OpenLog
	}
	tf := d.terraform(task, dir, out, lock.kill)
	tf.Holder = lock.holder

	var fence *lease.Lock
	if lock.lease != nil && lock.lease.Scope == d.own {
		fence = lock.lease
	}
	store := d.ledgerStore(task, dir, fence)
	ledger := &ledger{store: store, runID: id, lock: lock, log: log, denied: d.warnOfLocalLedger}
	settings, cipher := dir.Backend(), dir.Cipher(tf)
	lookAround := func(ctx context.Context) { d.neighbours.warn(ctx, settings.Consul, task.Name, out) }
	b := backend.New(backend.Options{Settings: settings, Workspace: task.Name, Dir: dir.Path(), Consul: d.states, Lock: lock.lease, Terraform: tf, Cipher: cipher})

	return &run{
		task: task, subject: subject, backendType: settings.Type, redactor: d.redactor,
		lock: lock, dir: dir, terraform: tf, backend: b, ledger: ledger, output: out,
		state:   &trackedState{subject: subject, backend: b, dir: dir, terraform: tf, cipher: cipher, ledger: ledger, output: out, lookAround: lookAround},
		planner: planner{terraform: tf, redactor: d.redactor}, shelf: d.shelf(task, settings.Consul, lock), presence: d.presence,
		calls: &calls{lock: lock, stopping: d.stopping, unread: map[string]time.Time{}},
	}
}

// shelf returns the place for a task's answers beside its state, if that is in Consul.
func (d *Driver) shelf(task config.Task, settings *config.ConsulBackend, lock *taskLock) *answers.Shelf {
	if settings == nil {
		return nil
	}
	shelf := &answers.Shelf{Scope: d.states, Prefix: backend.ConsulKey(settings, task.Name) + "/.answers/", Txn: d.states.Txn}
	if lock.lease != nil && lock.lease.Scope == d.states {
		shelf.Txn = lock.lease.Fenced
	}
	return shelf
}

func (d *Driver) warnOfLocalLedger(why error) {
	d.localLedger.Do(func() {
		d.log.Warn("the token may not keep journals in Consul, so they are kept in each task's folder and are lost with it",
			"error", why, "advice", failure.From(why, failure.ACLDenied).Advice)
	})
}

// Apply runs Terraform. When ctx ends, Terraform is interrupted and waited for.
// The error is a *failure.Error.
func (l *Locked) Apply(ctx context.Context, r Request) (Outcome, error) {
	var out Outcome
	spentBefore := l.run.terraform.Spent()
	l.useProviders(r.Providers, false)
	err := l.whileLocked(ctx, r.Output, func(ctx context.Context) error {
		if err := l.completeRename(ctx, r, &out); err != nil {
			return err
		}
		return l.run.whenReady(ctx, r, &out, func() error { return l.run.apply(ctx, r, &out) })
	})
	if err == nil {
		l.run.noteInterface(&out)
	}
	out.Mark, out.Upgraded = l.run.state.seen, l.run.upgraded
	out.Engine, out.ProviderUse, out.Timing.ProviderCalls = l.run.terraform.Spent()-spentBefore, l.run.hosting.use, l.run.hosting.busy
	return out, err
}

// Plan compares the infrastructure with an input, and changes neither.
func (l *Locked) Plan(ctx context.Context, r Request) (plan *state.Plan, err error) {
	l.useProviders(r.Providers, true)
	err = l.whileLocked(ctx, r.Output, func(ctx context.Context) error {
		return l.run.whenReady(ctx, r, &Outcome{}, func() (err error) {
			plan, err = l.run.planOnly(ctx, r)
			return err
		})
	})
	return plan, err
}

// Try reports whether an input can be planned at all. It reads nothing from a device that it need not.
func (l *Locked) Try(ctx context.Context, r Request) error {
	l.useProviders(r.Providers, true)
	return l.whileLocked(ctx, nil, func(ctx context.Context) error {
		return l.run.whenReady(ctx, r, &Outcome{}, func() error {
			return l.run.planning(ctx, func() error {
				_, err := l.run.terraform.Plan(ctx, workdir.PlanFile, engine.PlanOptions{SkipRefresh: true, Quiet: true})
				return err
			})
		})
	})
}

// Exec runs a command in the task's folder, and returns its exit code. Terraform
// stays in the caller's process group, so that it can use the terminal.
func (l *Locked) Exec(ctx context.Context, c Command) (code int, err error) {
	l.run.terraform.Env = l.environment(l.run.dir, c.Providers)
	err = l.whileLocked(ctx, nil, func(ctx context.Context) (err error) {
		code, err = l.run.exec(ctx, c)
		return err
	})
	return code, err
}

// Remove deletes the state, the ledger and the folder of a task whose
// infrastructure Apply has just destroyed.
func (l *Locked) Remove(ctx context.Context) error {
	l.run.hosting = nil // there will be no next run
	l.Dismiss(l.run.task.Name)
	return l.whileLocked(ctx, nil, l.run.remove)
}

// Unlock releases the lock, then ends its session: in that order there is no lock-delay.
func (l *Locked) Unlock() {
	l.run.tidy(l.run.dir.PutBack()) // after an upgrade that was not applied
	l.lock.release()
	switch h := l.run.hosting; {
	case h == nil || len(h.use) == 0: // no provider was looked at
	case slices.ContainsFunc(h.use, func(used state.ProviderUse) bool { return used.Hosted }):
		l.providers.keepWarm(h.task.Name, h.folder())
	default:
		l.providers.letCool(h.task.Name)
	}
}

// patienceWithin is how long calls may go on after an interrupt. It leaves the
// rest of a shutdown_timeout for the other stages of a stop, and to save the state.
func patienceWithin(timeout time.Duration) time.Duration {
	const otherStages = 8 * time.Second
	return max(timeout-otherStages-savingTime, timeout/4)
}

// useProviders readies the run for a plan or an apply.
func (l *Locked) useProviders(blocks []config.Provider, planOnly bool) {
	r := l.run
	r.hosting = &hosting{
		shared: l.providers, task: r.task, blocks: blocks, dir: r.dir, terraform: r.terraform, output: r.output,
		calls: r.calls, patience: patienceWithin(l.cfg.ShutdownTimeout), hurry: r.lock.hurry,
		holder: r.lock.holder, planOnly: planOnly, state: func() statefile.State { return r.state.current },
	}
	r.terraform.Env, r.terraform.Providers = l.environment(r.dir, blocks), r.hosting.forCommand
}

// whileLocked runs work with a context that also ends when the lock is lost, and
// gives its error a code and no secrets. What Terraform prints goes to w, if that is set.
func (l *Locked) whileLocked(ctx context.Context, w io.Writer, work func(context.Context) error) error {
	l.run.output.open(w)
	defer l.run.output.close()
	locked, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(l.lock.alive, func() { cancel(context.Cause(l.lock.alive)) })()

	err := work(locked)
	if err == nil {
		return nil
	}
	failed := failure.From(err, failure.HostError)
	if locked.Err() != nil && failed.Code.Class() != failure.Held {
		failed = failure.From(context.Cause(locked), failure.Interrupted)
	}
	if failed.Code == failure.SessionInvalidated && l.lock.lease != nil {
		failed = l.lock.lease.Diagnose(ctx, failed)
	}
	return l.redactor.Error(failed)
}
