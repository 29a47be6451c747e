package simulation

import (
	"slices"
	"strconv"
	"time"

	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// This file has the loss of a state, and of all Consul's data: what happens, and what must hold.

var errRewound = failure.New(failure.InputsUntrusted, "Consul may have lost data")

func (t *task) loseState() {
	t.infra.conflict = "loss " + strconv.Itoa(t.nextID())
	t.wake()
}

// loseConsul has most states written back, and most instances come back, one by one.
// An older snapshot may leave no sign but the ledgers: the next write hides it from the indexes, and it wakes no watch.
func (t *task) loseConsul() {
	before, shown := t.consul.registered, map[*task]*reading{}
	for _, each := range t.tasks {
		shown[each] = each.read()
	}
	isQuiet := t.oneIn(2) && !t.once && !slices.ContainsFunc(t.owners, func(o *owner) bool { return o.job != nil })
	t.changeConsul(func(c *consul) {
		c.register(before.ids() & pick(t.world, 0, t.someInstances()))
		c.lostAt, c.unreturned = t.now, before.ids()
		if !isQuiet {
			c.losses, c.index = c.losses+1, 0
		}
	})
	for _, each := range t.tasks {
		switch {
		case isQuiet:
			each.infra.restored, each.outdated = true, shown[each]
			t.later(25*time.Second, each.catchUpWithConsul)
		case t.oneIn(8):
			each.loseState()
		case t.oneIn(2): // or else its backend is elsewhere
			each.infra.restored = true
		}
	}
	for id := range t.consul.unreturned.each {
		if t.oneIn(12) {
			continue
		}
		t.later(t.upTo(pick(t.world, 5*time.Second, 90*time.Second)), func() {
			if c := &t.consul; c.unreturned.has(id) && c.registered.at(before[id].host) == 0 {
				t.changeConsul(func(c *consul) { c.registered[id] = before[id] })
			}
		})
	}
}

func (t *task) catchUpWithConsul() {
	if t.outdated != nil {
		t.outdated = nil
		t.wake()
	}
}

// checkForLoss does as the watches do with a reading that is shorter since Consul has gone back.
func (r *reading) checkForLoss(now time.Time, baseline snapshot.Summary) (snapshot.Summary, *failure.Error) {
	was, _ := baseline.Entries(query)
	is, _ := r.summary.Entries(query)
	lacksKept := poolOf(baseline.Data()).live()&^r.visible.ids() != 0
	if len(snapshot.Missing(was, is)) == 0 && !lacksKept || baseline.Rewind == nil && !r.summary.Indexes.Behind(baseline.Indexes) {
		return baseline, nil
	}
	if baseline.Rewind == nil || baseline.Rewind.Digest != r.digests.All {
		baseline.Rewind = &snapshot.Rewind{Digest: r.digests.All, Since: now}
	}
	if baseline.Data() == nil && now.Sub(baseline.Rewind.Since) < time.Minute { // and not for as long, which only takes time
		return baseline, errRewound
	}
	return baseline, nil
}

// hearOfState tells the machine what the driver's follower would, which looks only between runs.
func (o *owner) hearOfState() {
	if o.job != nil && o.job.folder != nil || o.options.Once {
		return
	}
	news, event := o.infra.conflict, machine.StateDoubted{}
	if news != "" {
		event.Conflict = &failure.Error{Code: failure.StateConflict, Message: "the state is gone", Subject: news}
	} else if o.infra.restored {
		news = "restored " + o.consul.lostAt.String()
	}
	isNew := news != o.heardOfState
	o.heardOfState = news
	if isNew && news != "" {
		o.step(event)
	}
}

// A task that has heard that its state is lost or written back is not green, and is sure of no instance.

func (j *judge) checkLostState(o *owner) {
	isDoubted := o.heardOfState != "" && (o.heardOfState == o.infra.conflict || o.infra.restored)
	if view := &o.view; isDoubted && o.job == nil && !o.leaving && o.heard != nil && (view.OutOfStep.IsZero() || view.Placements.IsKnown()) {
		j.complain("the state is lost or unread, and the task is in step or sure of its device")
	}
}

// An instance that Consul has lost stays for ten minutes, unless its removal had begun, another takes its place or an operator says otherwise.

func (j *judge) checkUnreturned(job *job, p *plan) {
	input, applied := job.input, poolOf(job.params.Memory.Applied.Data())
	isApproved := slices.ContainsFunc(job.params.Approvals, func(a state.Approval) bool { return a.Code == failure.InputsUntrusted })
	if isApproved {
		j.vouchedGone = everyInstance &^ input.visible.ids()
	}
	if isApproved || job.now.Sub(input.lostAt) >= 10*time.Minute || job.params.Memory.Applied.Rewind != nil && job.now.Sub(input.lostAt) >= time.Minute && len(job.params.Memory.Device.Touched) > 0 {
		return
	}
	for id := range (input.unreturned & applied.live() & p.takes() &^ job.replaced() &^ j.vouchedGone &^ j.leaving &^ j.takenOff.ids()).each {
		since, isAwaited := job.params.Memory.Timers.Unreturned[keyOf(id)]
		cameBackUnseen := isAwaited && since.Before(input.lostAt) && job.params.Memory.Applied.Rewind != nil // between two losses
		if input.visible.at(applied[id].host) == 0 && !cameBackUnseen {
			j.complain("%s is taken away %s after Consul lost it", idOf(id), job.now.Sub(input.lostAt))
		}
	}
}
