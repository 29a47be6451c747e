package controller

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/attempt"
	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/kv"
	"github.com/lockstep-sync/lockstep/internal/runlog"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/state/store"
)

// step gives the machine an event whose sender awaits no answer.
func (t *taskLoop) step(event machine.Event) {
	t.deliver(message{event: event})
}

// deliver gives the machine one event, and does what it says. What is to be stored
// is stored before it is shown or told. The sender learns whether storing it failed.
func (t *taskLoop) deliver(msg message) {
	effects := t.task.Step(time.Now(), msg.event)
	var unsaved error
	for _, effect := range effects {
		unsaved = errors.Join(unsaved, t.store(effect))
	}
	t.show(t.task.View())
	for _, effect := range effects {
		t.perform(effect, unsaved)
	}
	if msg.handled != nil {
		msg.handled <- unsaved
	}
}

// show publishes a view, with an output for the run in progress.
func (t *taskLoop) show(view machine.View) {
	if view.RunID != t.outputRun {
		defer t.output.Close() // last, so that whoever follows it finds the run ended
		t.outputRun, t.output = view.RunID, &runlog.Output{}
	}
	was := t.view()
	t.mailbox.show(view, t.output)
	if t.controller.owners.shared() && was.State == machine.Standby && view.State != machine.Standby {
		t.controller.sets.wake() // its service may have gone while it had no owner
	}
}

func (t *taskLoop) store(effect machine.Effect) (err error) {
	switch e := effect.(type) {
	case machine.Save:
		e.Memory = t.stamped(e.Memory)
		if err = t.save(e); err != nil {
			t.log.Error("the task's records could not be saved", "error", err)
		}
		_ = t.shareMemory() // or else with the next, or as the task is left
	case machine.Moved:
		if err := t.claim.store.SaveMoves(t.saveCtx, e.Moves); err != nil {
			t.log.Warn("the history of the task's instances could not be saved", "error", err)
		}
	case machine.Forget:
		if err = t.forget(e); err != nil {
			t.log.Warn("the task's history could not be removed", "error", err)
		}
	}
	return err
}

func (t *taskLoop) save(e machine.Save) (err error) {
	var contents []kv.Pair
	if e.Memory.Applied.Contents != t.saved {
		contents = store.PutApplied(t.mailbox.name, e.Memory)
	}
	if e.Run == nil {
		err = t.claim.store.SaveMemory(t.saveCtx, t.mailbox.name, e.Memory, contents...)
	} else {
		err = t.claim.store.SaveRun(t.saveCtx, *e.Run, t.finalOutput(*e.Run), e.Memory, contents...)
	}
	if err == nil {
		t.saved = e.Memory.Applied.Contents
	}
	return err
}

func (t *taskLoop) forget(e machine.Forget) error {
	if e.Later {
		if !t.controller.Config().IsRenamed(t.mailbox.name) {
			t.log.Warn(adviceTaskGone, "history_kept_for", absentRetention)
		}
		return t.claim.store.SaveAbsence(t.saveCtx, state.Absence{Task: t.mailbox.name, Since: time.Now()})
	}
	t.log.Info("the task is deleted")
	return t.claim.store.Forget(t.saveCtx, t.mailbox.name)
}

// finalOutput is what is kept of a run's output, ending with its failure.
func (t *taskLoop) finalOutput(run state.Run) []byte {
	output := t.output
	if run.ID != t.outputRun { // it had no attempt here
		output = &runlog.Output{}
		stored, _ := t.claim.store.Output(t.saveCtx, run.Task, run.ID) // a run that died may have left some
		if len(stored) == 0 && run.Trigger.Kind == state.TriggerRecovered {
			stored = noteOfMissingOutput("the run was killed", run.Start)
		}
		_, _ = output.Write(stored)
	}
	if run.Error != nil {
		fmt.Fprintf(output, "Lockstep: %v\n", run.Error)
	}
	return output.Bytes()
}

