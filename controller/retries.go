package controller

import (
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver"
	"github.com/lockstep-sync/lockstep/internal/failure"
)

const (
	maxAttempts = 3 // in one event
	// unknownPause is the first pause after an event has failed for no known reason.
	unknownPause = 5 * time.Second
	// electionLimit is how long an event waits for Consul between two attempts.
	electionLimit = 20 * time.Second
	// heldPause is how often a hold whose cause can go away unseen is looked at.
	heldPause = 5 * time.Second
	// lagAllowance is how long after its create an object may not be readable yet.
	lagAllowance = 15 * time.Second
)

// retries is what has been learnt from the failures since the last success.
// Every decision about a retry is made here.
type retries struct {
	since    time.Time // of the first failure
	last     *failure.Error
	stalled  int // attempts in a row that got nothing new done
	unknown  int // failures of the unknown class
	pressure int // failures that less parallelism may cure

	done       map[string]bool // addresses that some attempt has changed
	progressed time.Time
	refreshed  bool // some attempt got through its refresh
	flakyReads int  // attempts whose refresh failed in part
}

func (r *retries) failing() bool { return r.last != nil }

func (r *retries) note(err *failure.Error, out driver.Outcome, skippedRefresh bool) {
	if r.last == nil {
		r.since, r.done = time.Now(), map[string]bool{}
	}
	r.last = err
	r.stalled++
	progress := append([]string{}, out.Adopted...)
	for _, change := range out.Changes {
		progress = append(progress, change.Address)
	}
	for _, address := range progress {
		if !r.done[address] {
			r.done[address], r.stalled, r.progressed = true, 1, time.Now()
		}
	}

	r.refreshed = r.refreshed || out.Started && !skippedRefresh
	if out.FlakyReads {
		r.flakyReads++
	}
	if err.Code.Class() == failure.Unknown {
		r.unknown++
	}
	if err.Code == failure.RateLimited || err.Code == failure.EventualConsistency {
		r.pressure++
	}
}

// worthAnother reports whether the event should make another attempt.
func (r *retries) worthAnother(attempts int) bool {
	class := r.last.Code.Class()
	return attempts < maxAttempts && (class == failure.Transient || class == failure.Unknown && r.unknown < maxAttempts)
}

// exhausted reports whether -once should give up.
func (r *retries) exhausted(policy config.Retry) bool {
	class := r.last.Code.Class()
	return class == failure.Permanent || class == failure.Held || r.unknown >= maxAttempts || time.Since(r.since) >= policy.Timeout
}

// pause is the time until the next attempt.
func (r *retries) pause(policy config.Retry, jitter func(time.Duration) time.Duration) time.Duration {
	switch {
	case r.last.Code.Class() == failure.Permanent:
		return policy.Max
	case r.last.Code.Class() == failure.Unknown && r.unknown >= maxAttempts:
		return backoff(unknownPause, policy.Max, r.unknown-maxAttempts, jitter)
	}
	return backoff(policy.Min, policy.Max, r.stalled-1, jitter)
}

// backoff doubles from least, with up to a quarter of jitter, and never passes most.
func backoff(least, most time.Duration, doublings int, jitter func(time.Duration) time.Duration) time.Duration {
	pause := least
	for ; doublings > 0 && pause < most; doublings-- {
		pause *= 2
	}
	if pause >= most {
		return most - jitter(most/4+1)
	}
	return min(pause+jitter(pause/4+1), most)
}

// holdPause is the time until a held task is looked at again with no change of data.
func holdPause(code failure.Code, policy config.Policy) time.Duration {
	switch {
	case code == failure.InputsUntrusted: // a mended ACL policy moves no index
		return heldPause
	case code == failure.StateConflict || code == failure.ResourceTainted: // an operator may have used Terraform
		return min(2*heldPause, policy.Retry.Max)
	case policy.Drift.Interval > 0:
		return min(policy.Drift.Interval, max(policy.Retry.Max, time.Minute))
	}
	return max(policy.Retry.Max, time.Minute)
}

// parallelism halves Terraform's default of 10 for each repeat of throttling or
// lag. Zero leaves the default.
func (r *retries) parallelism() int {
	if r.pressure < 2 {
		return 0
	}
	return max(10>>min(r.pressure-1, 4), 1)
}

// skipRefresh reports whether the next attempt should plan from the state alone.
//
// A refresh just after a failed attempt does harm twice. It drops an object
// that was created and can't be read yet, which is then created again. And it
// needs every read to succeed at once, which a flaky API may never allow. So it
// is left out once this series has had one, or has tried twice and seen only
// some reads fail; but not for good, in case it is the state that is stale.
func (r *retries) skipRefresh(hasChanges bool) bool {
	if !r.failing() {
		return false
	}
	if time.Since(r.progressed) < lagAllowance {
		return true
	}
	return r.last.Code.Class() == failure.Transient && (r.refreshed || r.flakyReads >= 2 && hasChanges) && r.stalled%4 != 0
}

// lag remembers that a task's API has been seen to trail behind its own creates.
// A refresh is then no safer just after a run that succeeded.
type lag struct {
	seen       bool
	lastCreate time.Time
}

func (l *lag) note(err *failure.Error, out driver.Outcome) {
	l.seen = l.seen || err != nil && (err.Code == failure.EventualConsistency || err.Code == failure.ResourceSettling)
	if out.Counts.Add > 0 {
		l.lastCreate = time.Now()
	}
}

func (l *lag) hidesObjects() bool { return l.seen && time.Since(l.lastCreate) < lagAllowance }
