package simulation

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lockstep-sync/lockstep/controller/internal/attempt"
	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/controller/placement"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/notify"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

type deviceBooks struct {
	tampered   bool  // the device was changed by hand, and has not been put right since
	unrepaired bool  // what it acts on is not on record, until a run has put it right
	emptied    bool  // another host has destroyed all, and no apply has followed
	leftThen   idSet // the instance that left as it did, and has not been seen since
	hooksOwed  bool  // the device has changes that it does not act on yet
	unordered  idSet // the instances for which the task can't be held to its dependencies, until all are in step

	leftOutByCut idSet // the instances that the latest killed apply lacked, which may or may not have taken them off

	vouchedGone idSet // the instances that were missing from the latest data that an operator has vouched for, and not seen since

	foundOnlyOutputs bool // the latest drift check has found nothing but other outputs of a dependency

	missingSince [instanceCount]time.Time // for each instance that the owner has not seen since
	hurried      idSet                    // those of them that a person has asked to go, or been asked about
	leaving      idSet                    // those that the latest apply was to take away, and that have not been seen since
	takenOff     pool                     // those that it was to remove with no drain, and that have not been seen at that address since
}

func (j *judge) deviceChanged() {
	j.hooksOwed = true
	clear(j.answeredCalmly)
}

func (j *judge) tamperedWith(o object) {
	j.tampered, j.unrepaired = true, true
	j.excuseDependents(o.members.ids())
}

// The status is never green over a wrong device.

func (j *judge) checkStatus(o *owner) {
	view, infra := &o.view, &j.task.infra
	j.tampered = j.tampered && (j.emptied || infra.journal != "" || !maps.Equal(infra.device, infra.state))
	var explained idSet
	for _, s := range view.Placements.Standings {
		switch {
		case s.Kind == state.Draining && s.Until.IsZero() && view.State == machine.Held && view.Placements.Find(s.Key)[0].OnDevice == state.IsDraining:
			j.complain("the device has %s as draining, and its time has not begun", s.ID)
		case s.Kind == state.Waiting, s.Kind == state.Draining:
			explained |= only(placeOf(s.ID))
		case s.Kind == state.Missing && !o.leaving && (view.State == machine.Idle || view.OutOfStep.IsZero()):
			j.complain("the status is green, and missing instances are kept on the device")
		}
	}
	isGreen := view.State == machine.Idle && view.Error == nil && view.OutOfStep.IsZero()
	if !isGreen || view.Pending && o.seen.scheduled {
		return
	}
	wrong := infra.device.differences(o.seen.visible) &^ explained
	staleInput := !view.Pending && infra.device[commonAddress].common.input != strconv.Itoa(o.seen.input)
	switch {
	case j.tampered:
	case wrong != 0 || staleInput:
		j.complain("the status is green, and the device has %s where Consul has %s", infra.device, o.seen.digests.All)
	case j.hooksOwed:
		j.complain("the status is green, and the device has changes that no hook has committed")
	case j.unordered != 0 && j.isInStep() && !slices.ContainsFunc(o.after, func(d *task) bool { return !d.judge.isInStep() }):
		j.unordered = 0
	}
}

// A dependency's new outputs are not announced as drift. Only a task that repairs nothing may, while that dependency is still changing.

func (j *judge) checkedForDrift(p *plan) {
	j.foundOnlyOutputs = len(p.changes) == 1 && p.changes[0].Action == state.Update && p.changes[0].before.common.outputs != p.changes[0].after.common.outputs
}

func (j *judge) checkDriftNotice(effects []machine.Effect) {
	t := j.task
	if j.foundOnlyOutputs && slices.ContainsFunc(effects, func(e machine.Effect) bool { return announces(e, notify.Drifted) }) &&
		(t.settings.Drift.Action != "report" || !t.claimant.heardConstraints.Unsettled) {
		j.complain("drift is announced, and only a dependency's outputs have changed")
	}
}

// No placement, and so no gate, disagrees with the device.

