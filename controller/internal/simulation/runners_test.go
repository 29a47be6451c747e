package simulation

import (
	"github.com/lockstep-sync/lockstep/controller/internal/attempt"
	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/state"
)

// runners are the other hosts on which -once may run a task. The judge is not told of them, and so holds
// a new one, or one with a stale folder, to all that it would ask of the last.
type runners struct {
	inConsul state.Memory
	folders  []state.Memory
}

// changeRunner has a job of -once begin on any host.
func (t *task) changeRunner(o *owner) {
	r := &t.runners
	if !t.once || t.oneIn(2) {
		return
	}
	r.folders = append(r.folders, t.memory)
	t.memory, t.runs = pick(t.world, state.Memory{}, pick(t.world, r.folders...)), nil
	switch {
	case !r.inConsul.Stamp.After(t.memory.StampOrLastSuccess()):
	case t.memory.Stamp == state.Stamp{} && t.oneIn(4):
		t.note("the job is on a new runner, which hears of the last only under the lock")
		return
	default:
		t.memory, o.shares = t.memory.CaughtUpWith(r.inConsul), true
	}
	t.note("the job is on another runner")
	t.show(roster.ProgressOf(t.name, t.memory))
}

// applyElsewhere has a job beside a single daemon, which is in step, add an instance that the daemon never sees.
func (t *task) applyElsewhere() {
	i, unseen := &t.infra, t.consul
	if len(t.members) > 1 || t.once || len(t.after) > 0 || t.claimant == nil || t.claimant.leaving || !t.judge.converged() {
		return
	}
	unseen.register(unseen.registered.ids() | t.oneInstance()&^unseen.hidden&^i.refusal.of)
	seen, left := t.readingOf(unseen), t.memory.ForOtherHosts()
	wanted, _ := i.module.render(seen.visible, i.device[commonAddress].common)
	if i.module.edited && i.module.hasLegacy || unseen.invalid {
		return // a guard might hold it, or it would fail
	}
	i.device, i.state = wanted, wanted
	t.note("  the device has %s", i.device)
	left.Applied, left.Stamp = seen.summary.WithData(&seen.data), left.Stamp.Next(t.now, true, true)
	left.Stamp.ByJob = true
	t.runners.inConsul = left
	t.claimant.look()
	t.commit()
}

// hearOfJob tells a daemon's machine what its follower would.
func (o *owner) hearOfJob() {
	left := o.runners.inConsul.Stamp
	if left.ByJob && !o.options.Once && !o.bug.missesJobs && left.ActedAfter(o.memory.Stamp) && left.Acted != o.heardOfJob {
		o.heardOfJob = left.Acted
		o.step(machine.StateDoubted{})
	}
}

// recall follows the lock.
func (j *job) recall() *state.Memory {
	left := j.runners.inConsul
	if !left.Stamp.ActedAfter(j.memory.StampOrLastSuccess()) {
		return nil
	}
	j.shares = true
	j.show(roster.ProgressOf(j.name, left))
	j.tell(machine.Recalled{Memory: left})
	return &left
}

// share returns a memory as the folder gets it.
func (o *owner) share(memory state.Memory) state.Memory {
	if len(o.members) > 1 {
		return memory
	}
	if o.memory.Stamp.After(memory.Stamp) {
		memory.Stamp = o.memory.Stamp
	}
	memory.Stamp = memory.Stamp.Next(o.now, o.acting, false)
	if o.acting {
		memory.Stamp.ByJob = o.options.Once
	}
	if left := &o.runners.inConsul; o.shares && !left.Stamp.ActedAfter(memory.Stamp) {
		*left = memory.ForOtherHosts()
	}
	return memory
}

// handsOn checks that a host which waits for the lock will find what this one has applied.
func (j *judge) handsOn(job *job, o attempt.Outcome) {
	if o.Err == nil && job.folder == nil {
		j.complain("the lock is given up before the task's memory has what was applied")
	}
}