func (t *taskLoop) perform(effect machine.Effect, unsaved error) {
	switch e := effect.(type) {
	case machine.Watch:
		t.watch(&e.Task)
	case machine.Unwatch:
		t.watch(nil)
	case machine.ExpectNoRun:
		t.controller.ports.terraform.Dismiss(t.mailbox.name)
	case machine.ExpectRun:
		t.controller.ports.terraform.Expect(t.mailbox.name)
	case machine.Trust:
		t.watches.Trust()
	case machine.Start:
		t.start(e.Params)
	case machine.CallOff:
		t.callOff(e.Cause)
	case machine.Interrupt:
		t.interrupt(e.Cause)
	case machine.Reply:
		if unsaved != nil && e.IfUnsaved != nil {
			e.Err = e.IfUnsaved.With("%v", unsaved)
		}
		t.mailbox.answer(e.To, reply{e.Run, e.Err})
	case machine.Notify:
		t.controller.ports.notify(e.Event)
	case machine.Began:
		logStart(t.log, e.Run)
		t.open = openRun{id: e.Run.ID, next: time.Now().Add(pauseBetweenSaves(0, 0))}
	case machine.Retrying:
		logRetry(t.log, t.output, e.Run, e.Pause)
	case machine.Ended:
		t.reportEnd(e.Run)
	case machine.GiveUp:
		t.report.Fail(e.Err)
	case machine.Log:
		logLine(t.log, e)
	}
}

// watch starts the new watches before it ends the old, so that those in common stay up.
func (t *taskLoop) watch(task *config.Task) {
	old := t.watches
	t.watches, t.seen = nil, roster.Seen{}
	if task != nil {
		t.watches = t.controller.ports.watches.Subscribe(*task, func() {
			t.mailbox.wake()
			wait.Wake(t.newData)
		})
		t.mailbox.wake() // another task's watches may have every answer already
	}
	t.mailbox.showWatches(t.watches)
	if old != nil {
		old.Close()
	}
}

func (t *taskLoop) start(params attempt.Params) {
	t.callOff(nil) // the last attempt has ended, and this frees its context
	ctx, callOff := context.WithCancelCause(t.claim.ctx)
	t.callOff = callOff
	s := &runSteps{params: params, loop: t, yield: callOff, output: t.output, planSteps: planSteps{
		definition: params.Definition, watches: t.watches, newData: t.newData, waitsOut: consul.IsOutage, waitCtx: ctx,
		credentials: &t.credentials, dependencies: t.controller.ports.dependencies(params.Definition.Task),
		oldestInSet: func() []config.Task { return t.controller.definitions.oldestInSet(params) }, tasks: allTasks{t.controller},
	}}
	release := t.makeInterruptible(s)
	if params.Kind == attempt.DriftCheck {
		s.workCtx = ctx
	}
	t.attempts.Go(func() {
		defer release()
		t.mailbox.post(message{event: s.run()})
	})
}

// The stages of a cancelled run, from the interrupt on. They are short, since
// whoever cancels a run has waited for it long enough.
const (
	hurryAfter = 5 * time.Second  // its providers are told to stop
	abortAfter = 20 * time.Second // it is killed
)

// makeInterruptible gives an attempt the stages of the daemon's stop, which t.interrupt also sets off.
func (t *taskLoop) makeInterruptible(s *runSteps) (release func()) {
	abort, reachAbort := context.WithCancelCause(t.controller.options.Abort)
	hurry, reachHurry := context.WithCancel(abort)
	interrupt, reachInterrupt := context.WithCancelCause(t.controller.options.Interrupt)
	s.workCtx, s.hurry, s.abort = interrupt, hurry, abort
	t.interrupt = func(cause error) {
		reachInterrupt(cause)
		time.AfterFunc(hurryAfter, reachHurry)
		time.AfterFunc(abortAfter, func() { reachAbort(cause) })
	}
	return func() {
		reachInterrupt(nil)
		reachHurry()
		reachAbort(nil)
	}
}

// view returns the task as it was last shown. Unlike the rest of a taskLoop, it is for any goroutine.
func (t *taskLoop) view() machine.View {
	_, view, _ := t.mailbox.shownTask()
	return view
}

// send delivers an event from an attempt. It returns once that has had its
// effects, so the attempt then knows whether it has been called off.
func (t *taskLoop) send(event machine.Event) (unsaved error) {
	handled := make(chan error, 1)
	t.mailbox.post(message{event, handled})
	select {
	case err := <-handled:
		return err
	case <-t.ended:
		return machine.ErrStopped
	}
}

func (t *taskLoop) reportEnd(run state.Run) {
	if t.report != nil {
		t.report.add(run)
	}
	if ended := t.controller.options.RunEnded; ended != nil {
		ended(run)
	}
	logEnd(t.log, run)
}
