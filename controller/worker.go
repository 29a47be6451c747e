package controller

import (
	"context"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/hooks"
	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/controller/internal/taskset"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

// restartPause comes after a task's records could not be read, or its worker panicked.
const restartPause = 5 * time.Second

// worker is a task's goroutine. It claims the task, runs it for as long as the
// claim lasts, and begins again.
type worker struct {
	controller *Controller
	name       string
	added      bool // after the daemon's start
	log        hclog.Logger
	mailbox    *mailbox
	shared     sharedMemory

	counting sync.Mutex
	counted  *objectCount // for a task that has not run here, once the deploy gate has asked
}

func newWorker(c *Controller, name string, added bool) *worker {
	return &worker{controller: c, name: name, added: added, log: c.options.Log.With("task", name), mailbox: newMailbox(name, c.owners)}
}

func (w *worker) define(d *taskset.Definition, buffered bool) {
	work := machine.Defined{Buffered: buffered}
	if d != nil {
		work.Definition = &roster.Definition{
			Task: d.Task, Providers: d.Providers, Freezes: d.Freezes, Broken: d.Broken,
			HasHooks: hooks.HasAfterApply(d.Task, d.Providers),
			Module:   w.controller.options.Redactor.String(d.Task.Module),
		}
	}
	w.mailbox.define(d, work)
}

// task returns the newest definition. It stays while the task is being deleted.
func (w *worker) task() config.Task {
	task, _, _ := w.mailbox.shownTask()
	return *task
}

func (w *worker) machineOptions() machine.Options {
	return machine.Options{
		Name: w.name, Member: w.controller.owners.member(), Added: w.added,
		NewRunID: func() string { return uuid.Must(uuid.NewV7()).String() },
		Jitter:   w.controller.ports.jitter,
	}
}

// run returns when ctx ends or the task is deleted, and its last run has ended.
func (w *worker) run(ctx context.Context) {
	owners := w.controller.owners
	defer w.mailbox.abandon(owners.elsewhere())
	for ctx.Err() == nil && !w.controller.removeIfDeleted(w) {
		waiting, stopWaiting := w.mailbox.untilDeleted(ctx)
		claim, err := owners.claim(ctx, waiting, w.name)
		stopWaiting()
		if err != nil {
			continue
		}
		if owners.shared() {
			w.log.Info("this member now owns the task")
		}
		w.own(claim)
		if owners.shared() {
			w.mailbox.show(machine.View{State: machine.Standby}, nil)
		}
		claim.release()
	}
}

// own runs the task until it has been handed over, or the claim ends. A taskLoop
// that fails is followed by another, which starts from the store.
func (w *worker) own(claim claim) {
	for {
		err := newTaskLoop(w, claim, w.machineOptions()).run()
		if err == nil {
			return
		}
		w.log.Error("the task can't be run, and will be tried again", "in", restartPause, "code", err.Code, "error", err.Message)
		w.mailbox.abandon(err)
		w.mailbox.show(machine.View{State: machine.Standby, Error: err}, nil)

		waiting, stopWaiting := w.mailbox.untilDeleted(claim.ctx)
		wait.Sleep(waiting, restartPause)
		stopWaiting()
		if claim.ctx.Err() != nil || w.mailbox.deleted() {
			return
		}
	}
}
