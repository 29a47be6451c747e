package attempt

import (
	"time"

	"github.com/lockstep-sync/lockstep/controller/internal/guard"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// Kind is what an attempt is for.
type Kind string

// The kinds of attempt.
const (
	Run         Kind = "run"          // apply or destroy, and then the hooks
	AfterChange Kind = "after change" // only what follows a Run that has applied or destroyed
	DriftCheck  Kind = "drift check"  // plan what was last applied
	Preview     Kind = "preview"      // a Run, up to its apply
)

// Params is all that an attempt knows as it begins. It shares nothing that changes.
type Params struct {
	Kind       Kind
	RunID      string
	Definition *roster.Definition
	Memory     state.Memory
	Approvals  guard.Approvals
	Roster     roster.Options
	Destroy    *guard.Destroy     // nil for an apply
	Destroyed  *snapshot.Snapshot // for AfterChange after a destroy, the data that it was rendered from
	Upgrade    *workspace.Upgrade
	// Unshown means that the status shows no run until it changes something, so until then it can be called off.
	Unshown bool

	// These come from the run's earlier attempts, and from the failures before it.

	// AwaitConsul is how long to wait first for Consul, so that an election does not use up the attempts.
	AwaitConsul      time.Duration
	Parallelism      int // lowered from the task's own, or else 0
	Refresh          Refresh
	UnknownIsLasting bool     // a failure of no known kind now counts as lasting
	LagIsLasting     bool     // likewise a failure that sounds like an API's lag
	Progressed       bool     // something has been changed
	SingledOut       []string // the addresses that have failed while others were changed
}

// Refresh says when Terraform is to plan from the state alone.
type Refresh struct {
	Skip          bool
	SkipIfChanged bool      // if the data is not what was last applied
	SkipUntil     time.Time // while a new object may not be readable yet
	Due           time.Time // from when it is never skipped; zero if there is no such time

	After   bool     // it may read only what it changes, since a check reads the rest
	Drifted []string // the addresses that such a check has just found wrong
	IsSlow  bool     // to read the device takes long, however few its objects are
	Overdue bool     // this check has been put off for too long, so it waits for its turn as a run does
}

func (r Refresh) isDue(now time.Time) bool { return !r.Due.IsZero() && !now.Before(r.Due) }

func (r Refresh) skips(now time.Time, changed bool) bool {
	return !r.isDue(now) && (r.Skip || r.SkipIfChanged && changed || now.Before(r.SkipUntil))
}

// Outcome is what an attempt has found and done.
type Outcome struct {
	Err    *failure.Error
	Result workspace.Result
	Gated  bool // a gate blocked it, so it did nothing
	// HooksRan is set only in Done.
	HooksRan bool
	// NeedsRun means that a drift check has met what only a run can settle.
	NeedsRun bool
	// OutputsMayDiffer means that a drift check may have planned with other outputs of its dependencies than were applied.
	OutputsMayDiffer bool

	Tried    roster.Digests   // of the data that it read last; zero if it read none
	Baseline snapshot.Summary // what was last applied, with what was learnt in checking that data

	Device *state.Device // as it is now; nil but for a Run and an AfterChange

	// Plan is the one that was held, or that a drift check or a preview has made.
	Plan *state.Plan
	// Questions are those about the Plan that follow the one in Err or Omission.
	Questions  []guard.Question
	Resources  int      // before any additions went in past the Plan
	Swapped    []string // the instances that the Plan takes off, so that they can come back with each other's addresses
	ApprovedBy string
	Removal    *state.Removal // what is left of an approved removal

	// Snapshot, Summary and Basis describe what Terraform was given, if it was started.
	Snapshot *snapshot.Snapshot
	Summary  snapshot.Summary
	Basis    state.Basis
	// Omission says what the Snapshot lacks. It fails the attempt once the hooks have run.
	Omission *failure.Error
	Timers   state.Timers // of the roster, with all that the attempt has quarantined or evicted
	// HooksDueDespiteErr means that Err is only about what was withheld, and that the hooks are due for the rest.
	HooksDueDespiteErr bool
	// Reached is the instances that a failed apply has left on the device; nil if that is not known.
	Reached roster.Instances
	// RemovedBlindly means that objects went with no drain or order, since it is not known what was applied.
	RemovedBlindly bool
}