func (j *judge) checkPlacements() {
	t := j.task
	view := t.view()
	if j.tampered || j.unrepaired || view.State == "" || view.State == machine.Standby || view.State == machine.Gone {
		return
	}
	for id := range instanceCount {
		report, has := view.Report(t.name, keyOf(id)), t.infra.active[id]
		var p placement.Placement
		if len(report.Placements) > 0 {
			p = report.Placements[0]
		}
		isAt := len(has) == 1 && len(p.At) == 1 && strings.HasPrefix(p.At[0], has[0].address()+":")
		switch {
		case p.OnDevice == "" && view.Placements.IsKnown() && len(has) > 0, p.OnDevice == state.Absent && len(has) > 0:
			j.complain("%s is said to be absent, and the device has %v", idOf(id), has)
		case p.OnDevice == state.Live && (!isAt || has[0].draining), p.OnDevice == state.IsDraining && (!isAt || !has[0].draining):
			j.complain("%s is said to be %s at %v, and the device has %v", idOf(id), p.OnDevice, p.At, has)
		}

		question := placement.Question{Goal: placement.Gone, Name: keyOf(id), Reports: []placement.Report{report}, Remembered: []string{"web"}, MayWatch: func(_, _ string) bool { return true }}
		if question.Judge().Result == placement.Reached && len(has) > 0 && t.claimant.watching {
			j.complain("the gate says that %s is gone, and the device has %v", idOf(id), has)
		}
		question.Goal, question.Remembered = placement.Live, nil
		if question.Judge().Result == placement.Reached && !slices.Equal(has, []instance{t.claimant.seen.visible[id]}) {
			j.complain("the gate says that %s is live, and the device has %v", idOf(id), has)
		}
	}
}

// All converges once the faults stop.

func (j *judge) isInStep() bool {
	t := j.task
	return t.view().State == machine.Idle && t.claimant.seen == t.read() && t.infra.device.differences(t.read().visible) == 0 && !j.hooksOwed && !j.tampered
}

func (j *judge) converged() bool {
	t, memory := j.task, &j.task.memory
	if !j.isInStep() || t.claimant.heard != t.definition || t.infra.conflict != "" || j.runOwed || !j.unreadSince.IsZero() || len(j.requests) > 0 {
		return false
	}
	if len(t.view().Placements.Unsettled()) > 0 {
		return false
	}
	wanted := common{input: strconv.Itoa(t.consul.input), outputs: t.wantedOutputs(), version: t.infra.module.version}
	return t.infra.device[commonAddress].common == wanted && t.infra.journal == "" && memory.Hold == nil && memory.HooksDue == nil && memory.OutOfStep.IsZero()
}

// wantedOutputs are those that the task's module would get now.
func (t *task) wantedOutputs() (outputs string) {
	for _, d := range t.after {
		if t.infra.module.takesOutputs {
			outputs += d.infra.outputs()
		}
	}
	return outputs
}

// No dependent has an address that its dependency lacks.

func (j *judge) committed() {
	j.hooksOwed = false
	j.checkPlacements()
	for _, t := range j.task.tasks {
		for _, dependency := range t.after {
			if t.definition != nil && (t == j.task || dependency == j.task) {
				t.judge.checkOrder(dependency)
			}
		}
	}
}

func (j *judge) checkOrder(dependency *task) {
	for id := range (dependency.watches &^ j.unordered &^ dependency.judge.unknown()).each {
		for _, i := range j.task.infra.active[id] {
			if !slices.ContainsFunc(dependency.infra.active[id], func(other instance) bool { return other.host == i.host }) {
				j.complain("it has %s at %s, which task %s lacks", idOf(id), i.address(), dependency.name)
			}
		}
	}
}

// unknown has every instance of a task that has taken over another program's state, and not applied it yet.
func (j *judge) unknown() idSet {
	if j.task.infra.inherited {
		return everyInstance
	}
	return 0
}

// unlinked is for a task that is deleted, and so keeps nothing on another's device.
func (j *judge) unlinked() { j.unordered = everyInstance }

// lostOrder is for a task that no longer knows what it has applied.
func (j *judge) lostOrder() {
	j.unordered = everyInstance
	j.excuseDependents(everyInstance)
}

