package api

import (
	"encoding/json"
	"time"

	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/controller/placement"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// Overall is the answer of /v1/status.
type Overall struct {
	TaskSummary struct {
		Status  map[controller.Health]int `json:"status"`
		Enabled map[string]int            `json:"enabled"`
		Phase   map[controller.Phase]int  `json:"phase"`
	} `json:"task_summary"`
	Version     string         `json:"version"`
	Engine      string         `json:"engine"`
	ConsulError *failure.Error `json:"consul_error,omitempty"`
	// ConsulFailures counts the enabled tasks whose error is Consul's, which shows sooner than ConsulError.
	ConsulFailures int                    `json:"consul_failures,omitempty"`
	Pauses         []state.Pause          `json:"pauses,omitempty"`
	Role           string                 `json:"role"`             // of the caller
	Labels         map[string]string      `json:"labels,omitempty"` // that confine its token
	Sets           []controller.SetStatus `json:"sets,omitempty"`
}

// TaskStatus is the status of one task. It never holds the task's variables.
type TaskStatus struct {
	TaskName  string            `json:"task_name"`
	Status    controller.Health `json:"status"`
	Enabled   bool              `json:"enabled"`
	Providers []string          `json:"providers"`
	Services  []string          `json:"services"`
	EventsURL string            `json:"events_url"`
	Events    []Event           `json:"events,omitempty"`

	Description    string            `json:"description,omitempty"`
	Phase          controller.Phase  `json:"phase"`
	Detail         string            `json:"detail,omitempty"`
	Origin         controller.Origin `json:"origin"`
	Owner          string            `json:"owner,omitempty"`
	Error          *failure.Error    `json:"error,omitempty"`
	Hold           *state.Hold       `json:"hold,omitempty"`
	Approval       *state.Approval   `json:"approval,omitempty"`  // the latest of the Approvals
	Approvals      []state.Approval  `json:"approvals,omitempty"` // given, and not used yet
	Removal        *state.Removal    `json:"approved_removal,omitempty"`
	Drift          *state.Plan       `json:"drift,omitempty"`
	CurrentRun     string            `json:"current_run,omitempty"`
	LastRun        time.Time         `json:"last_run,omitzero"`
	LastSuccess    time.Time         `json:"last_success,omitzero"`
	NextRetry      time.Time         `json:"next_retry,omitzero"`
	OutOfStepSince time.Time         `json:"out_of_step_since,omitzero"`
	// ChangeSeconds has how long the changes of the recent runs took from Consul to the device.
	ChangeSeconds []float64      `json:"change_seconds,omitempty"`
	RecentResults []state.Result `json:"recent_results"` // newest first

	Versions *state.Versions   `json:"versions,omitempty"` // that it has last applied with
	Labels   map[string]string `json:"labels,omitempty"`
	// Pending means that Consul has news for the module which causes no run, as with a schedule.
	Pending bool `json:"pending,omitempty"`
	// Unanswered means that no member has spoken for the task, so that this is only what was last stored.
	Unanswered bool             `json:"unanswered,omitempty"`
	Set        string           `json:"set,omitempty"` // that has made the task
	DependsOn  []string         `json:"depends_on,omitempty"`
	Gate       *controller.Gate `json:"gate,omitempty"`
	// Standings counts the instances that are not applied as Consul has them. Instances lists them, for a single task.
	Standings map[state.StandingKind]int `json:"standings,omitempty"`
	Instances []state.Standing           `json:"instances,omitempty"`
}

// HasLabels reports whether the task has each of some labels.
func (t TaskStatus) HasLabels(labels map[string]string) bool { return team(labels).has(t.Labels) }

// Event is a run, with the fields that CTS's clients read as well.
type Event struct {
	state.Run
	Success  bool           `json:"success"`
	TaskName string         `json:"task_name"`
	Error    *failure.Error `json:"error"` // null on success
	Config   struct {
		Providers []string `json:"providers"`
		Services  []string `json:"services"`
		Source    string   `json:"source"`
	} `json:"config"`
}

// eventOf leaves out the text of an approved plan, which may be long.
func eventOf(run state.Run) Event {
	run.Approved = planSummary(run.Approved)
	e := Event{Run: run, Success: run.Result == state.Succeeded, TaskName: run.Task, Error: run.Error}
	e.Config.Providers, e.Config.Services, e.Config.Source = run.Providers, run.Services, run.Module
	return e
}

// Cluster is the answer of /v1/status/cluster.
type Cluster struct {
	Name          string   `json:"cluster_name"`
	Members       []Member `json:"members"`
	ConfigsDiffer bool     `json:"configs_differ"`
	RequestID     string   `json:"request_id"`
}

// Member is one daemon of a cluster.
type Member struct {
	ID           string `json:"id"`
	ServiceName  string `json:"service_name"`
	Healthy      bool   `json:"healthy"`
	Leader       bool   `json:"leader"`
	Address      string `json:"address"`
	ConfigDigest string `json:"config_digest"`
	Tasks        int    `json:"tasks"` // that it owns
}

// Inspection is a plan that was made and not applied.
type Inspection struct {
	ChangesPresent bool             `json:"changes_present"`
	Plan           string           `json:"plan"`
	PlanID         string           `json:"plan_id,omitempty"`
	Counts         state.Counts     `json:"counts"`
	Changes        []state.Change   `json:"changes,omitempty"`
	WouldHold      *failure.Error   `json:"would_hold,omitempty"` // why a guard would hold the plan
	Versions       *state.Versions  `json:"versions,omitempty"`
	Instances      []state.Standing `json:"instances,omitempty"` // that it does not take as Consul has them
}

// Reply is the answer of the routes about tasks. Each fills in a few fields.
type Reply struct {
	Task       json.RawMessage              `json:"task,omitempty"`
	Tasks      []json.RawMessage            `json:"tasks,omitzero"`
	Origin     controller.Origin            `json:"origin,omitempty"`
	Inspection *Inspection                  `json:"run,omitempty"`     // for a task in the request
	Inspect    *Inspection                  `json:"inspect,omitempty"` // for a task that exists
	Event      *Event                       `json:"event,omitempty"`   // the run that was waited for
	Runs       []Event                      `json:"runs,omitzero"`
	Placements []placement.Placement        `json:"placements,omitzero"`
	Inputs     *snapshot.Snapshot           `json:"inputs,omitempty"`
	Outputs    map[string]state.OutputValue `json:"outputs,omitzero"`
	Acts       []state.Act                  `json:"acts,omitzero"`
	Next       string                       `json:"next,omitempty"` // the parameter before, for older Acts
	// Removed names the tasks that a reload has ended, whose resources stay.
	Removed []string `json:"removed,omitempty"`
	// Elsewhere names the tasks that a reload has changed and did not wait for, since another member runs them.
	Elsewhere []string `json:"elsewhere,omitempty"`
	// NeedRestart names the changed settings that a reload could not take up.
	NeedRestart []string `json:"need_restart,omitzero"`
	// EnabledAgain names the tasks whose disabling a reload has ended.
	EnabledAgain []string      `json:"enabled_again,omitempty"`
	Paused       []string      `json:"paused,omitempty"`    // the tasks that a new pause covers
	Finishing    []string      `json:"finishing,omitempty"` // those of them whose runs had begun
	Pause        *state.Pause  `json:"pause,omitempty"`
	Resumed      []state.Pause `json:"resumed,omitempty"`
	RequestID    string        `json:"request_id,omitempty"`
}

// Decision is the body of an approval or a rejection.
type Decision struct {
	Hold    string       `json:"hold,omitempty"`
	Plan    string       `json:"plan,omitempty"`
	State   state.Choice `json:"state,omitempty"`
	Comment string       `json:"comment,omitempty"` // for the audit
}

// PauseRequest is the body of POST /v1/pause.
type PauseRequest struct {
	Reason string            `json:"reason"`
	Labels map[string]string `json:"labels,omitempty"`
	For    string            `json:"for,omitempty"` // a duration
}

type errorReply struct {
	Error     errorBody `json:"error"`
	RequestID string    `json:"request_id"`
}

type errorBody struct {
	Message  string       `json:"message"`
	Code     failure.Code `json:"code,omitempty"`
	Evidence []string     `json:"evidence,omitempty"`
	Advice   string       `json:"advice,omitempty"`
}
