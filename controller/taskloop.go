package controller

import (
	"context"
	"errors"
	"reflect"
	"runtime/debug"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/controller/internal/taskset"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/runlog"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/internal/watch"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/state/store"
)

// handOverLimit bounds all that an owner reads and writes as it leaves a task.
const handOverLimit = 5 * time.Second

// taskLoop is one stretch of owning a task, with one machine. It turns what
// happens into events, and decides nothing. Only the worker's goroutine uses it.
type taskLoop struct {
	controller *Controller
	mailbox    *mailbox
	log        hclog.Logger
	claim      claim
	shared     *sharedMemory
	task       *machine.Task
	report     *Report // set in -once

	definition *roster.Definition // the last that the machine has heard of
	saving     context.Context    // for writes to the store, which a stop does not call off
	saved      *snapshot.Contents // what the store has of the last applied input
	watches    subscription       // nil while the machine wants none
	newData    chan struct{}      // wakes an attempt that waits for Consul

	constraints *constraintSource
	heard       roster.Constraints   // the last that the machine has heard of
	seen        roster.Seen          // the last with data
	stateNews   *workspace.StateNews // the last that the machine has heard of

	credentials credentials

	outputRun string // the run that output belongs to
	output    *runlog.Output
	open      openRun
	turn      turn
	slot      slot
	callOff   context.CancelCauseFunc // of the latest attempt
	interrupt context.CancelCauseFunc // of the latest attempt
	attempts  sync.WaitGroup          // and the watch on the credentials
	ended     chan struct{}           // closed when nobody hears an attempt any more
}

func newTaskLoop(w *worker, claim claim, options machine.Options) *taskLoop {
	return &taskLoop{
		controller: w.controller, mailbox: w.mailbox, log: w.log, claim: claim, shared: &w.shared, task: machine.New(options),
		saving: context.WithoutCancel(claim.ctx), newData: make(chan struct{}, 1), output: &runlog.Output{},
		turn: turn{of: w.controller.ports.terraform.Limiter()}, slot: slot{of: w.controller.slots},
		callOff: func(error) {}, ended: make(chan struct{}), credentials: credentials{resolve: w.controller.ports.resolve},
		constraints: &constraintSource{
			pauses: w.controller.pauses, progress: w.controller.progress, shared: w.controller.watched,
			watched: map[taskset.Dependency]*dependencyWatch{},
		},
	}
}

// run returns nil once the task has been handed over.
func (t *taskLoop) run() (err *failure.Error) {
	defer t.close()
	defer func() {
		if p := recover(); p != nil {
			err = panicked(t.log, p)
		}
	}()
	if err := t.takeOver(); err != nil {
		return err
	}
	for leave := t.claim.ctx.Done(); t.task.State() != machine.Leaving; {
		select {
		case <-leave:
			leave = nil
		case <-t.mailbox.woken:
		case <-timerFor(t.task.Deadline()):
		case <-timerFor(t.open.next):
		}
		t.look()
		t.keepOpenRun()
		t.watchSecrets()
	}
	t.handOver()
	return nil
}

// watchSecrets has the task's secrets watched for as long as the machine wants that.
func (t *taskLoop) watchSecrets() {
	if !t.task.AwaitsSecret() {
		t.credentials.unwatch()
		return
	}
	t.credentials.watch(t.claim.ctx, &t.attempts, func() { t.mailbox.post(letter{event: machine.SecretChanged{}}) })
}

func timerFor(deadline time.Time) <-chan time.Time {
	if deadline.IsZero() {
		return nil
	}
	return time.After(time.Until(deadline))
}

// panicked makes a bug the failure of one task.
func panicked(log hclog.Logger, value any) *failure.Error {
	log.Error("a bug in Lockstep has stopped this task's work", "error", value, "stack", string(debug.Stack()))
	return failure.New(failure.HostError, "Lockstep has a bug, whose details are in the daemon's log").
		Advise("The task is retried. Please report the bug, with that part of the log.")
}

// takeOver reads what the task's last owner left, and then accepts requests.
func (t *taskLoop) takeOver() *failure.Error {
	ctx, name := t.claim.ctx, t.mailbox.name
	var owned machine.Owned
	// The last owner may have destroyed the task, which must not be built again.
	err := t.controller.CatchUp(ctx, name)
	if err == nil {
		err = t.takeOverRecords(ctx)
	}
	if err == nil {
		err = t.controller.progress.Freshen(ctx, name)
	}
	if err == nil {
		err = t.claim.store.CloseOpenRuns(ctx, name, endDeadRun)
	}
	if err == nil {
		owned.Memory, err = t.claim.store.Memory(ctx, name)
	}
	if errors.Is(err, store.ErrDamaged) {
		t.log.Warn("the task's memory is lost, so it goes on as on a new host, without any hold or approval that it had", "error", err)
		owned.Memory, err = state.Memory{}, nil
	}
	if err == nil {
		owned.Runs, err = t.claim.store.Runs(ctx, name, machine.RecentRuns)
	}
	if err != nil && ctx.Err() == nil && !t.mailbox.deleted() {
		return t.masked(err).With("the task's records can't be read")
	}

	t.hearDefinition(t.mailbox.latest())
	if err == nil {
		t.saved = owned.Memory.Applied.Contents
		owned.Memory = t.startFrom(owned.Memory)
		t.mailbox.openUntil(ctx.Done())
		t.step(owned)
		if t.report != nil { // -once may have asked for a destroy, which no run must precede
			_, letters := t.mailbox.take()
			t.hear(letters)
		}
	} else {
		t.step(machine.Leave{Cause: machine.ErrStopped})
	}
	t.mailbox.wake()
	return nil
}