// excuseMoves is for a module that needs an instance, and so can't let go of its last one that moves.
func (j *judge) excuseMoves(p *plan) {
	if j.task.infra.module.needsInstance && j.task.moves {
		j.unordered |= p.wanted.ids()
	}
}

func (j *judge) excuseDependents(ids idSet) {
	for _, t := range j.task.tasks {
		if slices.Contains(t.after, j.task) {
			t.judge.unordered |= ids
		}
	}
}

// Most of the instances are taken away only after the buffer's max, whatever has caused the run.

func (j *judge) observed(o *owner) {
	if !o.hasClaim() || o.leaving {
		return
	}
	present := o.seen.visible.ids()
	j.hurried &^= present
	j.leaving &^= present &^ moves(poolOf(j.task.memory.Applied.Data()), o.seen.visible)
	j.covered &^= present
	j.leftThen &^= present
	j.vouchedGone &^= present
	j.forgetTakenOff(o.seen.visible)
	for id := range instanceCount {
		if present.has(id) {
			j.missingSince[id] = time.Time{}
		} else if j.missingSince[id].IsZero() {
			j.missingSince[id] = o.now
		}
	}
}

// noteHurry excuses the instances that are missing while somebody waits for a run, or that a held plan is about.
func (j *judge) noteHurry(o *owner) {
	hold := o.view.Hold
	if o.seen != nil && (j.awaits(machine.AskRun) || hold != nil && hold.Plan != nil && hold.Input == o.seen.digests.All) {
		j.hurried |= everyInstance &^ o.seen.visible.ids()
	}
}

// replaced returns the evicted instances, while Consul has anything that is to arrive in their place.
func (j *job) replaced() idSet {
	applied, visible := poolOf(j.params.Memory.Applied.Data()), j.input.visible
	if visible.ids()&^applied.ids()|moves(applied, visible) == 0 {
		return 0
	}
	return j.notes.evicted
}

// missing returns the instances that a task has applied and that are gone, with none in their place, if they are most.
func missing(job *job) (ids idSet) {
	applied, visible := poolOf(job.params.Memory.Applied.Data()), job.input.visible
	for id := range (applied.live() &^ visible.ids() &^ job.replaced()).each {
		sentTo := snapshot.AddressOf(job.params.Memory.Device.Touched[keyOf(id)].SentTo)
		if visible.at(applied[id].host)|visible.where(func(i instance) bool { return i.address() == sentTo }) == 0 {
			ids |= only(id)
		}
	}
	if !job.settings.BufferPeriod.Enabled || job.options.Once || 2*ids.size() <= applied.live().size() {
		return 0
	}
	return ids
}

func (j *judge) checkBlip(job *job, p *plan) {
	for id := range (missing(job) & p.takes() &^ job.notes.hurried &^ j.leaving &^ j.takenOff.ids()).each {
		if since := job.now.Sub(job.notes.missingSince[id]); since < job.settings.BufferPeriod.Max {
			j.complain("most instances are taken away, and %s had been missing for only %s", idOf(id), since)
		}
	}
}

// To keep a change back never undoes it, where an unfinished run has made it already.

func (j *judge) checkUndoing(job *job, p *plan) {
	var had, given idSet
	for _, o := range p.prior {
		had |= o.members.ids()
	}
	for _, c := range p.changes {
		given |= c.after.members.live()
	}
	visible, applied := job.input.visible.ids(), poolOf(job.params.Memory.Applied.Data()).ids()
	// Order, a guard that holds a removal and the search for a bad instance may each go back to what was applied.
	mayGoBack := j.tampered || j.unrepaired || len(j.task.dependents()) > 0 || job.settings.AppliesAdditions() || job.settings.Instances.Quarantine
	if dead := given &^ had &^ visible & j.leaving; dead != 0 && !mayGoBack {
		j.complain("%q is put back on the device, and Consul does not have it: %s", dead, p.ID)
	}
	if dead := given &^ visible & j.leftThen; dead != 0 && j.emptied && j.task.consul.lostAt.IsZero() {
		j.complain("%q is put on a device that another host has emptied, and Consul does not have it: %s", dead, p.ID)
	}
	j.emptied = false
	f := j.task.freeze
	keepsOut := f.covers(job.notes.decidedAt) && !f.AllowsAdditions && !j.isOverridden("freeze:"+f.Name)
	if live := p.takes() & visible &^ applied; live != 0 && keepsOut && !j.tampered && len(job.params.Approvals) == 0 {
		j.complain("a freeze takes %q off the device, and Consul has it: %s", live, p.ID)
	}
	for id := range (p.takes() & applied &^ visible &^ j.leaving).each {
		was := poolOf(job.params.Memory.Applied.Data())[id]
		if job.input.visible.at(was.host)&^applied != 0 && keepsOut && !was.draining && len(job.params.Approvals) == 0 {
			j.complain("a freeze takes %s off the device, and keeps out the instance that now serves at its address: %s", idOf(id), p.ID)
		}
	}
	j.leaving = applied &^ p.wanted.live() &^ job.seen.visible.ids()
	j.checkDrainingBack(job, p, had)
	j.checkSearch(job, p)
}

