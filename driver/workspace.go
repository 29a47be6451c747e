package driver

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/answers"
	"github.com/lockstep-sync/lockstep/driver/internal/backend"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/hosting"
	"github.com/lockstep-sync/lockstep/driver/internal/planfile"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/runoutput"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/lease"
	"github.com/lockstep-sync/lockstep/internal/redact"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
)

// LockOptions say who wants a task's lock.
type LockOptions struct {
	RunID     string
	Operation string    // what a person who is kept waiting is told
	Output    io.Writer // if set, gets what Terraform prints, with secrets masked
	// Waiting, if set, is told each new reason for a wait.
	Waiting func(*failure.Error)
	// Destroying, if set, is told what an apply is to delete or replace, as its first change begins.
	Destroying func([]state.Change)
	// Claim, in a cluster, is the member's claim on the task. The state is
	// locked under its session, and losing it is losing the lock.
	Claim *lease.Lock
	// Abort ends when an interrupted Terraform may not be waited for any longer.
	Abort context.Context
	// Hurry, if set, ends when the calls in flight may not be waited for any longer.
	Hurry context.Context
}

// Workspace is a task's folder and state, under its lock. One goroutine uses it at a time.
//
//	Open    read the ledger and the state; render the root module; init if need be
//	Repair  bring a dead run's work into the state; then Open again
//	Plan    save a plan, which Describe gives up and Apply carries out
//	Apply   change the device, keeping a journal; read the state back; read again what is in doubt
//
// When a method's context ends, Terraform is interrupted and waited for. Its error is a *failure.Error.
type Workspace struct {
	driver   *Driver
	options  LockOptions
	task     config.Task
	subject  recovery.Task // the task, as recovery's verdicts speak of it
	redactor *redact.Redactor

	lock      *taskLock
	dir       workdir.Dir
	terraform *engine.Terraform
	backend   backend.Backend
	state     *trackedState
	ledger    *ledger
	planner   planfile.Planner
	calls     *hosting.Calls
	recent    *hosting.RecentObjects
	hosting   *hosting.Run // nil until it is opened
	output    *runoutput.Writer
	cleanup   []func()

	former      *Workspace // of the task that this one is renamed from, while that needs a repair
	inputDigest string
	tasks       workspace.Tasks
	rendered    workspace.Spec // what the folder has now
	skippedInit bool
	opened      workspace.Facts // what Open has told the guards
	saved       *planfile.Plan  // the latest plan, until it is applied or given up
	answerLog   *answers.Log    // the answers of that plan's apply, until the journal is closed
	journaling  bool            // the journal is open for that plan

	upgrading   *workdir.Pins // set while the folder has an upgrade's versions, and the ledger does not
	upgraded    bool
	substitutes []string // for pinned modules that could not be had
}

// Lock takes a task's lock, waiting up to its lock.timeout.
func (d *Driver) Lock(ctx context.Context, task config.Task, o LockOptions) (*Workspace, error) {
	dir, err := d.locator.Dir(ctx, task)
	if err != nil {
		return nil, err
	}
	return d.lockIn(ctx, task, dir, o)
}

func (d *Driver) lockIn(ctx context.Context, task config.Task, dir workdir.Dir, o LockOptions) (*Workspace, error) {
	if err := dir.Create(); err != nil {
		return nil, failure.From(err, failure.HostError)
	}
	if err := d.locator.States.Client.Split(ctx); err != nil {
		return nil, err
	}
	lock, err := d.lockTask(ctx, task, dir, o)
	if err != nil {
		return nil, err
	}
	if err := dir.PutVersionsBack(); err != nil { // after an upgrade that was killed
		lock.release()
		return nil, failure.From(err, failure.HostError)
	}
	lock.onRelease(d.copies.Use(task.Name))
	return d.newWorkspace(task, dir, lock, o), nil
}

// withLedger takes a task's lock for as long as work runs, and loads the ledger first.
func (d *Driver) withLedger(ctx context.Context, task config.Task, o LockOptions, work func(context.Context, *Workspace) error) error {
	w, err := d.Lock(ctx, task, o)
	if err != nil {
		return err
	}
	defer w.Close()
	return w.whileLocked(ctx, func(ctx context.Context) error {
		if err := w.ledger.load(ctx); err != nil {
			return err
		}
		return work(ctx, w)
	})
}

func (d *Driver) subject(task string) recovery.Task {
	return recovery.Task{Name: task, ConfigFlags: d.configFlags, Mask: d.redactor.String}
}

