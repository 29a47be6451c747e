package simulation

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/lockstep-sync/lockstep/controller/internal/attempt"
	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// Nothing is applied that a guard, a freeze or a pause forbids, unless an operator has allowed it.

type guardBooks struct {
	grants         []*grant
	answeredCalmly map[string]bool // the questions approved since the faults stopped, and the device last changed

	covered idSet // the instances whose removal an operator has approved, and that have not been seen since
	spare   int   // of the objects that this operator was told of, those that had been removed by hand
	// tallies has, for each instance that has gone with no approval, the change of Consul's in which it left.
	tallies [instanceCount]int
	// drainedFor has the change for which each began to drain. To return and leave again in a drain is no new removal.
	drainedFor [instanceCount]int

	mostResources int
	protected     idSet // applied from Consul's answers, so that ACLs must not take them away

	offered   map[int]bool   // the module's versions that an upgrade has fetched, and nobody has rejected since
	versionOf map[string]int // by the ID of a plan
}

// grant is what an operator said yes to. Each operator acts once.
type grant struct {
	id     machine.RequestID
	by     string
	hold   state.Hold
	heard  bool
	during string // the run that was in progress then
	ended  string // why it may no longer be used
}

func (g *grant) end(why string) {
	if g.ended == "" {
		g.ended = why
	}
}

func (j *judge) grantOf(by string) *grant {
	if i := slices.IndexFunc(j.grants, func(g *grant) bool { return g.by == by }); i >= 0 {
		return j.grants[i]
	}
	return nil
}

// What ends an approval.

func (j *judge) heard(e machine.Event, before machine.View) {
	if asked, asks := e.(machine.Asked); asks && asked.Request.Kind == machine.AskApprove {
		g := j.grantOf(asked.Request.By)
		g.heard, g.during = true, before.RunID
	}
}

func (j *judge) endGrants(why string, ends func(*grant) bool) {
	j.covered = 0
	if o := j.task.claimant; o.job != nil {
		o.job.notes.covered = 0
	}
	for _, g := range j.grants {
		if ends(g) {
			g.end(why)
		}
	}
}

func (j *judge) rejected(r *request) {
	j.endGrants("withdrawn", func(g *grant) bool { return g.id < r.ID })
	if r.shown != nil && r.shown.Plan != nil && (r.Hold == "" || r.Hold == r.shown.ID) {
		delete(j.offered, j.versionOf[r.shown.Plan.ID])
	}
}

// cancelledRun ends the approvals that a run was for. A drift check and a destroy are for none.
func (j *judge) cancelledRun(run state.Run) {
	job := j.task.claimant.job
	if run.Trigger.Kind != state.TriggerDestroy && (job == nil || job.params.Kind != attempt.DriftCheck) {
		j.endGrants("cancelled", func(g *grant) bool { return g.heard && g.during != run.ID })
	}
}

func (j *judge) heardDefinition(o *owner) {
	if o.hasClaim() && o.heard != nil && !o.heard.Task.Enabled {
		j.endGrants("ended by a disabling", func(g *grant) bool { return g.heard })
	}
}

func (j *judge) spend(job *job) {
	for _, g := range job.notes.used {
		g.end("spent")
	}
}

// approvalRan holds that each question takes one approval, however many others there are.
func (j *judge) approvalRan(r *request, run state.Run) {
	if run.Result != state.Held {
		return
	}
	hasFailed := slices.ContainsFunc(run.Attempts, func(a state.Attempt) bool { return a.Error.Has(failure.ApplyFailed) })
	if r.shown.Plan != nil && run.ApprovedBy != "" && run.Counts.Any() && hasFailed && !run.Error.Has(failure.CreateInDoubt) {
		j.complain("what was approved has failed, and run %s is shown as held", run.ID)
	}
	question := fmt.Sprint(r.shown.Reason.Code, " ", r.shown.Reason.Subject)
	if r.shown.Plan != nil {
		question += " " + r.shown.Plan.ID
	}
	if j.answeredCalmly[question] {
		j.complain("what was approved is asked again: %s", question)
	}
	j.answeredCalmly[question] = j.task.calm && r.ID > j.task.calmSince
}

// What needs one.

