package machine

import (
	"time"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// electionLimit is how long an attempt waits for Consul after one that met an outage.
const electionLimit = 20 * time.Second

// JobKind is the kind of work in a job.
type JobKind string

// The kinds of job.
const (
	noJob      JobKind = ""
	Apply      JobKind = "apply"       // read, verify, lock, read again, apply, unlock
	Destroy    JobKind = "destroy"     // the same, to destroy everything; with no sequel, it also does what Remove does
	Hooks      JobKind = "hooks"       // what follows an apply, outside the lock
	Remove     JobKind = "remove"      // the state, the folder and the task, after a destroy
	DriftCheck JobKind = "drift check" // plan Previous
)

// Job is a piece of work for another goroutine. It shares nothing that changes
// with the Task. Its methods are the rules that depend on what the job reads.
type Job struct {
	Kind       JobKind
	RunID      string
	Definition *Definition
	// HasSequel marks a job that another follows if it succeeds, in the same slot.
	HasSequel bool
	// AwaitConsul is how long to wait first for Consul to serve reads, so that an
	// election does not use up a run's attempts.
	AwaitConsul time.Duration

	Baseline snapshot.Summary   // what the data is verified against
	Previous *snapshot.Snapshot // what Terraform last applied or destroyed; nil if that is not known
	// Reread asks for every query to be made again: a mended ACL policy moves no index.
	Reread      bool
	Parallelism int       // lowered from the task's own, or else 0
	HooksFor    state.Run // what a Hooks job tells of
	Upgrade     *Upgrade  // nil keeps the versions that the task has

	// Persists marks an attempt after which a failure of no known kind counts as lasting.
	Persists bool
	// Progressed means that an earlier attempt of the run has changed something.
	Progressed bool
	Timers     state.Timers
	Basis      state.Basis // of Previous
	Guarded    bool        // as in Request

	memory         state.Memory
	passes         LookOptions
	heldAt         int // the number of resources that max_destroy_percent goes by; 0 for the plan's own
	grant          *state.Approval
	replaceTainted bool
	taints         string // the Subject of that approval
	shownPlan      string // of a destroy
	refresh        refreshRule
}

func (t *Task) newJob(r *run) Job {
	job := Job{
		Kind: r.job, RunID: r.record.ID, Definition: t.current,
		HasSequel:   len(r.jobsLeft) > 0,
		Baseline:    t.memory.Applied,
		Previous:    t.memory.Applied.Data(),
		Reread:      t.memory.Hold != nil && t.memory.Hold.Reason.Code == failure.InputsUntrusted,
		Parallelism: t.backlog.retries.parallelism(t.policy()),
		Upgrade:     r.upgrade,
		Persists:    t.backlog.retries.unknown >= maxAttempts-1,
		Progressed:  r.record.Counts.Any(),
		Timers:      t.memory.Timers,
		Basis:       t.memory.Basis,
		Guarded:     r.guarded,

		memory:         t.memory,
		passes:         LookOptions{Override: r.override, Unbuffered: t.options.Once},
		grant:          t.memory.Approval,
		replaceTainted: t.memory.MayReplaceTainted(),
		taints:         t.approvedTaints(),
		refresh:        t.refreshRule(r),
	}
	if hold := t.memory.Hold; hold != nil {
		job.heldAt = hold.Resources
	}
	if t.onConflict != nil {
		job.grant = t.onConflict
	}
	if !r.record.Counts.Any() { // a later attempt plans only what the first one left
		job.shownPlan = r.shownPlan
	}
	if err := r.lastError(); err != nil && err.Code.IsOutage() {
		job.AwaitConsul = min(electionLimit, t.policy().Retry.Timeout)
	}
	switch r.job {
	case Hooks:
		job.HooksFor = *t.memory.HooksDue
	case Remove:
		job.Previous = r.destroyed
	}
	return job
}

// Look returns the job's outlook, with its Timers as they are now.
func (j *Job) Look(now time.Time, seen Seen, around Circumstances) Outlook {
	memory := j.memory
	memory.Timers = j.Timers
	if j.Kind == Destroy { // to which the data and the order make no difference
		seen.Data, seen.Answer, around = nil, nil, Circumstances{Pauses: around.Pauses}
	}
	return Look(now, j.Definition, memory, seen, around, j.passes)
}

// Accepts returns who, if anybody, has approved this very data although it can't be trusted.
func (j *Job) Accepts(digest string) (by string, accepted bool) {
	if j.grant == nil || j.grant.Code != failure.InputsUntrusted || j.grant.Input != digest {
		return "", false
	}
	return j.grant.By, true
}

// Recovery is an operator's answer to a hold that the driver has raised.
type Recovery struct {
	By             string
	State          state.Choice
	ReplaceTainted bool
	// The Subjects of the holds that those two answer. Empty is for any.
	Conflict, Taints string
}

// Recovery returns what the driver may do about a state conflict or a taint.
func (j *Job) Recovery() Recovery {
	recovery := Recovery{ReplaceTainted: j.replaceTainted, Taints: j.taints}
	if j.grant != nil && j.grant.Plan == "" && j.grant.Code != failure.InputsUntrusted {
		recovery.By, recovery.State, recovery.Conflict = j.grant.By, j.grant.State, j.grant.Subject
	}
	return recovery
}

// Changes returns how an input differs from the last one applied, as far as
// that is known, and a guess at the number of resources that will change.
func (j *Job) Changes(input snapshot.Snapshot, digest string) (deltas []snapshot.Delta, expected int) {
	switch {
	case j.Previous != nil:
		return snapshot.Diff(*j.Previous, input)
	case j.Baseline.Digest == "": // the task's first run
		return snapshot.Diff(snapshot.Snapshot{}, input)
	case j.Baseline.Digest == digest: // only the digest is known
		return nil, 0
	}
	_, expected = snapshot.Diff(snapshot.Snapshot{}, input)
	return nil, expected
}
