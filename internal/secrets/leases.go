package secrets

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"sync"
	"time"

	vaultapi "github.com/hashicorp/vault/api"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

const (
	// runAllowance is how long a run is expected to need a lease, until one has needed it for longer.
	runAllowance = 15 * time.Minute
	// settleTime is how long a new credential may take to work. An IAM user needs 5 to 10 s.
	settleTime = 25 * time.Second
	// trialTime is how long a new credential that was refused is kept for further attempts.
	// It outlasts settleTime by a pause, so that each task learns that it is wrong before there is another.
	trialTime = 45 * time.Second
	// forgetAfter is how long a request is remembered once nobody makes it.
	forgetAfter = 24 * time.Hour
)

// reply is Vault's answer to a template's request.
type reply struct {
	value      any  // what the template gets
	repeatable bool // asking again would make and change nothing

	leaseID   string        // empty for none
	token     string        // one that the request has made, if it can be renewed
	ttl       time.Duration // of either
	renewable bool
}

// leases shares dynamic secrets between runs, since each request to Vault makes
// another. The zero value is ready for use.
type leases struct {
	mu       sync.Mutex
	requests map[string]*request
}

// request is what is known of one path, or of one write.
type request struct {
	asking chan struct{} // is full while somebody asks Vault, so that runs that begin together share a lease

	// leases.mu guards these.
	lastAsked  time.Time
	unleased   bool   // its last reply had no lease
	current    *lease // nil if there is none to hand out
	longestUse time.Duration
}

// lease is a dynamic secret. It is renewed for as long as somebody holds it.
type lease struct {
	reply
	vault   *vault
	request *request
	name    string
	owner   *vaultapi.Client // with the token that it was made for, and dies with
	made    time.Time

	// leases.mu guards these.
	expires        time.Time // unless it is renewed
	renewableUntil time.Time // how far Vault is known to let it be renewed
	holders        int
	stop           func()    // ends the renewals
	worked         time.Time // when a device first took it
	refused        bool      // while it was new
	onTrial        bool      // so it is being given time
}

func (ls *leases) request(name string) (_ *request, unleased bool) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.requests[name] == nil {
		maps.DeleteFunc(ls.requests, func(_ string, r *request) bool { return time.Since(r.lastAsked) > forgetAfter })
		if ls.requests == nil {
			ls.requests = map[string]*request{}
		}
		ls.requests[name] = &request{asking: make(chan struct{}, 1)}
	}
	r := ls.requests[name]
	r.lastAsked = time.Now()
	return r, r.unleased
}

func (ls *leases) withLock(change func()) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	change()
}

// obtain answers a request with a lease that will see a run through, or else asks
// Vault. If the reply has a lease, the caller holds that and must release it.
func (v *vault) obtain(ctx context.Context, client *vaultapi.Client, name string, ask func() (reply, error)) (reply, *lease, error) {
	r, unleased := v.leases.request(name)
	if !unleased {
		select {
		case r.asking <- struct{}{}:
			defer func() { <-r.asking }()
		case <-ctx.Done():
			return reply{}, nil, explain(ctx.Err(), "waiting for "+name)
		}
	}

	var old *lease
	v.leases.withLock(func() { old = r.current })
	if old != nil && old.isAlive(client) && old.outlastsARun(ctx) && old.holdAgain() {
		return old.reply, old, nil
	}
	begun := time.Now()
	answer, err := ask()
	if failure.CodeOf(err) == failure.VaultUnreachable && old != nil && old.isAlive(client) && old.holdAgain() {
		return old.reply, old, nil // no better one is to be had
	}
	if err != nil {
		return reply{}, nil, err
	}

	v.leases.mu.Lock()
	defer v.leases.mu.Unlock()
	r.current, r.unleased = nil, answer.leaseID == ""
	if !r.unleased {
		ends := begun.Add(answer.ttl)
		r.current = &lease{reply: answer, vault: v, request: r, name: name, owner: client, made: begun, expires: ends, renewableUntil: ends}
		r.current.hold()
	}
	return answer, r.current, nil
}

// isAlive reports whether the lease is of the token in use, and has half of its term left.
func (l *lease) isAlive(client *vaultapi.Client) bool {
	l.vault.leases.mu.Lock()
	defer l.vault.leases.mu.Unlock()
	return l.owner == client && time.Until(l.expires) > l.ttl/2
}

// outlastsARun reports whether the lease can be kept for as long as a run may
// take, or nearly as long as a new one could.
func (l *lease) outlastsARun(ctx context.Context) bool {
	var needed time.Duration
	suffices := func() bool {
		l.vault.leases.mu.Lock()
		defer l.vault.leases.mu.Unlock()
		needed = max(runAllowance, 2*l.request.longestUse)
		left, life := time.Until(l.renewableUntil), l.renewableUntil.Sub(l.made)
		return left >= min(needed, life-life/10) || l.onTrial && l.worked.IsZero()
	}
	if suffices() {
		return true
	}
	// Vault shows a lease's maximum only by granting less than it is asked for.
	// The second renewal takes the lease back to the term that its role has set.
	if !l.renewable || l.renew(ctx, 2*needed) != nil {
		return false
	}
	return l.renew(context.WithoutCancel(ctx), l.ttl) == nil && suffices()
}