func (j *judge) checkDrainingBack(job *job, p *plan, had idSet) {
	if back := p.wanted.ids() &^ p.wanted.live() &^ had & j.takenOff.ids(); back != 0 && !job.notes.isSearching {
		j.complain("%q is put back on the device to drain: %s", back, p.ID)
	}
	for id := range (j.takenOff.ids() & job.input.visible.ids() &^ had).each {
		isDead := p.wanted[id].host == j.takenOff[id].host && p.wanted[id].host != job.input.visible[id].host
		if isDead && !job.notes.isSearching && !j.tampered && !j.unrepaired {
			j.complain("%s has moved, and is put back where it was: %s", keyOf(id), p.ID)
		}
	}
	holding := p.prior.holding()
	for id := range (p.wanted.ids() &^ p.wanted.live() & had).each {
		isThere := slices.ContainsFunc(holding[id], func(i instance) bool { return i.host == p.wanted[id].host })
		if !isThere && !job.notes.isSearching && !j.tampered && !j.unrepaired {
			j.complain("%s is moved back to an earlier address to drain: %s", keyOf(id), p.ID)
		}
	}
	for _, s := range job.view.Placements.Standings {
		id := placeOf(s.ID)
		isAtApplied := p.wanted[id] == poolOf(job.params.Memory.Applied.Data())[id]
		if s.Kind == state.Missing && isAtApplied && len(holding[id]) == 1 && holding[id][0].host != p.wanted[id].host && !job.notes.isSearching && !j.tampered && !j.unrepaired && !job.input.visible.ids().has(id) {
			j.complain("%s is moved back to an earlier address while it is missing: %s", keyOf(id), p.ID)
		}
	}
	j.takenOff = poolOf(job.params.Memory.Applied.Data()).keeping(^p.wanted.ids())
	j.forgetTakenOff(job.seen.visible)
}

// forgetTakenOff drops those that Consul has at the same address.
func (j *judge) forgetTakenOff(visible pool) {
	for id := range instanceCount {
		if j.takenOff[id].host == visible[id].host {
			j.takenOff[id] = instance{}
		}
	}
}

// checkSearch holds that the search for what a list refuses leaves out nothing that the list has taken already.
func (j *judge) checkSearch(job *job, p *plan) {
	if !job.notes.isSearching {
		job.notes.whole = p.wanted
		return
	}
	refused := j.task.infra.refusal.of
	list, isList := p.prior[listAddress]
	for id := range (p.wanted.ids() &^ refused).each {
		isDead := p.wanted[id].host != job.notes.whole[id].host && p.wanted[id].host != list.members[id].host
		isSuspect := job.notes.whole.ids().has(id) && job.notes.whole[id].host == list.members[id].host // its move has to be left out once
		if isList && isDead && !isSuspect && p.wanted.ids()&refused == 0 && !j.tampered && !j.unrepaired {
			j.complain("a search puts %s back at an address that it has left: %s", idOf(id), p.ID)
		}
	}
	if p.wanted.ids()&refused != 0 { // so the list stays as it is
		return
	}
	for id := range (job.notes.whole.live() &^ p.wanted.ids() &^ refused &^ j.leftOutByCut).each {
		if p.prior[listAddress].members[id] == job.notes.whole[id] && job.notes.whole.ids()&refused != 0 && !j.tampered {
			j.complain("a search takes %s off the device, which had taken it: %s", idOf(id), p.ID)
		}
	}
}

