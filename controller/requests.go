package controller

import (
	"context"

	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/state"
)

type reply struct {
	run state.Run
	err error
}

// Ticket is a request that has been accepted.
type Ticket struct {
	done <-chan reply
	// Doomed marks a destroy that came while the task was on its way to another
	// member, or the daemon was stopping. Wait says which, once the run in progress ends.
	Doomed bool
}

// Wait returns the run that the request caused, whatever its result. Giving up
// does not withdraw the request.
func (t Ticket) Wait(ctx context.Context) (state.Run, error) {
	select {
	case r := <-t.done:
		return r.run, r.err
	case <-ctx.Done():
		return state.Run{}, context.Cause(ctx)
	}
}

// Request is something that an operator wants of a task.
type Request = machine.Request

// RequestKind says what a Request asks for.
type RequestKind = machine.RequestKind

// The kinds of Request.
const (
	// AskRun runs a task with no buffer period, even if nothing has changed.
	AskRun = machine.AskRun
	// AskUpgrade runs it with the newest module and providers that it allows, or with those of the request.
	AskUpgrade = machine.AskUpgrade
	// AskRollback runs it with the versions of the request, which come from RollbackTarget.
	AskRollback = machine.AskRollback
	// AskDestroy interrupts its run, destroys its infrastructure, and then deletes the task, its state and its folder.
	AskDestroy = machine.AskDestroy
	// AskApprove answers the question that it is held for.
	AskApprove = machine.AskApprove
	// AskReject turns its held plan down, and withdraws the approvals that have not been used.
	AskReject = machine.AskReject
	// AskCancel interrupts its run. The ticket does not wait for that run's end.
	AskCancel = machine.AskCancel
)

// Ask puts a request to a task.
func (c *Controller) Ask(name string, request Request) (Ticket, error) {
	w, err := c.worker(name)
	if err != nil {
		return Ticket{}, err
	}
	if request.Kind == machine.AskDestroy {
		if err := c.checkDestroyable(name); err != nil {
			return Ticket{}, err
		}
	}
	ticket, err := w.mailbox.ask(request)
	if err == nil {
		w.log.Debug("a request is waiting", "kind", request.Kind, "by", request.By)
	}
	return ticket, err
}