func (d *Driver) newWorkspace(task config.Task, dir workdir.Dir, lock *taskLock, o LockOptions) *Workspace {
	log, subject := d.log.With("task", task.Name), d.subject(task.Name)
	to := runoutput.Destinations{Writer: o.Output, ToLog: d.cfg.Driver.Log}
	if d.cfg.Driver.PersistLog {
		to.OpenFile = dir.OpenLog
	}
	out := runoutput.New(log, d.redactor, to)
	tf := d.locator.Terraform(lock.kill, task, dir, out)
	tf.Holder = lock.holder

	ledger := &ledger{store: d.locator.LedgerStore(task, dir, lock.fenceIn(d.locator.Own)), runID: o.RunID, lock: lock, log: log, denied: d.warnOfLocalLedger}
	settings, cipher := dir.Backend(), dir.Cipher(tf)
	b := backend.New(backend.Options{Settings: settings, Workspace: task.Name, Dir: dir.Path(), Consul: d.locator.States, Lock: lock.lease, Terraform: tf, Cipher: cipher})

	recent := hosting.NewRecentObjects()
	w := &Workspace{
		driver: d, options: o, task: task, subject: subject, redactor: d.redactor,
		lock: lock, dir: dir, terraform: tf, backend: b, ledger: ledger, output: out,
		state:   &trackedState{subject: subject, backend: b, dir: dir, terraform: tf, cipher: cipher, ledger: ledger, output: out, locator: d.locator, task: task},
		planner: planfile.Planner{Terraform: tf, Modules: dir.Tree, Redactor: d.redactor},
		calls:   &hosting.Calls{LockErr: lock.err, Stopping: d.stopping, Recent: recent}, recent: recent,
	}
	tf.Locking = w.noteLocking
	if settings.Consul != nil {
		tf.Ready = w.state.awaitConsul
	}
	return w
}

// Remove deletes the state, the ledger and the folder of a task whose infrastructure is destroyed.
func (w *Workspace) Remove(ctx context.Context) error {
	w.hosting.EndForGood()
	w.driver.Dismiss(w.task.Name)
	return w.whileLocked(ctx, w.remove)
}

func (w *Workspace) remove(ctx context.Context) error {
	if n := len(w.state.current.Objects); n > 0 {
		return failure.New(failure.ApplyFailed, "the state still holds %d resources, so it is kept", n)
	}
	// If this stops half way, the workspace has to be made and selected again.
	if err := w.dir.ForgetInit(); err != nil {
		return err
	}
	if err := w.deleteState(ctx); err != nil {
		return err
	}
	if err := errors.Join(w.answers().Delete(ctx), w.forgetMemory(ctx), w.ledger.end(ctx)); err != nil {
		return err
	}
	return w.dir.Remove()
}

// Close releases the lock, then ends its session: in that order there is no lock-delay.
func (w *Workspace) Close() {
	w.closeFormer()
	if w.hosting != nil {
		w.dropPlan()
	}
	w.warnIfNotCleanedUp(w.dir.PutVersionsBack()) // after an upgrade that was not applied
	w.noteCopy()
	for _, cleanUp := range w.cleanup {
		cleanUp()
	}
	w.output.Close()
	w.lock.release()
	if w.hosting != nil {
		w.hosting.WarmNextRun()
	}
}

// step runs work, and reports what Terraform did meanwhile. If the providers or the
// folder prove to need another init before anything has changed, it runs work again, once.
func (w *Workspace) step(ctx context.Context, work func(context.Context, *workspace.Result) error) (out workspace.Result, err error) {
	spentBefore := w.terraform.Spent()
	err = w.whileLocked(ctx, func(ctx context.Context) error {
		err := work(ctx, &out)
		if again, resetErr := w.resetIfInitNeeded(ctx, err, out); resetErr != nil {
			return resetErr
		} else if again {
			err = work(ctx, &out)
		}
		if err == nil {
			return nil
		}
		w.dropPlan()
		err = w.adviseUpgrade(w.dir.ExplainModule(w.hosting.Explain(err), w.rendered))
		return recovery.ExplainLock(w.subject, w.dir.Backend(), recovery.ExplainVersion(w.subject, err))
	})
	out.Engine, out.StateVersion, out.Upgraded = out.Engine+w.terraform.Spent()-spentBefore, w.state.seen, w.upgraded
	w.hosting.Report(&out)
	return out, err
}

// resetIfInitNeeded reports whether a failure calls for another init, and if so has the next render run one.
func (w *Workspace) resetIfInitNeeded(ctx context.Context, failed error, out workspace.Result) (again bool, err error) {
	switch {
	case w.hosting.IsDamaged():
		w.dropPlan()
		err = w.hosting.Reinstall(ctx)
	case w.skippedInit && !out.Started && recovery.NeedsInit(failed):
		w.dropPlan()
		w.output.Note(hclog.Info, "the folder needs another init")
		err = w.dir.ForgetInit()
	default:
		return false, nil
	}
	w.rendered.Data = nil
	return true, err
}

// whileLocked runs work with a context that also ends when the lock is lost, and gives its error a
// code and no secrets. The context lasts until Close, since a plan's providers go on to its apply.
func (w *Workspace) whileLocked(ctx context.Context, work func(context.Context) error) error {
	locked, stop := wait.Either(ctx, w.lock.alive)
	w.cleanup = append(w.cleanup, stop)

	err := work(locked)
	if err == nil {
		return nil
	}
	failed := failure.From(err, failure.HostError)
	if locked.Err() != nil && !failed.IsHeld() {
		failed = failure.From(context.Cause(locked), failure.Interrupted)
	}
	if failed.Code == failure.SessionInvalidated && w.lock.lease != nil {
		failed = w.lock.lease.Diagnose(ctx, failed)
	}
	return w.redactor.Error(failed)
}

// timeIn adds to seconds the time until stop is called.
func timeIn(seconds *float64) (stop func()) {
	begun := time.Now()
	return func() { *seconds += time.Since(begun).Seconds() }
}

// warnIfNotCleanedUp reports a failure to delete what is no longer needed. That fails no run.
func (w *Workspace) warnIfNotCleanedUp(err error) {
	if err != nil {
		w.output.Log.Warn("what a run left behind could not be deleted", "error", err)
	}
}
