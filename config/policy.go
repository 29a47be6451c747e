package config

import "time"

// Policy holds the settings that may be set at the top level, as the default,
// and in a task.
type Policy struct {
	BufferPeriod BufferPeriod
	Lock         Lock
	Retry        Retry
	Checkpoint   string        // auto, resource or interval
	OnTainted    string        // auto, replace or hold
	Timeout      time.Duration // limit on one Terraform process; 0 is none
	Refresh      string        // after, always or drift
	Guard        Guard
	Drift        Drift
	ProviderHost *bool // nil if it is not set; see HostsProviders
	Parallelism  int   // the most operations at once; 0 leaves it to Terraform
	Instances    Instances
	// These two are set in the guard block.
	OnTrip       string   // apply_additions, or empty to hold the whole plan
	GuardCommand []string // a program that judges the plan, and its arguments
}

// AppliesAdditions reports whether a guard that trips holds only the removals.
func (p Policy) AppliesAdditions() bool { return p.OnTrip == "apply_additions" }

// HostsProviders reports whether Lockstep starts the providers itself.
func (p Policy) HostsProviders() bool { return p.ProviderHost == nil || *p.ProviderHost }

// Instances says how single instances join and leave. The zero value applies Consul's answer as it is.
type Instances struct {
	StableFor  time.Duration // a new or returning instance waits this long
	Drain      time.Duration // one that has gone stays this long
	Quarantine bool          // one that makes the run fail is set aside
}

// BufferPeriod delays a run until Min of quiet, and at most Max after the first change.
type BufferPeriod struct {
	Enabled bool
	Min     time.Duration
	Max     time.Duration
	// Eager skips the wait for new instances after a quiet time, and for a change that a deploy waits for.
	Eager bool
}

// Lock tunes the state lock.
type Lock struct {
	Timeout    time.Duration
	SessionTTL time.Duration
}

// Retry tunes what happens after a failure.
type Retry struct {
	Timeout time.Duration
	Min     time.Duration
	Max     time.Duration
	On      []string // regexps for errors to treat as transient
	Never   []string // regexps for errors to treat as permanent
}

// Guard holds back a run that would do too much. Zero is a real limit, so an
// unset one is nil.
type Guard struct {
	MinInstances      int  `json:"min_instances"`
	MaxDestroy        *int `json:"max_destroy,omitempty"`
	MaxDestroyPercent *int `json:"max_destroy_percent,omitempty"`
	RequireApproval   bool `json:"require_approval"`
}

// Drift looks for changes made behind Terraform's back. A zero Interval is off.
type Drift struct {
	Interval time.Duration
	Action   string // repair or report
}
