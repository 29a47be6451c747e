package controller

import (
	"fmt"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/controller/internal/taskset"
	"github.com/lockstep-sync/lockstep/controller/placement"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// Status is a task's status. It is a copy, and shares nothing that changes.
type Status struct {
	Task   config.Task
	Origin Origin
	Phase  Phase
	Detail string // what a waiting or buffering task waits for
	// Remote is set in a cluster where this member does not run the task. Only
	// Task and Origin are then filled in.
	Remote bool

	Current     *state.Run     // the run in progress
	Recent      []state.Run    // finished runs, newest first; past JudgedRuns, only their IDs and results
	Error       *failure.Error // why the task is failing or held
	Hold        *state.Hold
	Approvals   []state.Approval // given and not used yet, the latest last
	Removal     *state.Removal   // what is left of an approved removal
	Drift       *state.Plan      // found and not repaired
	NextRetry   time.Time
	LastSuccess time.Time
	OutOfStep   time.Time // since when the infrastructure may differ from Consul; zero if it does not
	Queued      bool      // waiting for one of max_parallel_tasks
	Pending     bool      // Consul has news for the module which causes no run, as with a schedule
	Gate        *Gate
	Versions    *state.Versions // that it has last applied with
	Placements  placement.Table
}

// Gate is what keeps a task from running: all the freezes and pauses that are on, or else a dependency.
type Gate struct {
	Code   failure.Code       `json:"code"`
	Reason string             `json:"reason"`
	Until  time.Time          `json:"until,omitzero"`
	Allows []string           `json:"allows,omitempty"` // additions, removals
	Causes []roster.GateCause `json:"causes,omitempty"`
}

func gateOf(g *roster.Gate) *Gate {
	if g == nil {
		return nil
	}
	return &Gate{Code: g.Reason.Code, Reason: g.Reason.Message, Until: g.Until, Allows: roster.Allowed(g.Additions, g.Removals), Causes: g.Causes}
}

// Origin says where a task's definition comes from.
type Origin string

// The origins of a task.
const (
	FromFile   Origin = "file"
	FromAPI    Origin = "api"
	Overridden Origin = "file+api" // in a file, and changed through the API since
)

func originOf(d *taskset.Definition) Origin {
	switch {
	case !d.InFile:
		return FromAPI
	case d.Overridden:
		return Overridden
	}
	return FromFile
}

// Phase says what a task is doing now.
type Phase string

// The phases of a task.
const (
	Idle      Phase = "idle"
	Buffering Phase = "buffering"
	Waiting   Phase = "waiting" // for Consul, a lock, a provider's limit, a slot, a gate or another task
	Running   Phase = "running"
	Retrying  Phase = "retrying"
	Held      Phase = "held"
	Disabled  Phase = "disabled"
)

// statusOf puts a view into the API's terms. The definition may be newer than the view.
func statusOf(d *taskset.Definition, v machine.View) Status {
	s := Status{Task: d.Task, Origin: originOf(d), Current: v.Current, NextRetry: v.NextRetry, Gate: gateOf(v.Gate), Placements: v.Placements, Pending: v.Pending}
	s.showRecords(v)
	s.Phase, s.Detail = phaseOf(v)
	s.Queued = v.Waiting != nil && *v.Waiting == machine.Waiting{}
	if !d.Task.Enabled && s.Phase != Running {
		s.Phase, s.Detail, s.NextRetry = Disabled, "", time.Time{}
	}
	return s
}

func (s *Status) showRecords(v machine.View) {
	s.Recent, s.Error, s.Hold, s.Drift, s.LastSuccess, s.OutOfStep = v.Recent, v.Error, v.Hold, v.Drift, v.LastSuccess, v.OutOfStep
	s.Approvals, s.Removal, s.Versions = v.Approvals, v.Removal, v.Versions
}

func phaseOf(v machine.View) (phase Phase, detail string) {
	switch {
	case v.Waiting != nil && v.Waiting.Lock.Has(failure.StateConflict):
		return Waiting, "for a member to write back the state that Consul has lost"
	case v.Waiting != nil && v.Waiting.Lock != nil:
		return Waiting, "for the lock: " + v.Waiting.Lock.Message
	case v.Waiting != nil && v.Waiting.Limit != "":
		return Waiting, fmt.Sprintf("for provider_limit %q", v.Waiting.Limit)
	case v.Waiting != nil:
		return Waiting, "for one of max_parallel_tasks"
	case v.Stalled:
		return Running, "with no progress"
	case v.InHooks:
		return Running, "after apply"
	case v.State == machine.WaitingForConsul && v.InOutage():
		return Waiting, "for Consul"
	case v.State == machine.WaitingForConsul:
		return Waiting, "for Consul's first answer"
	case v.State == machine.Gated && v.Gate != nil:
		return Waiting, "because " + v.Gate.Reason.Message
	case v.State == machine.Gated:
		standings := v.Placements.Standings
		behind := standings[slices.IndexFunc(standings, func(s state.Standing) bool { return s.Kind == state.Ordered })]
		return Waiting, fmt.Sprintf("with the instance %q, because %s", behind.ID, behind.Reason)
	}
	switch v.State {
	case machine.Idle, machine.Checking:
		return Idle, ""
	case machine.Held, machine.Rechecking:
		return Held, ""
	case machine.Buffering:
		return Buffering, describeMissing(v.Placements.Standings)
	case machine.Running:
		return Running, ""
	case machine.Backoff:
		return Retrying, ""
	case machine.Disabled:
		return Disabled, ""
	}
	return Waiting, ""
}

// describeMissing says what a task waits for during a blip, or else nothing.
func describeMissing(standings []state.Standing) string {
	missing := 0
	for _, s := range standings {
		if s.Kind == state.Missing {
			missing++
		}
	}
	if missing == 0 {
		return ""
	}
	return fmt.Sprintf("in case the missing instances (%d) come back", missing)
}

// JudgedRuns is how many runs CTS's status is based on, and shows.
const JudgedRuns = machine.WholeRuns

// Health is CTS's verdict on a task's last five runs.
type Health string

// The verdicts.
const (
	Unknown    Health = "unknown"
	Successful Health = "successful"
	Errored    Health = "errored"
	Critical   Health = "critical"
)

// Health judges the last five runs.
func (s Status) Health() Health {
	if len(s.Recent) == 0 {
		return Unknown
	}
	if s.Recent[0].Result == state.Succeeded {
		return Successful
	}
	for _, run := range s.Recent[1:min(JudgedRuns, len(s.Recent))] {
		if run.Result != state.Succeeded {
			return Critical
		}
	}
	return Errored
}
