package machine

import (
	"cmp"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/sorted"
)

const (
	maxAttempts = 3 // in one run
	// unknownPause is the first pause after a run has failed for no known reason.
	unknownPause = 5 * time.Second
)

// retries is what has been learnt from the attempts since the last success.
type retries struct {
	since           time.Time // of the first failure
	last            *failure.Error
	class           failure.Class // of last, in the light of what else has happened
	withoutProgress int           // failures in a row that got nothing new done
	unknown         int           // failures of the unknown class
	throttled       int           // failures that less parallelism may cure

	// The hold that follows a spent approval resets the counts above, and not these.
	unknownSpentApproval bool      // a failure of no known kind has used one up
	lagSpentApproval     time.Time // when a failure that sounds like an API's lag first did

	credentialPause time.Duration // the pause after last, if that was for a credential that may only be too new
	newSecret       bool          // a secret has changed since last
	omitted         bool          // the apply before last left something out, so more than its hooks is amiss

	done       map[string]bool // addresses that some attempt has changed
	progressed time.Time       // when that last grew
	singledOut []string        // addresses that have failed in an attempt which changed others
	refreshed  bool            // some attempt got through its refresh
	destroyed  bool            // some attempt has destroyed an object
	flakyReads int             // attempts whose refresh failed in part
}

func (r *retries) failing() bool { return r.last != nil }

func (r *retries) failedWith(code failure.Code) bool { return r.last != nil && r.last.Code == code }

// resetCounts makes the next failure the first, as far as pauses and attempts go.
func (r *retries) resetCounts() { r.withoutProgress, r.unknown, r.credentialPause = 0, 0, 0 }

func (r *retries) note(now time.Time, err *failure.Error, out workspace.Result, lease Lease, skippedRefresh bool) {
	if r.last == nil {
		r.since, r.done = now, map[string]bool{}
	}
	r.destroyed = r.destroyed || out.Counts.Destroy > 0
	r.credentialPause, r.newSecret = r.newCredentialPause(err, out, lease), false
	r.last, r.class = err, r.classify(err, out, lease)
	r.withoutProgress++
	for _, address := range out.Adopted {
		r.noteDone(now, address)
	}
	for _, change := range out.Changes {
		r.noteDone(now, change.Address)
	}
	if len(out.Changes) > 0 && err.Code.Class() != failure.Transient {
		r.singledOut = sorted.Set(r.singledOut, out.Failure.Addresses)
	}

	r.refreshed = (r.refreshed || out.Started && !skippedRefresh) && err.Code != failure.NotConverged
	if out.Failure.FlakyReads {
		r.flakyReads++
	}
	switch {
	case r.class == failure.Held: // a hold is no failure, however often it is met
		r.resetCounts()
	case r.class == failure.Unknown:
		r.unknown++
	case err.Code == failure.RateLimited, err.Code == failure.EventualConsistency:
		r.throttled++
	}
}

// classify returns a failure's class. It doubts that an error is permanent where the rest of the run speaks against that.
func (r *retries) classify(err *failure.Error, out workspace.Result, lease Lease) failure.Class {
	switch {
	case r.credentialPause > 0:
		return failure.Transient
	case err.Code == failure.AlreadyExists && r.destroyed: // the create may have raced with that
		return failure.Unknown
	case err.Code == failure.ProviderAuth && out.Failure.Accepted: // so the credentials are good, and no account gets locked
		return failure.Unknown
	case err.Code == failure.ProviderAuth && lease == OldLease: // which may have been revoked
		return failure.Unknown
	}
	return err.Code.Class()
}

func (r *retries) noteDone(now time.Time, address string) {
	if !r.done[address] {
		r.done[address], r.withoutProgress, r.progressed = true, 1, now
	}
}

func (r *retries) noteSpentApproval(now time.Time, code failure.Code) {
	r.unknownSpentApproval = r.unknownSpentApproval || code.Class() == failure.Unknown
	if code == failure.EventualConsistency {
		r.lagSpentApproval = cmp.Or(r.lagSpentApproval, now)
	}
}

// lasting reports whether the next failure would count as lasting, if it were of no known kind, and if it sounded like an API's lag.
// Under a guard each try takes an approval, so there the second is enough.
func (r *retries) lasting(now time.Time, isApproved bool) (unknown, lag bool) {
	outlastsLag := func(since time.Time) bool { return !since.IsZero() && now.Sub(since) >= lagAllowance }
	unknown = r.unknown >= maxAttempts-1 || isApproved && r.unknownSpentApproval
	lag = r.withoutProgress >= maxAttempts && outlastsLag(r.since) || isApproved && outlastsLag(r.lagSpentApproval)
	return unknown, lag
}

// worthAnother reports whether the last failure is of a kind to try again within its run.
func (r *retries) worthAnother(attempts int) bool {
	return attempts < maxAttempts && (r.class == failure.Transient || r.class == failure.Unknown && r.unknown < maxAttempts)
}

// exhausted reports whether -once should give up.
func (r *retries) exhausted(now time.Time, policy config.Retry) bool {
	return r.class == failure.Permanent || r.class == failure.Held || r.unknown >= maxAttempts || now.Sub(r.since) >= policy.Timeout
}

// pause is the time until the next attempt.
func (r *retries) pause(policy config.Retry, jitter func(time.Duration) time.Duration) time.Duration {
	pause, doublings := policy.Min, r.withoutProgress-1
	switch {
	case r.credentialPause > 0:
		pause, doublings = max(r.credentialPause, policy.Min), 0
	case r.class == failure.Permanent && r.last.Code == failure.AlreadyExists: // a wrong guess must be cheap
		pause = unknownPause
	case r.class == failure.Permanent:
		return policy.Max
	case r.class == failure.Unknown && r.unknown >= maxAttempts:
		pause, doublings = unknownPause, r.unknown-maxAttempts
	}
	for ; doublings > 0 && pause < policy.Max; doublings-- {
		pause *= 2
	}
	// There is up to a quarter of jitter, and it never passes the maximum.
	if pause >= policy.Max {
		return policy.Max - jitter(policy.Max/4+1)
	}
	return min(pause+jitter(pause/4+1), policy.Max)
}

// parallelism halves the task's own for each repeat of throttling or lag. Zero leaves it as it is.
func (r *retries) parallelism(policy *config.Policy) int {
	const terraformDefault = 10
	if r.throttled < 2 {
		return 0
	}
	return max(cmp.Or(policy.Parallelism, terraformDefault)>>(r.throttled-1), 1)
}

// scheduleNextAttempt sets the time of a run's next attempt.
func (t *Task) scheduleNextAttempt(r *run) {
	pause := t.retryPause()
	r.nextAttemptAt = t.now.Add(pause)
	t.emit(Retrying{Run: r.record, Pause: pause})
}

// retryPause is the time until the next attempt. In -once, the last comes at retry.timeout.
func (t *Task) retryPause() time.Duration {
	retries, policy := &t.backlog.retries, t.policy().Retry
	pause := retries.pause(policy, t.options.Jitter)
	if t.options.Once {
		return max(min(pause, retries.since.Add(policy.Timeout).Sub(t.now)), 0)
	}
	return pause
}