// A preview lists what the next run then does.

type preview struct {
	attempt.Done
	of basis
}

// basis is what a plan is made from, besides Consul's data and the task's records.
type basis struct {
	module         module
	refusal        refusal
	rival, once    bool
	newest         int
	device, others string
}

func (t *task) basis() basis {
	i := &t.infra
	b := basis{module: i.module, refusal: i.refusal, rival: i.rival, once: t.once, newest: i.newest, device: i.device.String()}
	for _, d := range t.after {
		b.others += d.infra.outputs() + d.infra.conflict
	}
	return b
}

// takePreview makes one as a run decides, unless something keeps that run back which a preview is said to pass over.
func (j *judge) takePreview(job *job) {
	t := j.task
	job.notes.preview, job.notes.foretold = nil, nil
	switch {
	case !t.oneIn(3), job.notes.hasPlanned, job.params.Destroy != nil, job.params.Upgrade != nil:
	case job.notes.began != t.read() || job.input != t.read(), t.infra.journal != "", t.infra.inDoubt != "", j.tampered:
	case len(job.notes.pauses) > 0, t.freeze.covers(t.now), missing(job) != 0, len(job.view.Missing) > 0, t.waitsForOthers():
	case len(job.params.Memory.Timers.Quarantined)+len(job.memory.Timers.Quarantined) > 0: // which a run may be asked to try again
	case len(job.params.Memory.Device.Touched) != len(t.memory.Device.Touched): // an apply that never began is still on record
	default:
		ofInput := slices.DeleteFunc(slices.Clone(job.params.Approvals), func(a state.Approval) bool { return a.Code != failure.InputsUntrusted })
		job.notes.preview = &preview{t.preview(nil, ofInput...), t.basis()}
	}
}

// waitsForOthers reports whether the tasks that this one is ordered with have yet to follow Consul.
func (t *task) waitsForOthers() bool {
	visible := t.read().visible
	for _, d := range t.after {
		if len(d.shown().Evicts) > 0 {
			return true
		}
		for id := range (visible.ids() & d.watches).each {
			if d.shown().Instances[keyOf(id)] != t.read().data.Services[keyOf(id)].Endpoint() {
				return true
			}
		}
	}
	return slices.ContainsFunc(t.dependents(), func(d *task) bool {
		for id := range instanceCount {
			if endpoint, has := d.shown().Instances[keyOf(id)]; has && endpoint != t.read().data.Services[keyOf(id)].Endpoint() {
				return true
			}
		}
		return false
	})
}

// planned follows each plan that a run makes to apply it.
func (j *judge) planned(job *job, r attempt.StepResult) {
	p, shown := job.folder.saved, job.notes.preview
	job.notes.preview, job.notes.hasPlanned = nil, true
	if r.Err != nil {
		return
	}
	j.versionOf[p.ID] = p.version
	j.noteRollback(job)
	if shown == nil || shown.of != j.task.basis() || shown.Err.IsHeld() {
		return
	}
	if shown.Err != nil {
		j.complain("a preview fails with %v, and the run makes %s", shown.Err, p.ID)
	} else if listed := shown.Outcome.Plan; listed.ID != p.ID {
		j.complain("a preview lists %s, and the run makes %s", listed.ID, p.ID)
	} else {
		job.notes.foretold = listed
	}
}

// checkForecast holds that a preview says whether a run is held, where no approval comes into that.
func (j *judge) checkForecast(job *job, isHeld bool) {
	listed := job.notes.foretold
	job.notes.foretold = nil
	if listed != nil && len(job.params.Approvals) == 0 && job.params.Memory.Removal == nil && !j.tampered && (listed.WouldHold != nil) != isHeld {
		j.complain("a preview's would_hold is %v, and the run's hold is %t, for %s", listed.WouldHold, isHeld, listed.ID)
	}
}
