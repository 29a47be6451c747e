package simulation

import (
	"slices"
	"strconv"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/guard"
	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/controller/placement"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// events are what can happen, each with its weight. Those that concern one task get a random one.
var events = []struct {
	weight int
	name   string
	happen func(*task)
}{
	{14, "instances change", func(t *task) { t.changeConsul(func(c *consul) { c.register(t.mostInstances()) }) }},
	{8, "an instance comes or goes", func(t *task) { t.changeConsul(func(c *consul) { c.register(c.registered.ids() ^ t.oneInstance()) }) }},
	{5, "several instances go", func(t *task) { t.changeConsul(func(c *consul) { c.register(c.registered.ids() & t.someInstances()) }) }},
	{2, "an instance gets another tag", (*task).retag},
	{5, "an instance gets another address or ID, or two swap addresses", (*task).moveInstance},
	{3, "every check fails for a while", (*task).blip},
	{3, "an input changes", func(t *task) { t.changeConsul(func(c *consul) { c.input = 1 - c.input }) }},
	{1, "an input is invalid for a while", (*task).spoilInput},
	{3, "ACLs hide instances", func(t *task) { t.changeConsul(func(c *consul) { c.hidden = t.someInstances() }) }},
	{4, "ACLs are mended", func(t *task) { t.changeConsul(func(c *consul) { c.hidden = 0 }) }},
	{3, "Consul fails for a while", (*task).failConsul},
	{2, "Consul loses its data", (*task).loseConsul},
	{1, "Consul is rebuilt", func(t *task) { t.changeConsul(func(c *consul) { c.index = 0 }) }},

	{2, "a secret changes", func(t *task) { t.withOwner((*owner).changeSecret) }},
	{2, "the state is lost", (*task).loseState},
	{1, "the state comes back", func(t *task) { t.infra.conflict = "" }},
	{2, "the device is changed by hand", (*task).tamper},
	{2, "a job on another host destroys all, and an instance leaves", (*task).destroyElsewhere},
	{6, "a job on another host applies an instance that comes and goes", (*task).applyElsewhere},
	{4, "an instance is refused", (*task).refuseInstance},
	{2, "no instance is refused any more", func(t *task) { t.infra.refusal = refusal{} }},
	{1, "another daemon starts or stops", func(t *task) { t.infra.rival = !t.infra.rival }},
	{2, "the module gets a removed block", func(t *task) { t.infra.module.edited = true }},
	{1, "the module's version is withdrawn", func(t *task) { t.infra.newest, t.infra.versionGone = t.infra.newest+1, true }},

	{6, "run", func(t *task) { t.ask(machine.Request{Kind: machine.AskRun, Join: t.oneIn(3), Override: t.oneIn(3)}) }},
	{14, "approve", func(t *task) { t.aHeldTask().approve() }},
	{5, "read the hold, and approve it later", func(t *task) { t.aHeldTask().approveLater() }},
	{6, "approve, and think better of it", func(t *task) { t.aHeldTask().approveAndRegret() }},
	{5, "reject", func(t *task) { t.aHeldTask().reject() }},
	{4, "a deploy waits for an instance", func(t *task) { t.withOwner((*owner).await) }},
	{3, "cancel", (*task).cancel},
	{1, "cancel later", (*task).cancelLater},
	{4, "a version is published, and an upgrade asked for", (*task).upgrade},
	{2, "a wave takes a version to the task", (*task).upgradeInWave},
	{2, "roll back", (*task).rollBack},
	{2, "destroy", (*task).destroy},
	{2, "pause", (*task).pause},
	{2, "resume", (*task).resume},

	{4, "the task is changed", (*task).edit},
	{2, "the task is disabled for a while", (*task).disable},
	{1, "the task is deleted", (*task).delete},
	{1, "the task leaves the files", (*task).slip},

	{3, "the task moves, or the daemon restarts", (*task).move},
	{2, "the owner is killed", (*task).killOwner},
	{3, "the owner is killed in its next apply", func(t *task) { t.killInApply(20) }},
	{4, "the owner is killed over an instance that moves, and then leaves", (*task).killOverMove},
	{12, "the owner is killed as it lets go of an instance that moves, just before the freeze", (*task).killBeforeFreeze},
	{2, "the owner is killed over an instance that comes, and another is refused", (*task).killBeforeRefusal},
	{12, "the owner is killed over some instances, and others are refused", (*task).killBesideRefusals},
	{10, "the provider dies in a run that overrides the freeze, and an instance leaves", (*task).crashInFreeze},
	{1, "the owner's host is lost", (*task).loseHost},
	{2, "the owner loses its session", (*task).loseSession},
}

var totalWeight = func() (total int) {
	for _, e := range events {
		total += e.weight
	}
	return total
}()

func (w *world) disturb() {
	roll, t := w.random.IntN(totalWeight), pick(w, w.tasks...)
	for _, e := range events {
		if roll -= e.weight; roll < 0 {
			t.note("* %s", e.name)
			e.happen(t)
			return
		}
	}
}

// undo ends a disturbance within some time. Once the faults have stopped, there is nothing left to end.
func (w *world) undo(limit time.Duration, end func()) {
	w.later(w.upTo(limit), func() {
		if !w.calm {
			end()
		}
	})
}

func (w *world) stopFaults() {
	w.tasks[0].note("* the faults stop")
	for _, t := range w.tasks {
		t.providerDies, t.providerDown = false, time.Time{}
	}
	w.calm, w.calmSince, w.faultRate, w.once, w.pauses = true, machine.RequestID(w.lastID), 0, false, nil
	w.changeConsul(func(c *consul) {
		c.hidden, c.outage, c.invalid = 0, nil, false
		if slices.ContainsFunc(w.tasks, func(t *task) bool { return t.infra.module.needsInstance }) {
			c.register(c.registered.ids() | only(0))
		}
	})
	for _, t := range w.tasks {
		t.infra.refusal = refusal{}
		t.offer()
	}
}

// operate does the little that is left to a person: to say yes to a hold, to want the task
// enabled, to repair drift that is only reported, to apply an input that triggers nothing, to decide
// after a destroy has failed, and to cancel a run that is reported to hang.
func (t *task) operate() {
	if d := t.definition; d == nil || !d.Task.Enabled || d.Broken != nil {
		t.define(true)
	}
	view := t.view()
	atRest := view.State == machine.Idle || view.State == machine.Gated
	switch {
	case view.Stalled:
		t.cancel()
	case view.State == machine.Held && (view.Hold.Plan != nil || view.Hold.Reason.Subject != ""):
		t.approve()
	case atRest && (view.Drift != nil || t.judge.destroyFailed),
		view.Pending && t.infra.device[commonAddress].common.input != strconv.Itoa(t.consul.input):
		t.ask(machine.Request{Kind: machine.AskRun})
	}
}

// Consul

func (w *world) oneInstance() idSet { return only(w.random.IntN(instanceCount)) }

func (t *task) retag() {
	for id := range (t.oneInstance() & t.consul.registered.ids()).each {
		t.changeConsul(func(c *consul) { c.registered[id].tagged = !c.registered[id].tagged })
	}
}

func (t *task) moveInstance() {
	id, successor, registered := t.random.IntN(instanceCount), t.random.IntN(instanceCount), t.consul.registered.ids()
	if !t.moves || !registered.has(id) {
		return
	}
	// With no record of what was applied, nothing tells a swap that the device refuses from two bad instances.
	maySwap := !slices.ContainsFunc(t.tasks, func(each *task) bool {
		return each.infra.pairs == refusesPairs && (len(t.members) == 1 || each.memory.Applied.Data() == nil)
	})
	t.changeConsul(func(c *consul) {
		switch {
		case !registered.has(successor):
			c.registered[id], c.registered[successor] = instance{}, c.registered[id]
		case successor == (id+1)%instanceCount && maySwap:
			c.registered[id].host, c.registered[successor].host = c.registered[successor].host, c.registered[id].host
		default:
			c.registered[id].host = c.freeHost(uint8(id + 1))
		}
	})
}

func (t *task) blip() {
	failing := t.consul.registered.ids()
	t.changeConsul(func(c *consul) { c.register(0) })
	t.undo(15*time.Second, func() { t.changeConsul(func(c *consul) { c.register(c.registered.ids() | failing) }) })
}

func (t *task) spoilInput() {
	t.changeConsul(func(c *consul) { c.invalid = true })
	t.undo(15*time.Second, func() { t.changeConsul(func(c *consul) { c.invalid = false }) })
}

func (t *task) failConsul() {
	t.changeConsul(func(c *consul) { c.outage = pick(t.world, errUnreachable, errQueryFails, errDenied) })
	t.undo(pick(t.world, 5*time.Second, 30*time.Second, 90*time.Second), func() { t.changeConsul(func(c *consul) { c.outage = nil }) })
}

// The device

// tamper happens only to a task that would notice.
func (t *task) tamper() {
	i := &t.infra
	if t.settings.Drift.Interval == 0 || len(i.device) == 0 {
		return
	}
	address := pick(t.world, i.device.addresses()...)
	t.judge.tamperedWith(i.device[address])
	for id := range i.device[address].members.ids().each {
		i.active[id] = nil
	}
	i.device = i.device.with([]change{{Change: state.Change{Address: address, Action: state.Delete}}})
	t.note("  the device has %s", i.device)
}

// destroyElsewhere happens only to a task that is in step, and would notice.
func (t *task) destroyElsewhere() {
	i := &t.infra
	if t.settings.Drift.Interval == 0 || t.once || t.claimant == nil || !t.judge.converged() {
		return
	}
	for _, o := range i.device {
		t.judge.tamperedWith(o)
	}
	i.device, i.state, i.active, i.emptyings, t.judge.emptied = objects{}, objects{}, holding{}, i.emptyings+1, true
	t.judge.leftThen = t.oneInstance()
	t.changeConsul(func(c *consul) { c.register(c.registered.ids() &^ t.judge.leftThen) })
}

func (t *task) refuseInstance() {
	r := refusal{of: t.oneInstance(), inPlan: t.oneIn(2), named: t.oneIn(2), err: failure.New(failure.ModuleInvalid, "a value is invalid")}
	if !r.inPlan {
		r.err = pick(t.world, errUnexplained, errCredentials, failure.New(failure.AlreadyExists, "it is there already"))
	}
	if r.inPlan && r.named && len(t.settings.Adopt) > 0 {
		r.err = errInUse
	}
	t.infra.refusal = r
}

// Operators

func (t *task) withOwner(do func(*owner)) {
	if t.claimant != nil {
		do(t.claimant)
	}
}

func (t *task) ask(request machine.Request) { t.askAbout(t.view().Hold, request) }

// askAbout does nothing to -once, which takes no requests.
func (t *task) askAbout(shown *state.Hold, request machine.Request) {
	if t.claimant != nil && !t.claimant.options.Once {
		t.nameOverridden(&request)
		t.claimant.ask(request, shown)
	}
}

// aHeldTask returns this one, unless only others are held.
func (t *task) aHeldTask() *task {
	if i := slices.IndexFunc(t.tasks, func(other *task) bool { return other.view().Hold != nil }); i >= 0 && t.view().Hold == nil {
		return t.tasks[i]
	}
	return t
}

func (t *task) approvalOf(shown *state.Hold) machine.Request {
	request := machine.Request{Kind: machine.AskApprove, Override: !t.calm && t.oneIn(3)}
	if shown != nil && shown.Reason.Has(failure.StateConflict) {
		request.State = pick(t.world, state.Fresh, state.Restore)
	}
	return request
}

func (t *task) approve() { t.ask(t.approvalOf(t.view().Hold)) }

func (t *task) approveLater() {
	shown := t.view().Hold
	if shown == nil {
		return
	}
	request := t.approvalOf(shown)
	request.Hold = shown.ID
	if shown.Plan != nil && t.oneIn(2) {
		request.Plan = shown.Plan.ID
	}
	t.undo(30*time.Second, func() { t.askAbout(shown, request) })
}

func (t *task) approveAndRegret() {
	t.approve()
	t.undo(pick(t.world, time.Second, 5*time.Second, 20*time.Second), pick(t.world, t.reject, t.cancel, t.disable))
}

func (t *task) reject() {
	request := machine.Request{Kind: machine.AskReject}
	if approvals := t.view().Approvals; len(approvals) > 0 && t.oneIn(2) {
		request.Hold = approvals[0].Hold
	}
	t.ask(request)
}

func (t *task) cancel() { t.ask(machine.Request{Kind: machine.AskCancel}) }

// cancelLater is an operator who reads the question for a while, and then confirms it.
func (t *task) cancelLater() {
	if shown := t.view().RunID; shown != "" {
		t.undo(20*time.Second, func() { t.ask(machine.Request{Kind: machine.AskCancel, Run: shown}) })
	}
}

func (t *task) upgradeInWave() {
	t.infra.newest++
	to := module{version: t.infra.newest, edited: t.infra.module.edited}.versions()
	to.Rollout = "rollout"
	t.ask(machine.Request{Kind: machine.AskUpgrade, To: to, Versions: to.ID, Override: t.oneIn(3)})
}

func (t *task) rollBack() {
	previous := max(t.infra.module.version-1, 0)
	to := module{version: previous}.versions()
	to.Rollback, t.judge.offered[previous] = true, true
	t.ask(machine.Request{Kind: machine.AskRollback, To: to, Override: t.oneIn(3)})
}

func (t *task) upgrade() {
	request, shown := machine.Request{Kind: machine.AskUpgrade, Override: t.oneIn(3)}, t.infra.module
	t.infra.newest++
	shown.version = t.infra.newest
	if t.oneIn(2) {
		request.Versions = shown.versions().ID
	}
	t.ask(request)
}

// destroy is asked for by a person, who may have read a preview, or by a set whose service seems to be gone.
func (t *task) destroy() {
	if t.isNeeded() {
		return
	}
	request := machine.Request{Kind: machine.AskDestroy, Guarded: t.oneIn(3)}
	request.Override = !request.Guarded && t.oneIn(3)
	if shown := t.preview(&guard.Destroy{}); shown.Err == nil && !request.Guarded && t.oneIn(2) {
		request.Plan = shown.Outcome.Plan.ID
	}
	t.ask(request)
	t.undo(time.Minute, t.bringBack)
}

func (o *owner) await() {
	if o.view.Delays(pick(o.world, placement.Live, placement.Gone), keyOf(o.random.IntN(instanceCount))) {
		o.letters = append(o.letters, machine.DeployWaiting{})
		o.wake()
	}
}

func (o *owner) changeSecret() {
	o.look()
	if before := o.view; before.State != machine.Leaving {
		o.step(machine.SecretChanged{})
		o.judge.secretChanged(o, before)
	}
}

// The configuration

func (t *task) define(enabled bool) {
	t.settings.Enabled = enabled
	t.definition = &roster.Definition{Task: t.settings, Providers: []config.Provider{{}}, HasHooks: len(t.settings.AfterApply) > 0}
	if t.freeze != nil {
		t.definition.Freezes = []config.Freeze{t.freeze.Freeze}
	}
	t.wake()
	t.offer()
}

func (t *task) edit() {
	if t.oneIn(3) {
		t.settings.Version = strconv.Itoa(t.nextID())
	}
	t.define(true)
	if t.oneIn(10) {
		t.definition.Broken = failure.New(failure.ModuleInvalid, "the task names a provider that is gone")
	}
}

func (t *task) disable() {
	t.define(false)
	t.undo(pick(t.world, 2*time.Second, 30*time.Second), t.bringBack)
}

func (t *task) bringBack() {
	if t.definition == nil || !t.definition.Task.Enabled {
		t.define(true)
	}
}

func (t *task) delete() { t.remove(false) }
func (t *task) slip()   { t.remove(t.slipped || t.definition != nil) }

func (t *task) remove(fromFiles bool) {
	if !t.isNeeded() {
		t.definition, t.slipped = nil, fromFiles
		t.judge.unlinked()
		t.wake()
		t.undo(time.Minute, t.bringBack)
	}
}

// The daemons

func (t *task) move() {
	t.assigned = pick(t.world, t.members...)
	t.withOwner(func(o *owner) { o.leave(errMoving) })
}

func (t *task) killOwner() {
	if t.claimant == nil {
		return
	}
	member := t.claimant.member
	t.note("%s is killed", member)
	for _, o := range t.owners {
		if o.member == member {
			o.kill()
		}
	}
}

// killInApply looks for one so many times. The module may be edited before the next run.
func (t *task) killInApply(looks int) {
	switch {
	case t.infra.journal != "":
		t.killOwner()
		t.infra.module.edited = t.infra.module.edited || t.oneIn(2)
	case looks > 0:
		t.undo(time.Second, func() { t.killInApply(looks - 1) })
	}
}

// loseHost takes a single daemon's records with it.
func (t *task) loseHost() {
	if len(t.members) > 1 || !t.oneIn(2) {
		return
	}
	for _, o := range t.owners {
		o.kill()
	}
	for _, t := range t.tasks {
		t.loseRecords()
	}
}

func (t *task) loseSession() {
	if t.claimant == nil || len(t.members) == 1 {
		return
	}
	member := t.claimant.member
	for _, o := range t.owners {
		if o.member == member && o.hasClaim() {
			o.loseClaim()
		}
	}
}

func (t *task) killOverMove() {
	before := t.consul.registered
	for range 3 {
		t.moveInstance()
	}
	moved := moves(before, t.consul.registered)
	leave := func() { t.changeConsul(func(c *consul) { c.register(c.registered.ids() &^ moved) }) }
	if moved != 0 && t.oneIn(2) {
		t.killOnceDeviceHas(moved, 200, leave)
		return
	}
	t.killInApply(20)
	t.undo(20*time.Second, leave)
}

// killOnceDeviceHas waits for an apply that has brought any of some instances in step, and has not ended.
func (t *task) killOnceDeviceHas(ids idSet, looks int, then func()) {
	t.killOnce(func() bool { return t.infra.device.differences(t.consul.registered)&ids != ids }, looks, then)
}

func (t *task) killOnce(isTime func() bool, looks int, then func()) {
	switch {
	case t.infra.journal != "" && isTime():
		t.killOwner()
		then()
	case looks > 0:
		t.undo(200*time.Millisecond, func() { t.killOnce(isTime, looks-1, then) })
	}
}

// killBeforeFreeze also gives the next owner something that the freeze may allow.
func (t *task) killBeforeFreeze() {
	ahead := freezeBegins.Add(-15 * time.Second).Sub(t.now)
	if t.freeze == nil || len(t.after) == 0 || ahead < 0 {
		return
	}
	t.later(ahead, func() {
		if t.calm {
			return
		}
		t.moves = true
		has := t.infra.device.differences(pool{}) & t.consul.registered.ids()
		moved := has & -has // the first
		for id := range moved.each {
			t.changeConsul(func(c *consul) { c.registered[id].host = c.freeHost(uint8(id + 1)) })
		}
		t.killOnce(func() bool { return t.infra.device.differences(pool{})&moved == 0 }, 100, func() {
			t.changeConsul(func(c *consul) { c.register(c.registered.ids()&t.someInstances() | moved) })
		})
	})
}

func (t *task) killBeforeRefusal() {
	t.changeConsul(func(c *consul) { c.register(c.registered.ids() | t.oneInstance()) })
	t.killInApply(20)
	t.undo(20*time.Second, func() {
		t.refuseInstance()
		t.changeConsul(func(c *consul) { c.register(everyInstance) })
	})
}

// killBesideRefusals kills the run that makes one new instance, where the device refuses all the other new ones.
func (t *task) killBesideRefusals() {
	if t.infra.module.shape != byKey {
		t.killBeforeSearch()
		return
	}
	absent := everyInstance &^ t.consul.registered.ids()
	taken := absent & -absent // the first
	if !t.settings.Instances.Quarantine || absent == taken {
		return
	}
	t.infra.refusal = refusal{of: absent &^ taken, err: errUnexplained}
	t.changeConsul(func(c *consul) {
		c.register(everyInstance)
		c.input = 1 - c.input // so that no failed apply counts as applied in part
	})
	t.killOnceDeviceHas(taken, 100, func() {})
}

// killBeforeSearch sets up the search of a list after two kills: one as an instance has gone, and one before a refusal is seen.
func (t *task) killBeforeSearch() {
	listed := t.infra.device[listAddress].members.ids()
	leaving, refused := listed&^(listed-1), everyInstance&^listed // the first that it has, and all that it lacks
	if !t.settings.Instances.Quarantine || leaving == 0 || refused == 0 {
		return
	}
	t.changeConsul(func(c *consul) { c.register(listed &^ leaving) })
	t.killOnceDeviceHas(leaving, 300, func() {
		t.infra.refusal = refusal{of: refused, err: failure.New(failure.AlreadyExists, "it is there already")}
		t.changeConsul(func(c *consul) { c.register(everyInstance &^ leaving) })
		t.killInApply(60)
	})
}

func (t *task) crashInFreeze() {
	if !t.freeze.covers(t.now) || !t.freeze.AllowsRemovals {
		return
	}
	comes := everyInstance &^ t.consul.registered.ids()
	t.providerDies = true
	t.changeConsul(func(c *consul) { c.register(everyInstance) })
	t.ask(machine.Request{Kind: machine.AskRun, Override: true})
	t.later(10*time.Second, func() {
		t.undo(time.Second, func() { t.changeConsul(func(c *consul) { c.register(t.mostInstances() | comes) }) })
	})
}
