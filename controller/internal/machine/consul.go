package machine

import (
	"cmp"
	"time"

	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// outageLimit is how long a task's own queries may fail before that is put on record.
const outageLimit = 15 * time.Second

// consulStatus is what a task sees of Consul.
type consulStatus struct {
	watching bool
	answered bool             // digests and summary are up to date
	seen     roster.Seen      // the latest complete answer
	summary  snapshot.Summary // of the same
	digests  roster.Digests   // of what is to be applied of it
	outage   *outage          // lasts until the next complete answer
}

// outage is a time in which Consul fails, or refuses the task's queries.
type outage struct {
	cause    *failure.Error
	since    time.Time
	reported bool // with the code that it has now
	recorded bool // as a failed run
	alone    bool // Consul is well otherwise
}

func (o *outage) isRefusal() bool { return o.cause.Code.Class() == failure.Permanent }

func (s *consulStatus) note(now time.Time, seen Observed) {
	s.answered = seen.Digests != roster.Digests{}
	switch {
	case s.answered:
		s.seen, s.summary, s.outage = seen.Seen, seen.Summary, nil
	case seen.Err == nil:
	case s.outage == nil:
		s.outage = &outage{cause: seen.Err, since: now, alone: seen.Alone}
	default:
		s.outage.reported = s.outage.reported && s.outage.cause.Code == seen.Err.Code
		s.outage.cause, s.outage.alone = seen.Err, seen.Alone
	}
}

func (t *Task) watch() {
	t.consul = consulStatus{watching: true}
	t.emit(Watch{t.current.Task})
}

func (t *Task) unwatch() {
	t.consul = consulStatus{}
	t.emit(Unwatch{})
}

func (t *Task) reportOutage(o *outage) {
	o.reported = true
	t.emit(Log{Level: Warn, Message: "waiting for Consul", Err: o.cause})
	if o.isRefusal() {
		t.recordOutage(o)
	}
}

func (t *Task) recordOutage(o *outage) {
	o.recorded = true
	due := &t.backlog.due
	t.concludeWithoutAttempt(cmp.Or(due.kind, state.TriggerChange), o.cause)
	due.kind = cmp.Or(due.kind, state.TriggerRetry) // so that a run shows when it is well again
}

// noteOutOfStepWhileDisabled has a disabled task say since when Consul's data is not what it applied.
func (t *Task) noteOutOfStepWhileDisabled() {
	m := &t.memory
	wasWell := m.Hold == nil && m.Drift == nil && !m.Device.Untraced && len(t.recent) > 0 && t.recent[0].Result == state.Succeeded
	switch differs := !t.hasApplied(); {
	case !t.consul.answered:
	case differs && m.OutOfStep.IsZero():
		m.OutOfStep = t.now
		t.saveMemory()
	case !differs && wasWell && !m.OutOfStep.IsZero():
		m.OutOfStep = never
		t.saveMemory()
	}
}

// updateAppliedIndexes keeps the memory of what was applied in step with a Consul that
// was rebuilt with the same data. Its lower indexes would otherwise cast doubt
// on the next instance that leaves. Where the device has more than that data, because a run
// kept an instance or a later one added it and failed, the next run must see those indexes.
func (t *Task) updateAppliedIndexes() {
	seen, applied := t.consul.summary, t.memory.Applied
	if t.consul.digests.All != applied.Digest || t.consul.digests.KeepsMissing || applied.CountsMoreThan(seen) {
		return
	}
	t.emit(Trust{})
	behind := seen.Indexes.Behind(applied.Indexes) || applied.Rewind != nil || !applied.FilteredSince.IsZero()
	for key, source := range seen.Sources {
		behind = behind || source.Index < applied.Sources[key].Index
	}
	if behind {
		t.memory.Applied = seen.WithData(applied.Data())
		t.saveMemory()
	}
}