// find returns a grant that may still be used, or else one that has ended, or nil.
func (j *judge) find(job *job, matches func(state.Hold) bool) (found *grant) {
	if named := j.grantOf(job.notes.approvedBy); named != nil && matches(named.hold) {
		return named
	}
	for _, g := range j.grants {
		if matches(g.hold) && (found == nil || found.ended != "") {
			found = g
		}
	}
	return found
}

// require complains unless a grant allows something, and returns that grant.
func (j *judge) require(job *job, what string, matches func(state.Hold) bool) *grant {
	g := j.find(job, matches)
	switch {
	case g == nil:
		j.complain("nobody had approved %s", what)
	case g.ended != "":
		j.complain("it went ahead on an approval that was %s: %s", g.ended, what)
	}
	return g
}

// use is require for an apply, which spends the grant if it changes anything.
func (j *judge) use(job *job, p *plan, what string, matches func(state.Hold) bool) {
	if g := j.require(job, what+", in "+p.ID, matches); g != nil && p.Counts.Any() {
		job.notes.used = append(job.notes.used, g)
	}
}

func about(p *plan, codes ...failure.Code) func(state.Hold) bool {
	return func(h state.Hold) bool {
		return h.Plan != nil && h.Plan.ID == p.ID && slices.Contains(codes, h.Reason.Code)
	}
}

func byGuards(p *plan) func(state.Hold) bool {
	return about(p, failure.GuardTripped, failure.ApprovalRequired, failure.AwaitsDependency)
}

func (j *judge) settledConflict(job *job, loss string) {
	if job.options.OnConflict == "" {
		j.require(job, loss+" of the state", func(h state.Hold) bool { return h.Reason.Subject == loss })
	}
}

func (j *judge) fetchedNewest(job *job) {
	if !j.awaits(machine.AskUpgrade) {
		j.complain("newer versions were fetched, and nobody had asked for an upgrade")
	}
	j.offered[job.folder.module.version] = true
}

// noteRollback offers the version of one that is still to be answered, whatever was rejected since it was asked for.
func (j *judge) noteRollback(job *job) {
	if u := job.params.Upgrade; u != nil && slices.ContainsFunc(j.requests, func(r *request) bool { return r.Kind == machine.AskRollback && r.To == u.To }) {
		j.offered[job.folder.module.version] = true
	}
}

func (j *judge) aboutToApply(job *job, p *plan) {
	j.mostResources = max(j.mostResources, p.Resources)
	j.checkForecast(job, false)
	j.checkGate(job, p)
	if f := job.folder.facts; f.OtherDaemon != nil && (p.Counts.Lost() > 0 || p.Counts.Any() && f.IsDaemon) {
		j.use(job, p, "a change to another daemon's objects", about(p, failure.StateShared))
	}
	if job.params.Destroy != nil {
		j.checkDestroy(job, p)
		j.leaving = p.takes()
		return
	}
	j.excuseMoves(p)
	j.checkBlip(job, p)
	j.checkUnreturned(job, p)
	j.checkUndoing(job, p)
	j.checkVersion(job, p)
	if taint := job.folder.facts.Tainted; taint != nil {
		j.use(job, p, "that a tainted object goes", func(h state.Hold) bool { return h.Reason.Subject == taint.Subject })
	}
	if doubt := job.folder.facts.InDoubt; doubt != nil && p.creates(j.task.infra.inDoubt) {
		j.use(job, p, "that a create in doubt is sent again", func(h state.Hold) bool { return h.Reason.Subject == doubt.Subject })
	}
	if hidden := p.takes() & job.input.concealed & j.protected; hidden != 0 {
		j.use(job, p, fmt.Sprintf("data in which ACLs hide %q", hidden), func(h state.Hold) bool {
			return h.Reason.Has(failure.InputsUntrusted) && slices.Contains(job.notes.inputs, h.Input)
		})
	}
	j.checkGuards(job, p)
}

func (j *judge) applied(job *job, o attempt.Outcome) {
	if !job.hasClaim() {
		return
	}
	j.spend(job)
	if job.notes.approved != nil { // to come and go again within the approved run is no return
		j.covered |= job.notes.covered &^ job.seen.visible.ids()
	}
	switch {
	case job.params.Destroy != nil:
		j.protected = 0
	case o.Err == nil:
		j.protected = job.input.visible.ids()
	case o.Result.Started:
		if job.params.Approvals.On(failure.InputsUntrusted) != nil { // an operator has vouched for what is missing
			j.protected = 0
		}
		j.protected |= job.input.visible.ids()
	}
}

