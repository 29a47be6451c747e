package machine

import (
	"time"

	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// This file has the rules for credentials that are new, and for secrets that change.

const (
	// newLeasePause is the first pause after a new lease was refused. It doubles.
	newLeasePause = 4 * time.Second
	// newSecretPause comes before the one further try that a changed secret gets.
	// It may be a mistyped password, with which more would lock an account.
	newSecretPause = 15 * time.Second
)

// SecretChanged says that the providers' templates no longer give what the last attempt had.
type SecretChanged struct{}

func (SecretChanged) happen(t *Task) {
	if !t.AwaitsSecret() {
		return
	}
	t.log(Info, "a provider's secret has changed, so the task is tried again")
	b := &t.backlog
	if !b.retries.failing() {
		t.nextDrift = t.now
		return
	}
	b.retries.resetCounts()
	b.retries.newSecret = true
	if t.run != nil {
		t.run.nextAttemptAt = t.now
	} else {
		b.nextRetry = t.now
	}
}

// AwaitsSecret reports whether the task waits to repeat something that has failed,
// and so wants to hear of a SecretChanged.
func (t *Task) AwaitsSecret() bool {
	retries := &t.backlog.retries
	switch {
	case t.ownership != owned, t.state == Disabled, t.run != nil && t.run.phase.isUnderWay():
		return false
	case retries.failing():
		return retries.class != failure.Held
	}
	checkFailed := len(t.recent) > 0 && t.recent[0].Trigger.Kind == state.TriggerDrift && t.recent[0].Result == state.Failed
	return checkFailed && !t.nextDrift.IsZero()
}

// newCredentialPause returns the time to give a credential that may have been refused only for being new, or else zero.
func (r *retries) newCredentialPause(err *failure.Error, out workspace.Result, lease Lease) time.Duration {
	switch {
	case err.Code != failure.ProviderAuth:
		return 0
	case lease == NewLease:
		return min(max(newLeasePause, 2*r.credentialPause), time.Hour)
	case r.newSecret && lease != OldLease && !out.Failure.Accepted:
		return newSecretPause
	}
	return 0
}

// repeatsCheckForLease reports whether a drift check has failed in a way that
// time or another lease may mend, and has not been repeated too often for that.
func (t *Task) repeatsCheckForLease(r *run) bool {
	err := r.lastError()
	return err != nil && err.Code == failure.ProviderAuth && r.lease != NoLease && t.backlog.repeatedChecks < maxAttempts
}
