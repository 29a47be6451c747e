package simulation

import (
	"slices"

	"github.com/lockstep-sync/lockstep/controller/internal/machine"
)

// checkQuarantine complains if refused instances keep back a change that the device already has. No later run would make anything
// else, so none would get further.
func (j *judge) checkQuarantine(job *job, f machine.Finished) {
	o, i, applied := f.Outcome, &j.task.infra, job.params.Memory.Applied.Data()
	isRefused := f.Err.Has(errUnexplained.Code) && job.params.UnknownIsLasting && o.Result.Failure.Accepted && len(o.Result.Failure.Addresses) > 0
	if !job.settings.Instances.Quarantine || i.module.shape != byKey || !isRefused || applied == nil || job.calledOff != nil {
		return
	}
	var failed, done []string
	for id := range instanceCount {
		wanted, isWanted := o.Snapshot.Services[keyOf(id)]
		switch isChanged := !wanted.Equal(applied.Services[keyOf(id)]); {
		case !isChanged || !isWanted:
		case slices.Contains(o.Result.Failure.Unfinished, i.module.addressOf(id, instance{})):
			failed = append(failed, idOf(id))
		default:
			done = append(done, idOf(id))
		}
	}
	if len(done) > 0 && len(failed) == len(o.Result.Failure.Unfinished) {
		j.complain("%v are not quarantined, and keep back %v", failed, done)
	}
}
