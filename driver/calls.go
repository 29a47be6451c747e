package driver

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep-sync/lockstep/driver/internal/answers"
	"github.com/lockstep-sync/lockstep/driver/internal/object"
	"github.com/lockstep-sync/lockstep/driver/internal/providerhost"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

const (
	// maxLag is how long after its create an object may be hidden from a read.
	maxLag  = 15 * time.Second
	lagPoll = time.Second
	// maxUnread bounds the ledger.
	maxUnread = 2000
)

// calls is what a run does about each call to a hosted provider.
type calls struct {
	lock     *taskLock
	stopping context.Context // ends when no more changes may begin

	log     atomic.Pointer[answers.Log] // set while an apply keeps its answers
	refusal atomic.Pointer[error]       // why a call was first refused

	mu     sync.Mutex
	unread map[string]time.Time // when each object was created that no read has found yet
	// Some objects share a name. These count them, among those that a state had and those made since.
	stored func() map[string]int
	made   map[string]int
}

// admit goes by the clock, so it refuses at once when a frozen daemon wakes.
func (c *calls) admit(effect providerhost.Effect) error {
	err := c.lock.err()
	if err == nil && effect == providerhost.Changes {
		err = context.Cause(c.stopping)
	}
	if err != nil {
		c.refusal.CompareAndSwap(nil, &err)
	}
	return err
}

// explain replaces Terraform's complaints about refused calls with the reason for them.
func (c *calls) explain(err error) error {
	if refusal := c.refusal.Load(); refusal != nil && err != nil {
		return *refusal
	}
	return err
}

// AwaitTurn lets an apply's log tell one create from another.
func (c *calls) AwaitTurn(ctx context.Context, resourceType string) {
	if log := c.log.Load(); log != nil {
		log.AwaitTurn(ctx, resourceType)
	}
}

// Arrive returns what stands around a read or a change of an object.
func (c *calls) Arrive(e providerhost.Exchange) providerhost.Pass {
	if e.Action == providerhost.Read {
		return func(ctx context.Context, ask providerhost.Ask) (providerhost.Answer, error) {
			return c.read(ctx, e, ask)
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

func (c *calls) change(e providerhost.Exchange, ask providerhost.Ask) (providerhost.Answer, error) {
	if c.admit(providerhost.Changes) != nil { // again, since noting the call may have taken long
		return e.Refuse(recovery.NotSent), nil //nolint:nilerr // explain has it
	}
	answer, err := ask()
	if err != nil || answer.State == nil {
		return answer, err
	}
	at := time.Now()
	if e.Action != providerhost.Create { // which may give it another name
		at = c.madeAt(objectName(e.Type, object.FromMessagePack(e.Prior)))
	}
	c.noteMade(e.Type, object.FromMessagePack(answer.State), at)
	return answer, nil
}

// read waits for an object that was made a moment ago. Many APIs can't show one
// yet, and Terraform would take it for gone and make another.
func (c *calls) read(ctx context.Context, e providerhost.Exchange, ask providerhost.Ask) (providerhost.Answer, error) {
	name := objectName(e.Type, object.FromMessagePack(e.Prior))
	made := c.madeAt(name)
	giveUp := time.Now().Add(min(maxLag, time.Until(made.Add(maxLag)))) // another host's clock may be ahead
	for {
		answer, err := ask()
		switch {
		case err != nil || answer.Failed || time.Now().After(giveUp):
			return answer, err
		case answer.State != nil:
			c.noteShown(name)
			return answer, nil
		case !wait.Sleep(ctx, lagPoll):
			return answer, context.Cause(ctx)
		}
	}
}

// objectName is a digest, since an ID may be a secret. Objects with neither an ID nor a name all have one.
func objectName(resourceType string, o object.Object) string {
	sum := sha256.Sum256([]byte(resourceType + " " + o.Label()))
	return fmt.Sprintf("%x", sum[:6])
}

func (c *calls) madeAt(name string) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.unread[name]
}

func (c *calls) noteMade(resourceType string, o object.Object, at time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if name := objectName(resourceType, o); at.After(c.unread[name]) {
		c.unread[name] = at
		c.made[name]++
	}
}

// noteShown ends the wait for an object that a read has found, unless another of its name may be the new one.
func (c *calls) noteShown(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stored()[name]+c.made[name] <= 1 {
		delete(c.unread, name)
	}
}

// remember takes up what earlier runs have made.
func (c *calls) remember(unread map[string]time.Time, current statefile.State) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.Copy(c.unread, unread)
	c.made, c.stored = map[string]int{}, sync.OnceValue(func() map[string]int {
		counts := map[string]int{}
		for _, o := range current.Objects {
			counts[objectName(o.Type(), object.FromJSON(o.Attributes))]++
		}
		return counts
	})
}

// stillUnread returns what the next run has to know.
func (c *calls) stillUnread() map[string]time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	for age := maxLag; ; age /= 2 {
		maps.DeleteFunc(c.unread, func(_ string, at time.Time) bool { return time.Since(at).Abs() > age })
		if len(c.unread) <= maxUnread {
			return maps.Clone(c.unread)
		}
	}
}
