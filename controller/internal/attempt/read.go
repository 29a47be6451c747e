package attempt

import (
	"time"

	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// ReadLimit is how long an attempt waits for a complete answer that it can trust.
const ReadLimit = 30 * time.Second

// read takes the newest data that can be trusted.
func (a *Attempt) read() *failure.Error {
	for deadline := a.now.Add(ReadLimit); ; {
		read := a.do(Read{deadline})
		if read.Err != nil {
			return read.Err
		}
		a.noteTried(read)
		a.constraints = read.Constraints
		isChecked := a.reading != nil && read.Reading.Digests() == a.reading.Digests()
		if isChecked {
			return nil
		}
		switch stale, err := a.checkTrust(read.Reading, deadline); {
		case a.Kind == Preview && err.Has(failure.InputsUntrusted):
			// Whoever is to vouch for the data must see what it would destroy. Only a token that even a new host would find blind fails.
			a.reading, a.untrusted = read.Reading, err
			return a.do(CheckTrust{Deadline: deadline}).Err
		case err != nil:
			return err
		case !stale:
			a.reading = read.Reading
			a.awaitReturn(a.reading)
			return nil
		}
	}
}

// noteTried keeps the digests of a reading as the machine has them, so that the same data causes no further run.
func (a *Attempt) noteTried(read StepResult) {
	seen := roster.SeenIn(read.Reading)
	if roster.HandlesInstances(a.Definition, read.Constraints) {
		var err error
		if seen, err = seen.WithData(); err != nil {
			return
		}
	}
	a.Memory.Timers.Missing = read.Missing
	a.outcome.Tried = a.decide(seen, read.Constraints).Digests
}

func (a *Attempt) checkTrust(reading Reading, deadline time.Time) (stale bool, err *failure.Error) {
	if a.Destroy != nil { // to which the data makes no difference
		return false, nil
	}
	baseline, hold, loss := a.outcome.Baseline, a.Memory.Hold, a.outcome.Baseline.Rewind
	if approval := a.Approvals.OfInput(reading.Digests().All); approval != nil {
		if a.baselineBeforeApproval == nil {
			a.baselineBeforeApproval = new(baseline)
		}
		a.outcome.ApprovedBy = approval.By
		if approval.Subject == roster.UnreturnedSubject {
			a.Memory.Timers.Unreturned = nil
		}
		baseline.Accept(reading.Summary())
	}
	whole := baseline.Contents
	if !a.canKeepMissing(reading) { // so after a loss of Consul's data, the task is held
		baseline = baseline.WithData(nil)
	}
	// Neither a mended ACL policy nor an older snapshot of Consul wakes a watch.
	reread := hold != nil && hold.Reason.Has(failure.InputsUntrusted) || loss != nil
	checked := a.do(CheckTrust{Baseline: baseline, Reread: reread, Deadline: deadline})
	if checked.Err != errClosed {
		a.outcome.Baseline = checked.Baseline
		a.outcome.Baseline.Contents = whole
	}
	if loss != nil {
		a.hasReadAfterLoss = true
		if checked.Stale { // so any approval was of data that Consul no longer has
			a.outcome.Baseline.Rewind = loss
		}
	}
	return checked.Stale, checked.Err
}

// decide returns what is to be applied now.
func (a *Attempt) decide(seen roster.Seen, constraints roster.Constraints) roster.Desired {
	if a.Destroy == nil {
		return roster.Decide(a.now, a.Definition, a.Memory, seen, constraints, a.Roster)
	}
	data := seen.Data
	seen.Data, seen.Answer = nil, nil // only a freeze or a pause keeps a destroy back
	desired := roster.Decide(a.now, a.Definition, a.Memory, seen, roster.Constraints{Pauses: constraints.Pauses}, a.Roster)
	desired.Data = data
	return desired
}

func (a *Attempt) readSecrets() *failure.Error {
	read := a.do(ReadSecrets{})
	a.spec.Providers, a.credentialTooNew = read.Providers, read.TooNew
	return read.Err
}

// prepare decides what to apply, under the lock, since the waits may have been long.
// It is the last point at which a run that is shown can be called off.
func (a *Attempt) prepare() *failure.Error {
	if err := a.read(); err != nil {
		return err
	}
	seen, invalid := roster.SeenIn(a.reading).WithData()
	if invalid != nil {
		return failure.From(invalid, failure.InputInvalid)
	}
	a.seen, a.spec.Dependencies = seen, nil // outputs that were read before may be older than the constraints that follow
	if a.Kind == Preview {
		a.desired, a.decidedAt = a.decide(seen, a.constraints), a.now
	} else if err := a.decideWithOthers(); err != nil {
		return err
	}
	if err := a.readSecrets(); err != nil {
		return err
	}

	digest := a.reading.Digests().All
	deltas, expected := a.diffFromApplied(*a.desired.Data, digest)
	a.options = workspace.Options{
		Destroy: a.Destroy != nil, Parallelism: a.Parallelism, ExpectedChanges: expected, HiddenUntil: a.Refresh.SkipUntil,
		SkipRefresh: a.Refresh.skips(a.now, digest != a.outcome.Baseline.Digest) || a.desired.Gate != nil, // in a freeze, drift is left alone
	}
	prepared := Prepared{Digest: digest, Deltas: deltas, SkipRefresh: a.options.SkipRefresh, Touched: a.touchedBy(a.desired.Data).Touched}
	if told := a.do(prepared); told.CalledOff != nil {
		return told.CalledOff
	} else if a.addsAnyThatLeft(told.Reading) {
		return a.prepare()
	}
	a.outcome.Snapshot, a.outcome.Summary = a.desired.Data, a.reading.Summary()
	if a.Destroy == nil {
		a.outcome.Omission = a.reading.Omission()
		a.outcome.Basis = state.Basis{Definition: a.Definition.Digest(), Rest: a.desired.Rest, Dependencies: a.constraints.Outputs}
	}
	return nil
}

// addsAnyThatLeft reports whether a new instance has left Consul since it was read. Until the machine knew
// that it was to be added, the gate may have called it gone. latest may be nil.
func (a *Attempt) addsAnyThatLeft(latest Reading) bool {
	if latest == nil || latest.Digests() == a.reading.Digests() {
		return false
	}
	stays := latest.InstanceKeys()
	for key := range a.instancesAfter(a.desired.Data) {
		if _, isApplied := a.appliedInstances()[key]; !isApplied && !stays[key] {
			return true
		}
	}
	return false
}

// diffFromApplied returns how an input differs from the last one applied, as far as
// that is known, and a guess at the number of resources that will change.
func (a *Attempt) diffFromApplied(input snapshot.Snapshot, digest string) (deltas []snapshot.Delta, expected int) {
	switch applied := a.outcome.Baseline.Digest; {
	case a.lastApplied != nil:
		return snapshot.Diff(*a.lastApplied, input)
	case applied == "": // the task's first run
		return snapshot.Diff(snapshot.Snapshot{}, input)
	case applied == digest: // only the digest is known
		return nil, 0
	}
	_, expected = snapshot.Diff(snapshot.Snapshot{}, input)
	return nil, expected
}

// appliedInstances returns the instances that were last applied, or nil if they are not known.
func (a *Attempt) appliedInstances() roster.Instances {
	if a.lastApplied == nil {
		return nil
	}
	return a.lastApplied.Services
}

// catchUpWith switches to the memory of another host that has changed the device. Any data is checked again, against
// what that host applied.
func (a *Attempt) catchUpWith(newer state.Memory) {
	a.Memory = a.Memory.CaughtUpWith(newer)
	a.lastApplied, a.outcome.Baseline, a.outcome.Timers = a.Memory.Applied.Data(), a.Memory.Applied, a.Memory.Timers
	a.reading, a.baselineBeforeApproval, a.progressAtStart = nil, nil, nil
}
