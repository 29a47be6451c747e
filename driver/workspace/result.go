package workspace

import (
	"cmp"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// Result is what Terraform did, whether or not it succeeded.
type Result struct {
	Counts  state.Counts
	Changes []state.Change
	Adopted []string
	InDoubt []state.Doubt
	Settled []string      // addresses that an earlier run left in doubt, and that no longer are
	Engine  time.Duration // spent inside Terraform
	Timing  state.Timing

	Started         bool // it got as far as changing resources
	Upgraded        bool // the task keeps the upgrade's versions from now on
	ConflictSettled bool // by the choice in OpenOptions
	// Scoped means that it kept to Options.Scope, and Checked that it has then found the whole device in step.
	Scoped, Checked bool

	// In a sum, each of these is the latest that was known.
	Checkpoint   string
	Parallelism  int // that Terraform was given; 0 for its default
	ProviderUse  []state.ProviderUse
	Versions     *state.Versions
	StateVersion *state.StateVersion // of the state that it has left
	Outputs      string              // a digest of the module's, after an apply that succeeded

	// Withheld are the addresses whose changes the last step has left out, for the sake of the creates in doubt.
	Withheld []string
	Failure  Failure // of the last step in a sum
}

// Failure is what a failed step shows besides its error.
type Failure struct {
	Addresses  []string // the resource of each error, or "" if it concerns none
	Unfinished []string // the resources whose planned changes did not end well
	FlakyReads bool     // nothing was changed, because some reads failed while others worked
	// Unaccounted means that an unfinished change may have been made all the same: its answer is lost, or its object is tainted.
	Unaccounted bool
	Accepted    bool // a provider that failed has carried out other calls
}

// Add returns the sum of a result and a later one.
func (r Result) Add(later Result) Result {
	sum := Result{
		Counts:  r.Counts.Plus(later.Counts),
		Changes: slices.Concat(r.Changes, later.Changes),
		Adopted: slices.Concat(r.Adopted, later.Adopted),
		InDoubt: slices.Clone(r.InDoubt),
		Settled: slices.Clone(r.Settled),
		Engine:  r.Engine + later.Engine,
		Timing:  r.Timing.Plus(later.Timing),

		Started:         r.Started || later.Started,
		Upgraded:        r.Upgraded || later.Upgraded,
		ConflictSettled: r.ConflictSettled || later.ConflictSettled,
		Scoped:          r.Scoped || later.Scoped,
		Checked:         r.Checked || later.Checked,

		Checkpoint:   cmp.Or(later.Checkpoint, r.Checkpoint),
		Parallelism:  cmp.Or(later.Parallelism, r.Parallelism),
		ProviderUse:  r.ProviderUse,
		Versions:     cmp.Or(later.Versions, r.Versions),
		StateVersion: cmp.Or(later.StateVersion, r.StateVersion),
		Outputs:      cmp.Or(later.Outputs, r.Outputs),
		Withheld:     later.Withheld,
		Failure:      later.Failure,
	}
	if len(later.ProviderUse) > 0 {
		sum.ProviderUse = later.ProviderUse
	}
	for _, address := range later.Settled {
		own := len(sum.InDoubt)
		sum.InDoubt = slices.DeleteFunc(sum.InDoubt, func(doubt state.Doubt) bool { return doubt.Address == address })
		if len(sum.InDoubt) == own && !slices.Contains(sum.Settled, address) {
			sum.Settled = append(sum.Settled, address)
		}
	}
	for _, doubt := range later.InDoubt {
		if !slices.Contains(sum.InDoubt, doubt) {
			sum.InDoubt = append(sum.InDoubt, doubt)
		}
	}
	return sum
}

// StateNews says, between runs, that a task's state is lost, or has been written back or by a job. Nothing
// is then known of the device until a run has read it.
type StateNews struct {
	ID string // changes with the news
	// Conflict is set if only an operator can mend the loss.
	Conflict *failure.Error
	// ByOthers means that another configuration has had the device, and may have given it any service's instances.
	ByOthers bool
	// Job is the Acted of the job's stamp, if that is the news. Another daemon's run is none, or each would answer the other's for ever.
	Job time.Time
}