// holdAgain fails if the lease has been retired meanwhile.
func (l *lease) holdAgain() bool {
	l.vault.leases.mu.Lock()
	defer l.vault.leases.mu.Unlock()
	if l.request.current != l {
		return false
	}
	l.hold()
	return true
}

// hold and retire are called with leases.mu.
func (l *lease) hold() {
	l.holders++
	if l.holders > 1 {
		return
	}
	ctx, stop := context.WithCancel(context.Background())
	l.stop = stop
	if l.renewable {
		go l.keepRenewing(ctx)
	}
	go l.vault.keepOwner(ctx, l.owner)
}

func (l *lease) retire() {
	if l.request.current == l {
		l.request.current = nil
	}
}

// release ends a hold that has lasted for used. A lease that has only ever been
// refused is revoked by its last holder. Any other is left to expire.
func (l *lease) release(used time.Duration) {
	var useless bool
	l.vault.leases.withLock(func() {
		l.request.longestUse = max(l.request.longestUse, used)
		l.holders--
		if l.holders == 0 {
			l.stop()
			useless = l.refused && l.worked.IsZero()
		}
	})
	if useless {
		go l.revoke()
	}
}

func (l *lease) revoke() {
	ctx, cancel := context.WithTimeout(context.Background(), renewTimeout)
	defer cancel()
	if err := l.owner.Sys().RevokeWithContext(ctx, l.leaseID); err != nil { // Vault's default policy does not allow it
		l.vault.log.Debug("a lease that never worked is left to expire", "secret", l.name, "error", explain(err, "revoking it"))
	}
}

// wasNew reports whether the lease may not have worked yet at a time. It is called with leases.mu.
func (l *lease) wasNew(at time.Time) bool {
	return at.Sub(l.made) < settleTime && (l.worked.IsZero() || !l.worked.Before(at))
}

// refuse notes that a device has refused a run that got the lease at a time.
func (l *lease) refuse(handedOut time.Time) Refusal {
	l.vault.leases.mu.Lock()
	defer l.vault.leases.mu.Unlock()
	switch {
	case l.wasNew(handedOut):
		if !l.refused {
			l.refused, l.onTrial = true, true
			l.hold()
			time.AfterFunc(trialTime, l.endTrial)
		}
		return TooNew
	case l.worked.IsZero() && l.refused:
		return Wrong
	}
	l.retire()
	return Replaced
}

func (l *lease) endTrial() {
	l.vault.leases.withLock(func() {
		l.onTrial = false
		if l.worked.IsZero() {
			l.retire()
		}
	})
	l.release(0)
}

// keepRenewing renews the lease whenever a third of what is left has passed, until ctx or the lease ends.
func (l *lease) keepRenewing(ctx context.Context) {
	for failing := false; ; {
		var left time.Duration
		l.vault.leases.withLock(func() { left = time.Until(l.expires) })
		pause := max(left/3, minRenewPause)
		if failing {
			pause = min(pause, maxRenewRetryPause)
		}
		if !wait.Sleep(ctx, pause) {
			return
		}
		if left <= 0 {
			l.vault.log.Warn("a lease has ended while it was in use", "secret", l.name)
			return
		}
		err := l.renew(ctx, l.ttl)
		if err != nil && !failing && ctx.Err() == nil {
			l.vault.log.Warn("a lease could not be renewed", "secret", l.name, "error", err)
		}
		failing = err != nil
	}
}

// renew asks for the lease to end after term. Vault grants less near its maximum.
func (l *lease) renew(ctx context.Context, term time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, min(renewTimeout, max(l.ttl/3, time.Second)))
	defer cancel()
	begun := time.Now()
	granted, err := l.owner.Sys().RenewWithContext(ctx, l.leaseID, int(term.Seconds()))

	l.vault.leases.mu.Lock()
	defer l.vault.leases.mu.Unlock()
	if answer, answered := errors.AsType[*vaultapi.ResponseError](err); answered && answer.StatusCode == http.StatusBadRequest {
		l.retire() // Vault no longer has it, or will not extend it
	}
	if err != nil || granted == nil {
		return explain(err, "renewing the lease")
	}
	ttl := seconds(granted.LeaseDuration)
	l.expires = begun.Add(min(ttl, l.ttl)) // a longer term is about to be taken back
	if ends := begun.Add(ttl); ends.After(l.renewableUntil) {
		l.renewableUntil = ends
	}
	return nil
}