// takeOverRecords moves those of the task that this one is renamed from, once that has ended its last run here.
func (t *taskLoop) takeOverRecords(ctx context.Context) error {
	d := t.mailbox.latest().Definition
	if d == nil || d.Task.RenamedFrom == "" {
		return nil
	}
	for {
		if _, err := t.controller.worker(d.Task.RenamedFrom); err != nil {
			break
		}
		if !wait.Sleep(ctx, storePause) {
			return context.Cause(ctx)
		}
	}
	if err := t.controller.definitions.carryDisabling(ctx, d.Task); err != nil {
		return err
	}
	return t.claim.store.Rename(ctx, d.Task.RenamedFrom, d.Task.Name)
}

// look tells the machine all that has happened. The order matters: a task
// starts nothing under a claim, a definition or data that is already out of date.
func (t *taskLoop) look() {
	defined, letters := t.mailbox.take()
	if cause := context.Cause(t.claim.ctx); cause != nil {
		t.step(machine.Leave{Cause: failure.From(cause, failure.Interrupted)})
	}
	t.hearDefinition(defined)
	t.hearStateNews()
	t.hearConsul()
	t.hear(letters)
	t.controller.progress.Await(t.mailbox.name, t.view().Changed)
}

func (t *taskLoop) hearDefinition(defined machine.Defined) {
	if defined.Definition != t.definition {
		t.definition = defined.Definition
		t.step(defined)
	}
}

func (t *taskLoop) hearConstraints() {
	if t.definition == nil {
		return
	}
	if constraints := t.constraints.now(t.definition.Task); !reflect.DeepEqual(constraints, t.heard) {
		t.heard = constraints
		t.step(machine.Constrained{Constraints: constraints})
	}
}

func (t *taskLoop) hear(letters []letter) {
	for _, letter := range letters {
		t.deliver(letter)
	}
}

// hearConsul takes the constraints after the data, so that they are never the older of the two.
func (t *taskLoop) hearConsul() {
	watches := t.watches
	if watches == nil {
		t.hearConstraints()
		t.step(machine.Tick{})
		return
	}
	reading, err := watches.Read()
	t.hearConstraints()
	if t.watches == watches {
		t.step(t.observe(reading, err))
	}
}

func (t *taskLoop) observe(reading reading, err error) machine.Event {
	switch {
	case errors.Is(err, watch.ErrPending):
		return machine.Observed{}
	case err != nil:
		cause := t.controller.o.Redactor.Error(failure.From(err, failure.ConsulUnreachable))
		return machine.Observed{Err: cause, Alone: t.controller.ports.watches.RecentlyHealthy()}
	}
	switch seen := roster.SeenIn(reading); {
	case t.definition == nil || !roster.HandlesInstances(t.definition, t.heard):
		t.seen = seen
	case t.seen.Digests != seen.Digests || t.seen.Data == nil:
		t.seen, _ = seen.WithData() // without data a run is made, which says what is wrong
	default:
		t.seen.Answer = reading // so that the old one can be freed
	}
	return machine.Observed{Seen: t.seen, Summary: reading.Summary()}
}

// handOver leaves the task to its next owner, or to the daemon's next start.
func (t *taskLoop) handOver() {
	ctx, cancel := context.WithTimeout(t.saving, handOverLimit)
	defer cancel()
	t.saving = ctx
	t.mailbox.close()
	_ = t.controller.CatchUp(ctx, t.mailbox.name) // or else what is known here will do

	defined, letters := t.mailbox.take()
	t.hearDefinition(defined)
	t.hear(letters)
	handOver := machine.HandOver{Answer: t.controller.owners.elsewhere()}
	if defined.Definition == nil {
		handOver.Deleted, handOver.FromFiles = t.controller.definitions.deletion(t.mailbox.name, t.mailbox.status().Origin)
	}
	t.step(handOver)
	t.shareLastMemory()
}

// close waits for an attempt only after a panic: otherwise there is none by now.
func (t *taskLoop) close() {
	t.callOff(machine.ErrStopped)
	close(t.ended)
	t.credentials.unwatch()
	t.attempts.Wait()
	t.credentials.free()
	t.slot.free()
	t.turn.free()
	t.watch(nil)
	t.constraints.close()
	t.controller.progress.Await(t.mailbox.name, nil)
	t.controller.ports.terraform.Dismiss(t.mailbox.name)
	t.output.Close()
}

func (t *taskLoop) masked(err error) *failure.Error {
	return t.controller.o.Redactor.Error(failure.From(err, failure.HostError))
}
