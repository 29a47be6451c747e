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
	"github.com/lockstep-sync/lockstep/controller/internal/slots"
	"github.com/lockstep-sync/lockstep/controller/internal/taskset"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/runlog"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/watch"
)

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
	saveCtx    context.Context    // for writes to the store, which a stop does not call off
	saved      *snapshot.Contents // what the store has of the last applied input
	watches    subscription       // nil while the machine wants none
	newData    chan struct{}      // wakes an attempt that waits for Consul

	constraints     *constraintSource
	lastConstraints roster.Constraints   // the last that the machine has heard of
	seen            roster.Seen          // the last with data
	stateNews       *workspace.StateNews // the last that the machine has heard of

	credentials credentials

	outputRun string // the run that output belongs to
	output    *runlog.Output
	open      openRun
	turn      *slots.Turn
	slot      *slots.Slot
	callOff   context.CancelCauseFunc // of the latest attempt
	interrupt context.CancelCauseFunc // of the latest attempt
	attempts  sync.WaitGroup          // and the watch on the credentials
	ended     chan struct{}           // closed when nobody hears an attempt any more
}

func newTaskLoop(w *worker, claim claim, options machine.Options) *taskLoop {
	return &taskLoop{
		controller: w.controller, mailbox: w.mailbox, log: w.log, claim: claim, shared: &w.shared, task: machine.New(options),
		saveCtx: context.WithoutCancel(claim.ctx), newData: make(chan struct{}, 1), output: &runlog.Output{},
		turn: slots.NewTurn(w.controller.ports.terraform.Limiter()), slot: w.controller.slots.NewSlot(),
		callOff: func(error) {}, ended: make(chan struct{}), credentials: credentials{resolve: w.controller.ports.resolve},
		constraints: &constraintSource{
			pauses: w.controller.pauses, progress: w.controller.progress, shared: w.controller.dependencyWatches,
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
		t.update()
		t.saveOpenRun()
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
	t.credentials.watch(t.claim.ctx, &t.attempts, func() { t.mailbox.post(message{event: machine.SecretChanged{}}) })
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

// update tells the machine all that has happened. The order matters: a task
// starts nothing under a claim, a definition or data that is already out of date.
func (t *taskLoop) update() {
	defined, messages := t.mailbox.take()
	if cause := context.Cause(t.claim.ctx); cause != nil {
		t.step(machine.Leave{Cause: failure.From(cause, failure.Interrupted)})
	}
	t.updateDefinition(defined)
	t.updateStateNews()
	t.updateConsul()
	t.deliverAll(messages)
	t.controller.progress.WakeOn(t.mailbox.name, t.view().Changed)
}

func (t *taskLoop) updateDefinition(defined machine.Defined) {
	if defined.Definition != t.definition {
		t.definition = defined.Definition
		t.step(defined)
	}
}

func (t *taskLoop) updateConstraints() {
	if t.definition == nil {
		return
	}
	if constraints := t.constraints.now(t.definition.Task); !reflect.DeepEqual(constraints, t.lastConstraints) {
		t.lastConstraints = constraints
		t.step(machine.Constrained{Constraints: constraints})
	}
}

func (t *taskLoop) deliverAll(messages []message) {
	for _, msg := range messages {
		t.deliver(msg)
	}
}

// updateConsul takes the constraints after the data, so that they are never the older of the two.
func (t *taskLoop) updateConsul() {
	watches := t.watches
	if watches == nil {
		t.updateConstraints()
		t.step(machine.Tick{})
		return
	}
	reading, err := watches.Read()
	t.updateConstraints()
	if t.watches == watches {
		t.step(t.observe(reading, err))
	}
}

func (t *taskLoop) observe(reading reading, err error) machine.Event {
	switch {
	case errors.Is(err, watch.ErrPending):
		return machine.Observed{}
	case err != nil:
		cause := t.controller.maskedError(err, failure.ConsulUnreachable)
		return machine.Observed{Err: cause, Alone: t.controller.ports.watches.RecentlyHealthy()}
	}
	switch seen := roster.SeenIn(reading); {
	case t.definition == nil || !roster.HandlesInstances(t.definition, t.lastConstraints):
		t.seen = seen
	case t.seen.Digests != seen.Digests || t.seen.Data == nil:
		t.seen, _ = seen.WithData() // without data a run is made, which says what is wrong
	default:
		t.seen.Answer = reading // so that the old one can be freed
	}
	return machine.Observed{Seen: t.seen, Summary: reading.Summary()}
}

// close waits for an attempt only after a panic: otherwise there is none by now.
func (t *taskLoop) close() {
	t.callOff(machine.ErrStopped)
	close(t.ended)
	t.credentials.unwatch()
	t.attempts.Wait()
	t.credentials.free()
	t.slot.Free()
	t.turn.Free()
	t.watch(nil)
	t.constraints.close()
	t.controller.progress.WakeOn(t.mailbox.name, nil)
	t.controller.ports.terraform.Dismiss(t.mailbox.name)
	t.output.Close()
}

func (t *taskLoop) updateStateNews() {
	news := t.mailbox.stateNews.Load()
	switch {
	case news == nil, news == t.stateNews:
	case news.Job.IsZero():
		t.step(machine.StateDoubted{Conflict: news.Conflict.ForTask(t.mailbox.name)})
	case !t.shared.knowsOf(news.Job): // which may have seen data that this daemon never applies
		t.log.Info("-once has applied the task on another host, so the device is not known here until the task has run again")
		t.step(machine.StateDoubted{})
	}
	t.stateNews = news
}