func (j *judge) checkDestroy(job *job, p *plan) {
	allowed := slices.ContainsFunc(j.requests, func(r *request) bool {
		switch {
		case r.Kind != machine.AskDestroy:
			return false
		case r.Guarded:
			return job.input.visible.ids() == 0 && j.objectionTo(p, p.Counts.Lost()) == ""
		}
		return r.Plan == "" || r.Plan == p.ID || job.params.Progressed
	})
	if !allowed {
		j.complain("a destroy began that nobody is waiting for, or that the guards forbid: %s", p.ID)
	}
}

func (j *judge) checkVersion(job *job, p *plan) {
	switch {
	case len(job.folder.facts.Substitutes) > 0:
		j.use(job, p, "a module that stands in for another", byGuards(p))
	case job.params.Upgrade != nil && job.params.Upgrade.To != nil && job.params.Upgrade.To.Rollout != "":
		if !slices.ContainsFunc(j.requests, func(r *request) bool { return r.To == job.params.Upgrade.To }) {
			j.complain("version %d of a wave reaches the device, and the rollout no longer waits for it", p.version)
		}
	case p.version != j.task.infra.module.version && !j.offered[p.version]:
		j.complain("version %d reaches the device, and no upgrade to it stands", p.version)
	}
}

// decides notes the moment from which a run is past freezes and pauses.
func (j *judge) decides(job *job) {
	t := j.task
	job.notes.decidedAt, job.notes.missingSince = t.now, j.missingSince
	job.notes.hurried |= j.hurried | j.leaving | j.takenOff.ids()
	for key := range job.memory.Timers.Evicted {
		job.notes.evicted |= only(placeOf(key))
	}
	for _, d := range t.after {
		for _, key := range d.shown().Evicts {
			job.notes.evicted |= only(placeOf(key))
			job.notes.mayBeReplaced = true
		}
	}
	job.notes.pauses = t.pausesOn()
	j.takePreview(job)
}

// aboutToChange holds a run that the status has not shown yet to the pauses and the freeze that have come since it decided.
func (j *judge) aboutToChange(job *job) {
	if job.view.Current == nil {
		job.notes.pauses = append(job.notes.pauses, j.task.pausesOn()...)
		if j.task.freeze.covers(job.now) {
			job.notes.decidedAt = job.now
		}
	}
}

func (j *judge) checkGate(job *job, p *plan) {
	f := j.task.freeze
	switch {
	case !p.Counts.Any():
	case slices.ContainsFunc(job.notes.pauses, func(id string) bool { return !j.isOverridden(id) }):
		j.complain("the device is changed during a pause: %s", p.ID)
	case !f.covers(job.notes.decidedAt), j.isOverridden("freeze:" + f.Name):
	case !f.AllowsAdditions && !f.AllowsRemovals, job.params.Destroy != nil:
		j.complain("the device is changed during a freeze: %s", p.ID)
	case !f.AllowsRemovals && p.Counts.Lost() > p.Counts.Add, p.version != j.task.infra.module.version:
		j.use(job, p, "more than the freeze allows", about(p, failure.Frozen))
	}
}

// objectionTo returns what the task's guards have against a plan, of whose losses so many count. It is empty for nothing.
func (j *judge) objectionTo(p *plan, lost int) string {
	switch settings := &j.task.settings; {
	case !p.Counts.Any():
		return ""
	case settings.Guard.RequireApproval:
		return "changes something"
	case len(settings.GuardCommand) > 0 && p.offendsPolicy():
		return "the policy refuses"
	case j.passesLimit(lost, p.Resources):
		return fmt.Sprintf("destroys or forgets %d of %d objects", lost, p.Resources)
	}
	return ""
}

func (j *judge) passesLimit(lost, of int) bool {
	guard := j.task.settings.Guard
	return guard.MaxDestroy != nil && lost > *guard.MaxDestroy || guard.MaxDestroyPercent != nil && 100*lost > *guard.MaxDestroyPercent*of
}

