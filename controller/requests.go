package controller

import (
	"context"

	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/state"
)

type result struct {
	run state.Run
	err error
}

// Ticket is a request that has been accepted.
type Ticket struct {
	done <-chan result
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

// Decision is an operator's answer to a hold.
type Decision struct {
	By       string
	Hold     string       // if set, it must be the hold's ID
	Plan     string       // if set, it must be the held plan's ID
	State    state.Choice // for a state_conflict
	Override bool         // the run passes freezes and pauses
}

// RunNow runs a task with no buffer period, even if nothing has changed.
func (c *Controller) RunNow(name, by string) (Ticket, error) {
	return c.ask(name, machine.Request{Kind: machine.AskRun, By: by})
}

// RunAnyway is RunNow that passes freezes and pauses.
func (c *Controller) RunAnyway(name, by string) (Ticket, error) {
	return c.ask(name, machine.Request{Kind: machine.AskRun, By: by, Override: true})
}

// JoinRun is RunNow for a task that has just been created or changed. If the
// run for that is already in progress, it causes no second one.
func (c *Controller) JoinRun(name, by string) (Ticket, error) {
	return c.ask(name, machine.Request{Kind: machine.AskRun, By: by, Join: true})
}

// Upgrade runs a task with the newest module and providers that it allows. If
// versions is set, it takes them up only if that is still their ID.
func (c *Controller) Upgrade(name, versions string, d Decision) (Ticket, error) {
	return c.ask(name, machine.Request{Kind: machine.AskUpgrade, By: d.By, Versions: versions, Override: d.Override})
}

// Destroy interrupts a task's run, destroys its infrastructure, and then deletes the
// task, its state and its folder. If plan is set, it does so only if that is still the plan.
func (c *Controller) Destroy(name, by, plan string) (Ticket, error) {
	return c.ask(name, machine.Request{Kind: machine.AskDestroy, By: by, Plan: plan})
}

// DestroyAnyway is Destroy that passes freezes and pauses.
func (c *Controller) DestroyAnyway(name, by, plan string) (Ticket, error) {
	return c.ask(name, machine.Request{Kind: machine.AskDestroy, By: by, Plan: plan, Override: true})
}

// Approve lets a held task go ahead with just what it is held for.
func (c *Controller) Approve(name string, d Decision) (Ticket, error) {
	return c.ask(name, machine.Request{Kind: machine.AskApprove, By: d.By, Hold: d.Hold, Plan: d.Plan, State: d.State, Override: d.Override})
}

// Reject records that a held plan is not to be applied. The task stays held
// until newer data gives another plan. It also withdraws an approval that has not been used.
func (c *Controller) Reject(name string, d Decision) (Ticket, error) {
	return c.ask(name, machine.Request{Kind: machine.AskReject, By: d.By, Hold: d.Hold, Plan: d.Plan})
}

// Cancel interrupts a task's run. Its ticket does not wait for that run's end.
func (c *Controller) Cancel(name, by string) (Ticket, error) {
	return c.ask(name, machine.Request{Kind: machine.AskCancel, By: by})
}

func (c *Controller) ask(name string, request machine.Request) (Ticket, error) {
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
