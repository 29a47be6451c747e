package secrets

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/lockstep-sync/lockstep/internal/wait"
)

// pollInterval is how often the secrets of a failing task are read. Vault has no way to wait for a change.
const pollInterval = 2 * time.Second

// errNewRequest ends a poll that could go on only by writing to Vault, or by taking another lease.
var errNewRequest = errors.New("the templates make a request that their last run did not")

// AwaitChange reports whether the templates come to give something else, before
// ctx ends. It repeats no write and no request that makes a credential.
func (u *Use) AwaitChange(ctx context.Context) bool {
	if len(Templates(u.templates...)) == 0 {
		return false
	}
	for wait.Sleep(ctx, pollInterval) {
		if u.hasChanged(ctx) {
			return true
		}
	}
	return false
}

// hasChanged renders the templates again. One that fails has not changed for the better.
func (u *Use) hasChanged(ctx context.Context) bool {
	r := newRenderer(u.resolver, u.templates)
	r.earlier = u
	defer r.use.Release()
	_, err := r.renderAll(ctx)
	maps.Copy(u.oneOffs, r.use.oneOffs) // a read that had failed may have made a credential
	u.client = cmp.Or(u.client, r.use.client)
	was, is := u.outcome, r.use.outcome
	if err != nil {
		return errors.Is(r.err, errNewRequest)
	}
	// What was read may differ in a part that no template uses, and a result by the time of day.
	return was.failed || is.read != was.read && is.results != was.results
}

// sharedReads lets the failing tasks share their reads, so that a password that is wrong
// for hundreds of them is read no more often than for two. The zero value is ready for use.
type sharedReads struct {
	mu     sync.Mutex
	byName map[string]*sharedRead
}

type sharedRead struct {
	at     time.Time
	result func() (reply, error)
}

// share returns the result of a read that began a moment ago, or else makes one.
// A moment is less than pollInterval, so no result is older than the run that it is compared with.
func (ls *sharedReads) share(name string, read func() (reply, error)) (reply, error) {
	ls.mu.Lock()
	maps.DeleteFunc(ls.byName, func(_ string, l *sharedRead) bool { return time.Since(l.at) > pollInterval/2 })
	if ls.byName == nil {
		ls.byName = map[string]*sharedRead{}
	}
	if ls.byName[name] == nil {
		ls.byName[name] = &sharedRead{at: time.Now(), result: sync.OnceValues(read)}
	}
	l := ls.byName[name]
	ls.mu.Unlock()
	return l.result()
}
