package machine

import (
	"cmp"
	"time"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// sight is what a task sees of Consul.
type sight struct {
	watching bool
	answered bool             // digests and summary are up to date
	digests  Digests          // of the latest complete answer
	summary  snapshot.Summary // of the same
	outage   *outage          // lasts until the next complete answer
}

// outage is a time in which Consul fails, or refuses the task's queries.
type outage struct {
	cause    *failure.Error
	since    time.Time
	reported bool // with the code that it has now
}

func (o *outage) isRefusal() bool { return o.cause.Code.Class() == failure.Permanent }

func (s *sight) note(now time.Time, seen Observed) {
	s.answered = seen.Digests != Digests{}
	switch {
	case s.answered:
		s.digests, s.summary, s.outage = seen.Digests, seen.Summary, nil
	case seen.Err == nil:
	case s.outage == nil:
		s.outage = &outage{cause: seen.Err, since: now}
	default:
		s.outage.reported = s.outage.reported && s.outage.cause.Code == seen.Err.Code
		s.outage.cause = seen.Err
	}
}

func (t *Task) watch() {
	t.consul = sight{watching: true}
	t.emit(Watch{t.current.Task})
}

func (t *Task) unwatch() {
	t.consul = sight{}
	t.emit(Unwatch{})
}

func (t *Task) reportOutage(o *outage) {
	o.reported = true
	t.emit(Log{Level: Warn, Message: "waiting for Consul", Err: o.cause})
	if !o.isRefusal() {
		return
	}
	due := &t.backlog.due
	record := t.newRecord(state.Trigger{Kind: cmp.Or(due.kind, state.TriggerChange)})
	record.Attempts = []state.Attempt{{Start: t.now, End: t.now, Error: o.cause}}
	t.conclude(&run{record: record, state: Running})
	due.kind = cmp.Or(due.kind, state.TriggerRetry) // so that a run shows when it is well again
}

// followIndexes keeps the memory of what was applied in step with a Consul that
// was rebuilt with the same data. Its lower indexes would otherwise cast doubt
// on the next instance that leaves.
func (t *Task) followIndexes() {
	seen, applied := t.consul.summary, t.memory.Applied
	if t.consul.digests.All != applied.Digest {
		return
	}
	t.emit(Trust{})
	behind := seen.Indexes.Behind(applied.Indexes) || applied.Rewind != nil || !applied.Marked.IsZero()
	for key, source := range seen.Sources {
		behind = behind || source.Index < applied.Sources[key].Index
	}
	if behind {
		t.memory.Applied = seen.WithData(applied.Data())
		t.saveMemory()
	}
}
