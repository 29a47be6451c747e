package state

import (
	"time"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

// Run is one event in a task's history: a trigger and up to three attempts.
type Run struct {
	ID      string    `json:"id"` // a version 7 UUID, so IDs sort by time
	Task    string    `json:"task"`
	Trigger Trigger   `json:"trigger"`
	Start   time.Time `json:"start_time"`
	End     time.Time `json:"end_time,omitzero"`
	Result  Result    `json:"result"`

	Error    *failure.Error `json:"error,omitempty"`
	Attempts []Attempt      `json:"attempts"`
	Counts   Counts         `json:"counts"`
	Changes  []Change       `json:"changes,omitempty"` // the first few hundred; Counts covers all
	Adopted  []string       `json:"adopted,omitempty"` // tainted objects that were kept, and existing ones that were imported
	InDoubt  []Doubt        `json:"in_doubt,omitempty"`
	Drifted  bool           `json:"drifted,omitempty"`

	Settled       []string `json:"settled,omitempty"`          // addresses that an earlier run left in doubt, and no longer are
	DoubtsOmitted int      `json:"in_doubt_omitted,omitempty"` // for lack of room; the log has them all

	Checkpoint string `json:"checkpoint,omitempty"` // resource, interval or end: the mode in force
	ApprovedBy string `json:"approved_by,omitempty"`
	// Approved is the plan that ApprovedBy was shown, if the approval was of a plan.
	Approved *Plan  `json:"approved_plan,omitempty"`
	Member   string `json:"member,omitempty"` // who ran it, in a cluster

	ProviderUse []ProviderUse `json:"provider_use,omitempty"` // by the last attempt that got so far
	Versions    *Versions     `json:"versions,omitempty"`     // likewise
	// Untried means that the Versions were an upgrade's, which the task has not adopted.
	Untried bool `json:"versions_untried,omitempty"`

	Module    string   `json:"module"`
	Providers []string `json:"providers"`
	Services  []string `json:"services"`
}

// Latency returns how long a change in Consul took to reach the device, if the run has brought one there.
func (r Run) Latency() (_ time.Duration, known bool) {
	return r.End.Sub(r.Trigger.At), r.Result == Succeeded && !r.Trigger.At.IsZero() && len(r.Trigger.Deltas) > 0 && r.Trigger.Kind != TriggerStart
}

// Result is how a run ended.
type Result string

// The results of a run.
const (
	Running     Result = "running"
	Succeeded   Result = "succeeded"
	Failed      Result = "failed"
	Held        Result = "held"
	Interrupted Result = "interrupted"
)

// Trigger says why a run started.
type Trigger struct {
	Kind   TriggerKind      `json:"kind"`
	At     time.Time        `json:"at,omitzero"`  // when the oldest change that the run covers was seen
	By     string           `json:"by,omitempty"` // who asked for it, through the API
	Deltas []snapshot.Delta `json:"deltas,omitempty"`
	// Overrides tells of the freezes and pauses that were on, and that it was asked to pass.
	Overrides string `json:"overrides,omitempty"`
}

// TriggerKind is the kind of thing that starts a run.
type TriggerKind string

// The kinds of trigger.
const (
	TriggerStart    TriggerKind = "start"
	TriggerChange   TriggerKind = "change"
	TriggerSchedule TriggerKind = "schedule"
	TriggerConfig   TriggerKind = "config"
	TriggerManual   TriggerKind = "manual"
	TriggerApproval TriggerKind = "approval"
	TriggerUpgrade  TriggerKind = "upgrade"
	TriggerRollback TriggerKind = "rollback"
	TriggerRetry    TriggerKind = "retry"
	TriggerDrift    TriggerKind = "drift"
	TriggerDestroy  TriggerKind = "destroy"
	// TriggerRecovered marks a run that is known only from its journal.
	TriggerRecovered TriggerKind = "recovered"
)

// Attempt is one try within a run.
type Attempt struct {
	Start       time.Time      `json:"start_time"`
	End         time.Time      `json:"end_time,omitzero"`
	LockWait    float64        `json:"lock_wait_seconds,omitempty"`
	Engine      float64        `json:"engine_seconds,omitempty"` // spent inside Terraform
	Parallelism int            `json:"parallelism,omitempty"`    // set where it was lowered
	NoRefresh   bool           `json:"no_refresh,omitempty"`
	Error       *failure.Error `json:"error,omitempty"`
	Timing
}

// Doubt is an object that an interrupted run may have made or changed, and
// that the state does not show.
type Doubt struct {
	Address string `json:"address"`
	Action  Action `json:"action"`
	ID      string `json:"id,omitempty"`
	Reason  string `json:"reason"`
	Command string `json:"command,omitempty"` // would import it
}
