package lease

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

var errReleased = errors.New("the lock was released")

// Lock is a held lock, in the form that Terraform's Consul backend uses: the
// key BASE/.lock, and BASE/.lockinfo to say who holds it.
type Lock struct {
	*Session
	base     string
	ctx      context.Context
	end      context.CancelCauseFunc
	watching sync.WaitGroup
}

func lockKey(base string) string { return base + "/.lock" }
func infoKey(base string) string { return base + "/.lockinfo" }

// Context ends when the lock is lost, in doubt, or released.
func (l *Lock) Context() context.Context { return l.ctx }

// Err returns why the lock can't be relied on, without a request; or nil.
func (l *Lock) Err() error {
	if err := l.check(); err != nil {
		return err
	}
	return context.Cause(l.ctx)
}

// Fenced carries out operations only if Consul still has the lock as ours.
func (l *Lock) Fenced(ctx context.Context, ops ...*api.KVTxnOp) ([]*api.KVPair, error) {
	if err := l.Err(); err != nil {
		return nil, err
	}
	results, err := l.Txn(ctx, append([]*api.KVTxnOp{{Verb: api.KVCheckSession, Key: lockKey(l.base), Session: l.ID}}, ops...)...)
	if errors.Is(err, ErrRefused) && strings.Contains(err.Error(), lockKey(l.base)) {
		l.end(l.lost("the lock is no longer held by its session").With("%v", err))
		return nil, context.Cause(l.ctx)
	}
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(results, func(pair *api.KVPair) bool { return pair == nil || pair.Key == lockKey(l.base) }), nil
}

// Release frees the lock at once, with no lock-delay, and leaves no key behind.
func (l *Lock) Release() error {
	l.end(errReleased)
	l.watching.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), cleanupTimeout)
	defer cancel()
	return l.clear(ctx, l.base, l.ID)
}

// clear deletes a lock, provided that session still holds it.
func (s Scope) clear(ctx context.Context, base, session string) error {
	_, err := s.Txn(ctx,
		&api.KVTxnOp{Verb: api.KVCheckSession, Key: lockKey(base), Session: session},
		&api.KVTxnOp{Verb: api.KVDelete, Key: infoKey(base)},
		&api.KVTxnOp{Verb: api.KVDelete, Key: lockKey(base)})
	if errors.Is(err, ErrRefused) {
		return nil
	}
	return consul.ExplainKeys(err, "releasing the lock", base)
}

// watch ends the lock's context as soon as the key stops being ours. Errors are
// left to the session: it ends if Consul stays away.
func (l *Lock) watch(index uint64) {
	for wait.Sleep(l.ctx, 100*time.Millisecond) {
		pair, next, err := l.Get(l.ctx, lockKey(l.base), After(index))
		if index = next; err == nil && (pair == nil || pair.Session != l.ID) {
			l.end(l.lost("the lock was taken from its session").With("%s no longer names the session", lockKey(l.base)))
		}
	}
}
