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

// pass stands around each read or change of an object.
func (c *calls) pass(ctx context.Context, e providerhost.Exchange, ask func() (providerhost.Answer, error)) (providerhost.Answer, error) {
	carryOut := func() (providerhost.Answer, error) {
		if e.Action == providerhost.Read {
			return c.read(ctx, e, ask)
		}
		return c.change(e, ask)
	}
	log := c.log.Load()
	if log == nil {
		return carryOut()
	}
	answer, err := log.Pass(e, carryOut)
	if notKept, ok := errors.AsType[*answers.NotKeptError](err); ok {
		c.refusal.CompareAndSwap(nil, &notKept.Cause)
		return e.Refuse(recovery.NotSent), nil
	}
	return answer, err
}

func (c *calls) change(e providerhost.Exchange, ask func() (providerhost.Answer, error)) (providerhost.Answer, error) {
	if c.admit(providerhost.Changes) != nil { // again, since noting the call may have taken long
		return e.Refuse(recovery.NotSent), nil //nolint:nilerr // explain has it
	}
	answer, err := ask()
	if err == nil && e.Action == providerhost.Create && answer.State != nil {
		c.noteMade(e.Type, object.FromMessagePack(answer.State).ID, time.Now())
	}
	return answer, err
}

// read waits for an object that was made a moment ago. Many APIs can't show one
// yet, and Terraform would take it for gone and make another.
func (c *calls) read(ctx context.Context, e providerhost.Exchange, ask func() (providerhost.Answer, error)) (providerhost.Answer, error) {
	name := objectName(e.Type, object.FromMessagePack(e.Prior).ID)
	c.mu.Lock()
	giveUp := time.Now().Add(min(maxLag, time.Until(c.unread[name].Add(maxLag)))) // another host's clock may be ahead
	c.mu.Unlock()
	for {
		answer, err := ask()
		switch {
		case err != nil || answer.Failed:
			return answer, err
		case answer.State != nil || time.Now().After(giveUp):
			c.mu.Lock()
			defer c.mu.Unlock()
			delete(c.unread, name)
			return answer, nil
		case !wait.Sleep(ctx, lagPoll):
			return answer, context.Cause(ctx)
		}
	}
}

// objectName is a digest, since an ID may be a secret.
func objectName(resourceType, id string) string {
	sum := sha256.Sum256([]byte(resourceType + " " + id))
	return fmt.Sprintf("%x", sum[:6])
}

func (c *calls) noteMade(resourceType, id string, at time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unread[objectName(resourceType, id)] = at
}

// remember takes up what earlier runs have made.
func (c *calls) remember(unread map[string]time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.Copy(c.unread, unread)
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
