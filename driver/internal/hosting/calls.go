package hosting

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/lockstep-sync/lockstep/driver/internal/answers"
	"github.com/lockstep-sync/lockstep/driver/internal/object"
	"github.com/lockstep-sync/lockstep/driver/internal/providerhost"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
)

// Calls stands between Terraform and the hosted providers of a run. It refuses a call
// that may no longer be made, has the answers kept, and waits for recent objects.
type Calls struct {
	LockErr  func() error    // why the task's lock can't be relied on, or nil
	Stopping context.Context // ends when no more changes may begin
	Recent   *RecentObjects

	log     atomic.Pointer[answers.Log] // set while an apply keeps its answers
	refusal atomic.Pointer[error]       // why a call was first refused
}

// KeepAnswersIn has the answers to changes written to a log, or for nil to none.
func (c *Calls) KeepAnswersIn(log *answers.Log) { c.log.Store(log) }

// admit returns why a call may not be made. LockErr checks the clock, so it refuses at once when a frozen daemon wakes.
func (c *Calls) admit(effect providerhost.Effect) error {
	err := c.LockErr()
	if err == nil && effect == providerhost.Changes {
		err = context.Cause(c.Stopping)
	}
	if err != nil {
		c.refusal.CompareAndSwap(nil, &err)
	}
	return err
}

// Explain replaces Terraform's complaints about refused calls with the reason for them.
func (c *Calls) Explain(err error) error {
	if refusal := c.refusal.Load(); refusal != nil && err != nil {
		return *refusal
	}
	return err
}

// AwaitTurn lets an apply's log tell one create from another.
func (c *Calls) AwaitTurn(ctx context.Context, resourceType string) {
	if log := c.log.Load(); log != nil {
		log.AwaitTurn(ctx, resourceType)
	}
}

// Arrive returns the function that wraps a read or a change of an object.
func (c *Calls) Arrive(e providerhost.Exchange) providerhost.Pass {
	if e.Action == providerhost.Read {
		return func(ctx context.Context, ask providerhost.Ask) (providerhost.Answer, error) {
			return c.Recent.read(ctx, e, ask)
		}
	}
	log := c.log.Load()
	if log == nil {
		return func(_ context.Context, ask providerhost.Ask) (providerhost.Answer, error) { return c.change(e, ask) }
	}
	keep := log.Arrive(e)
	return func(ctx context.Context, ask providerhost.Ask) (providerhost.Answer, error) {
		answer, err := keep(ctx, func() (providerhost.Answer, error) { return c.change(e, ask) })
		if notKept, ok := errors.AsType[*answers.NotKeptError](err); ok {
			c.refusal.CompareAndSwap(nil, &notKept.Cause)
			return e.Refuse(recovery.NotSent), nil
		}
		return answer, err
	}
}

func (c *Calls) change(e providerhost.Exchange, ask providerhost.Ask) (providerhost.Answer, error) {
	if c.admit(providerhost.Changes) != nil { // again, since noting the call may have taken long
		return e.Refuse(recovery.NotSent), nil //nolint:nilerr // Explain has it
	}
	answer, err := ask()
	if err != nil || answer.State == nil {
		return answer, err
	}
	at := time.Now()
	if e.Action != providerhost.Create { // which may give it another name
		at = c.Recent.madeAt(objectName(e.Type, object.FromMessagePack(e.Prior)))
	}
	c.Recent.NoteMade(e.Type, object.FromMessagePack(answer.State), at)
	return answer, nil
}
