package secrets

import (
	"cmp"
	"context"
	"crypto/sha256"
	"sync"
	"time"

	vaultapi "github.com/hashicorp/vault/api"

	"github.com/lockstep-sync/lockstep/config"
)

// Use is one run's use of the secrets that Resolve has read for it.
type Use struct {
	resolver  *Resolver
	templates []config.Provider
	begun     time.Time

	leases    []*lease
	tokens    []context.CancelFunc // each ends the renewals of a token that a template has made
	releasing sync.Once

	// These are for AwaitChange.
	client  *vaultapi.Client   // with the token that Vault was asked with
	oneOffs map[string]fetched // the requests that must not be repeated, by name
	outcome outcome
}

// fetched is what came of one request.
type fetched struct {
	value any
	err   error
}

// outcome is what came of rendering a task's templates.
type outcome struct {
	failed        bool
	read, results [sha256.Size]byte
}

// Release ends the renewal of the leases. It may be called again.
func (u *Use) Release() {
	u.releasing.Do(func() {
		for _, l := range u.leases {
			l.release(time.Since(u.begun))
		}
		for _, stop := range u.tokens {
			stop()
		}
	})
}

// Refusal says whether credentials that a device has refused are worth another try.
type Refusal int

// Of several leases, the one that is furthest down this list decides.
const (
	Wrong    Refusal = iota // there is no reason to try again
	Replaced                // a lease may have been revoked, and the next run gets a new one
	TooNew                  // a lease may not work yet, and the next run gets the same
)

// Refused notes that a device has not taken the credentials. Call it before Release.
func (u *Use) Refused() Refusal {
	verdict := Wrong
	for _, l := range u.leases {
		verdict = max(verdict, l.refuse(u.begun))
	}
	return verdict
}

// Worked notes that a device has taken the credentials. Call it before Release.
func (u *Use) Worked() {
	for _, l := range u.leases {
		l.vault.leases.withLock(func() { l.worked = cmp.Or(l.worked, time.Now()) })
	}
}

// TooNew reports whether some lease is so new that it may not work yet.
func (u *Use) TooNew() (tooNew bool) {
	for _, l := range u.leases {
		l.vault.leases.withLock(func() { tooNew = tooNew || l.wasNew(u.begun) })
	}
	return tooNew
}
