package controller

import (
	"context"
	"time"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
)

// handOverLimit bounds all that an owner reads and writes as it leaves a task.
const handOverLimit = 5 * time.Second

var (
	errApprovalStands = failure.New(failure.Interrupted, "the task moved or the daemon stopped before the run began; the approval stands for the task's next run").
				Advise("Don't approve again. `lockstep task show` has the result once that run has ended.")
	errDestroyCalledOff = failure.New(failure.Interrupted, "the task moved or the daemon stopped before the destroy began").
				Advise("Nothing was destroyed. Ask for the destroy again.")
)

// takeOver reads what the task's last owner left, and then accepts requests.
// It reports whether it got that far before ctx ended or the task was deleted.
func (l *loop) takeOver(ctx context.Context) bool {
	for {
		// The last owner may have destroyed the task, which must not be built again.
		err := l.c.CatchUp(ctx, l.name)
		if err == nil {
			err = l.load(ctx)
		}
		if err == nil {
			break
		}
		if ctx.Err() != nil {
			return false
		}
		l.show(func(s *Status) { s.Error = failure.From(err, failure.HostError) })
		if l.log.Error("the task's records can't be read", "error", err); !wait.Sleep(ctx, 5*time.Second) || l.definition() == nil {
			return false
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed, l.leaving, l.status.Remote = false, ctx.Done(), false
	return true
}

// handOver leaves the task to its next owner, or to the daemon's next start.
func (l *loop) handOver(ctx context.Context) {
	requests := l.closeQueue()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), handOverLimit)
	defer cancel()
	_ = l.c.CatchUp(ctx, l.name) // or else what is known here will do
	if l.deleted() {
		l.log.Info("the task is deleted")
		if err := l.store.Forget(ctx, l.name); err != nil {
			l.log.Warn("the task's history could not be removed", "error", err)
		}
		answer(requests, state.Run{}, errStopped)
		return
	}

	for _, req := range l.settleRejections(ctx, requests) {
		err := l.errGone() // the next owner starts with a run, so a request for one loses nothing
		if req.approval != nil {
			err = l.keepApproval(ctx, req.approval)
		} else if isDestroy(req) {
			l.callOffDestroy(ctx, req.by)
		}
		req.done <- result{err: err}
	}
}

// keepApproval stores an approval whose run has not begun, and returns what to
// tell its maker. That is never ErrMoved: made again, an approval could meet a
// hold that nobody has seen.
func (l *loop) keepApproval(ctx context.Context, approval *state.Approval) error {
	if hold := l.memory.Hold; hold == nil || hold.Reason.Code != approval.Code || planID(hold.Plan) != approval.Plan {
		return refuse("task %q is no longer held for what was approved; look at it again", l.name)
	}
	l.memory.Approval = approval
	if err := l.store.SaveMemory(ctx, l.name, l.memory); err != nil {
		l.log.Error("an approval could not be saved", "by", approval.By, "error", err)
		return failure.New(failure.Interrupted, "the run had not begun, and the approval could not be saved for the next").
			With("%v", err).Advise("If the task is still held, approve it again.")
	}
	return errApprovalStands
}

// callOffDestroy puts in the history a destroy that never began. None is left
// pending, to strike at some later start.
func (l *loop) callOffDestroy(ctx context.Context, by string) {
	l.log.Warn("a destroy was called off before it began", "by", by)
	if l.current == nil {
		return // the task's memory may not have been read, and must not be written
	}
	run := l.newEvent(state.Trigger{Kind: state.TriggerDestroy, By: by}).run
	run.End, run.Result, run.Error = run.Start, state.Interrupted, errDestroyCalledOff
	if err := l.store.SaveRun(ctx, run, nil, l.memory); err != nil {
		l.log.Error("the run could not be saved", "run", run.ID, "error", err)
	}
}

// deleted reports whether the task is gone for good. One that has left only
// this member's files moves to a member that still has it.
func (r *runner) deleted() bool {
	if r.definition() != nil {
		return false
	}
	if cluster := r.c.o.Cluster; cluster == nil || !cluster.InAnotherConfig(r.name) {
		return true
	}
	r.c.editing.Lock()
	defer r.c.editing.Unlock()
	return r.c.overrides[r.name].Deleted || r.snapshotStatus().Origin == FromAPI
}