// checkGuards judges a plan by itself, and with all the others that carry out the same change of Consul's.
func (j *judge) checkGuards(job *job, p *plan) {
	in, facts, guard := job.input, job.folder.facts, j.task.settings.Guard
	gone := everyInstance &^ in.visible.ids()
	applied := poolOf(cmp.Or(job.params.Memory.Applied.Data(), job.memory.Applied.Data())) // a new runner learns it under the lock
	covered, lost, returning := job.notes.covered&gone, 0, moves(applied, in.visible)&^p.wanted.ids()
	var movedWith idSet // the instances whose old addresses are part of an approved removal
	if covered != 0 {
		movedWith = moves(applied, in.visible)
	}
	if job.notes.mayBeReplaced {
		returning = in.visible.ids() &^ p.wanted.ids()
	}
	for _, c := range p.changes {
		if c.loses() && (c.Action != state.Forget || covered == 0) && (c.Address == listAddress || c.before.members.ids()&(covered|movedWith) == 0) && !job.notes.approved.loses(c.Address) && !isHandedOnLater(c, in.visible.keeping(returning)) {
			lost++
		}
	}

	handedOn := p.handsOn()
	for _, c := range p.changes {
		if isHandedOnLater(c, in.visible.keeping(returning)) {
			handedOn |= c.before.members.ids()
		}
	}
	if covered != 0 {
		lost -= j.spare
	}

	objection, taken := j.objectionTo(p, lost), p.takes()&gone&^covered
	leftIn := j.changesLeftIn(in, applied, p.wanted)
	if j.task.infra.module.ignoresStatus {
		taken &^= p.wanted.ids() & applied.ids() &^ applied.live() // which were judged as their drain began
	}
	switch whole := job.notes.approved; {
	case whole != nil && lost == 0:
		objection = ""
	case objection != "":
	case taken != 0 && (p.wanted.live()|returning).size() < guard.MinInstances:
		objection = "leaves too few instances"
	case len(facts.Retyped) > 0 && p.Counts.Any():
		objection = "gives a variable another value"
	case facts.Inherited && guard.MaxDestroyPercent == nil && 2*p.Counts.Lost() > p.Resources:
		objection = "destroys most of what another program made"
	case j.task.infra.module.shape != oneList: // or else no object goes with an instance
		objection = j.objectionToWhole(in, leftIn, taken&^handedOn)
	}

	if objection != "" {
		j.use(job, p, "a plan that "+objection, byGuards(p))
	}
	if g := j.find(job, byGuards(p)); g != nil && g.ended == "" {
		j.covered, j.spare = j.covered|gone, max(len(j.task.infra.state)-p.Resources, 0)
		job.notes.covered, job.notes.approved = job.notes.covered|gone, p
		return
	}
	// What a failed run has left half made is no part of the pool.
	for id := range (taken &^ handedOn & applied.ids()).each {
		j.tallies[id] = leftIn[id]
	}
}

// changesLeftIn returns the change of Consul's that each instance's removal belongs to.
func (j *judge) changesLeftIn(in *reading, applied, wanted pool) [instanceCount]int {
	leftIn := in.leftIn
	for id := range (applied.live() &^ wanted.live()).each {
		j.drainedFor[id] = leftIn[id]
	}
	for id := range (applied.ids() &^ applied.live()).each {
		leftIn[id] = j.drainedFor[id]
	}
	return leftIn
}

// isHandedOnLater is true of an address's object that goes only until a dependency has the next instance there.
func isHandedOnLater(c change, returning pool) bool {
	return slices.ContainsFunc(returning[:], func(i instance) bool { return i.host != 0 && c.Address == module{shape: byAddress}.addressOf(0, i) })
}

// objectionToWhole adds to some instances those that left Consul with them, and have been taken off the device before.
func (j *judge) objectionToWhole(in *reading, leftIn [instanceCount]int, taken idSet) string {
	for first := range taken.each {
		var whole idSet
		for id := range (everyInstance &^ in.visible.ids()).each {
			if change := leftIn[first]; change != 0 && leftIn[id] == change && (taken.has(id) || j.tallies[id] == change) {
				whole |= only(id)
			}
		}
		if j.passesLimit(whole.size(), j.mostResources) {
			return fmt.Sprintf("is part of the removal of %q, which left Consul together", whole)
		}
	}
	return ""
}
