package simulation

import (
	"cmp"
	"strings"

	"github.com/lockstep-sync/lockstep/controller/internal/attempt"
	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// A create in doubt keeps the task from being green or destroyed, and keeps back no other instance.

func (j *judge) checkDoubts(job *job, f machine.Finished) {
	i, o := &j.task.infra, f.Outcome
	if job.params.Kind != attempt.Run || o.Snapshot == nil || !i.hasDoubt() {
		return
	}
	switch {
	case job.params.Destroy != nil:
		if f.Err == nil || o.Result.Started {
			j.complain("a destroy has begun while a create is in doubt")
		}
	case f.Err == nil && o.Omission == nil:
		j.complain("a run succeeds while a create is in doubt")
	case !f.Err.Has(failure.CreateInDoubt):
	case o.Result.Counts.Any() && j.hooksOwed:
		j.complain("a create in doubt keeps the task's other changes from being committed")
	case job.hasClaim() && job.forgetsQuarantine(o):
		j.complain("a create in doubt makes the task forget a quarantine")
	case o.Device.Untraced && !j.task.consul.lostAt.IsZero(): // a state that was written back is sure only after a whole apply
	case i.module.shape == byKey && strings.HasPrefix(i.inDoubt, "member"): // any other resource may hold them all
		applied := cmp.Or(job.params.Memory.Applied.Data(), job.memory.Applied.Data()) // a new runner learns it under the lock
		if o.Reached != nil {
			applied = o.Snapshot.WithServices(o.Reached)
		}
		for id := range instanceCount {
			_, isWanted := o.Snapshot.Services[keyOf(id)]
			isWanted = isWanted && o.Timers.Quarantined[keyOf(id)].Error == ""
			isSure := o.Device.Presence(applied, keyOf(id)) != state.Unsure
			if isWanted && !isSure && i.module.addressOf(id, instance{}) != i.inDoubt && o.Device.Undrained[keyOf(id)] != state.Unsure {
				j.complain("a create in doubt leaves %s unsure, which was applied", idOf(id))
			}
		}
	}
}

// forgetsQuarantine reports whether an attempt has set an instance aside which, with the same data, its task has not.
func (j *job) forgetsQuarantine(o attempt.Outcome) bool {
	for key, q := range o.Timers.Quarantined {
		if _, isKept := j.memory.Timers.Quarantined[key]; !isKept && q.Until.After(j.now) {
			return o.Result.Started && j.seen.digests == j.input.digests
		}
	}
	return false
}
