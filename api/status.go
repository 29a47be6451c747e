package api

import (
	"context"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/internal/cluster"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/redact"
	"github.com/lockstep-sync/lockstep/state"
)

func (s *Server) health(c *call) error {
	err := s.Redactor.Error(s.Health())
	if err == nil {
		return c.send(http.StatusOK, struct{}{})
	}
	return c.send(http.StatusServiceUnavailable, errorReply{Error: errorBody{Message: err.Message, Code: err.Code, Advice: err.Advice}, RequestID: c.id})
}

func (s *Server) overall(c *call) error {
	o := Overall{Version: s.Version, Engine: s.Engine, ConsulError: s.Redactor.Error(s.Health()), Pauses: s.pausesOf(c), Role: c.role.String(), Labels: c.team}
	o.Sets = slices.DeleteFunc(slices.Clone(s.Controller.Sets()), func(set controller.SetStatus) bool { return !s.sees(c, set.Name) })
	summary := &o.TaskSummary
	summary.Status = map[controller.Health]int{controller.Successful: 0, controller.Errored: 0, controller.Critical: 0, controller.Unknown: 0}
	summary.Enabled, summary.Phase = map[string]int{"true": 0, "false": 0}, map[controller.Phase]int{}
	for _, task := range s.gather(c, false) {
		summary.Status[task.Status]++
		summary.Enabled[strconv.FormatBool(task.Enabled)]++
		summary.Phase[task.Phase]++
		if e := task.Error; task.Enabled && e != nil && (e.Code.IsOutage() || e.Code == failure.ACLDenied) {
			o.ConsulFailures++
		}
	}
	return c.send(http.StatusOK, o)
}

func statusOptions(c *call) (withEvents bool, only controller.Health, err error) {
	include, err := c.option("include", "events")
	if err != nil {
		return false, "", err
	}
	filter, err := c.option("status", "successful", "errored", "critical", "unknown")
	return include != "", controller.Health(filter), err
}

func (s *Server) taskStatuses(c *call) error {
	withEvents, only, err := statusOptions(c)
	if err != nil {
		return err
	}
	labels, err := c.labels()
	if err != nil {
		return err
	}
	statuses := s.gather(c, withEvents)
	maps.DeleteFunc(statuses, func(_ string, task TaskStatus) bool {
		return only != "" && task.Status != only || !(config.Task{Labels: task.Labels}).HasLabels(labels)
	})
	return c.send(http.StatusOK, statuses)
}

func (s *Server) taskStatus(c *call) error {
	withEvents, only, err := statusOptions(c)
	if err != nil {
		return err
	}
	task, err := s.Controller.Task(c.PathValue("name"))
	if err != nil {
		return err
	}
	task = s.orStored(c.Context(), task)
	statuses := map[string]TaskStatus{}
	if only == "" || task.Health() == only {
		statuses[task.Task.Name] = s.describe(c, task, withEvents, true)
	}
	return c.send(http.StatusOK, statuses)
}

// orStored falls back on the store for a task whose owner has not answered.
func (s *Server) orStored(ctx context.Context, task controller.Status) controller.Status {
	if !task.Remote {
		return task
	}
	ctx, cancel := context.WithTimeout(ctx, peerLimit)
	defer cancel()
	task, _ = s.Controller.Stored(ctx, task) // what it has is better than nothing
	if task.Task.Enabled {
		task.Phase, task.Detail = controller.Waiting, "for a member to take it, or for its owner to answer"
	}
	return task
}

func (s *Server) describe(c *call, task controller.Status, withEvents, withPlans bool) TaskStatus {
	if c.statusOnly != "" {
		task, withPlans = withoutVariables(task), false
	}
	t := TaskStatus{
		TaskName: task.Task.Name, Status: task.Health(), Enabled: task.Task.Enabled,
		Providers: append([]string{}, task.Task.Providers...), Services: task.Task.ServiceNames(),
		Description: task.Task.Description, Phase: task.Phase, Detail: task.Detail, Origin: task.Origin,
		Error: task.Error, Hold: task.Hold, Approval: latest(task.Approvals), Approvals: task.Approvals, Removal: task.Removal, Drift: task.Drift,
		LastSuccess: task.LastSuccess, NextRetry: task.NextRetry, OutOfStepSince: task.OutOfStep,
		RecentResults: make([]state.Result, len(task.Recent)), Labels: task.Task.Labels, Gate: task.Gate,
		Set: task.Task.Set, DependsOn: s.seenOf(c, task.Task.DependsOn), Pending: task.Pending, Unanswered: task.Remote, Versions: withoutMove(task.Versions),
	}
	standings := task.Placements.Unsettled()
	if len(standings) > 0 {
		t.Standings = map[state.StandingKind]int{}
	}
	for _, standing := range standings {
		t.Standings[standing.Kind]++
	}
	if withPlans {
		t.Instances = standings
	}
	if task.Current != nil {
		t.CurrentRun = task.Current.ID
	}
	for i, run := range task.Recent {
		if latency, known := run.Latency(); known {
			t.ChangeSeconds = append(t.ChangeSeconds, latency.Round(time.Millisecond).Seconds())
		}
		if t.RecentResults[i] = run.Result; withEvents && i < controller.JudgedRuns {
			t.Events = append(t.Events, eventOf(run))
		}
	}
	if len(task.Recent) > 0 {
		t.EventsURL, t.LastRun = "/v1/status/tasks/"+t.TaskName+"?include=events", task.Recent[0].End
	}
	if !withPlans {
		if t.Drift = outline(t.Drift); t.Hold != nil {
			t.Hold = new(*t.Hold)
			t.Hold.Plan = outline(t.Hold.Plan)
		}
	}
	if s.Cluster != nil && !task.Remote {
		t.Owner = s.ID
	} else if s.Cluster != nil {
		owner, _ := s.Cluster.Owner(t.TaskName)
		t.Owner = owner.ID
	}
	return t
}

// variablesOf returns what masks a task's variables, which is made only if it is needed.
func variablesOf(task config.Task) func() *redact.Redactor {
	return sync.OnceValue(func() *redact.Redactor {
		r := redact.New()
		r.Add(task.VariableStrings()...)
		return r
	})
}

// withoutVariables is for callers who may not write: Terraform quotes values in
// its errors and addresses.
func withoutVariables(task controller.Status) controller.Status {
	variables := variablesOf(task.Task)
	brief := func(e *failure.Error) *failure.Error {
		if e == nil {
			return nil
		}
		return variables().Error(&failure.Error{Code: e.Code, Message: e.Message, Advice: e.Advice})
	}
	if task.Error = brief(task.Error); task.Hold != nil {
		task.Hold = new(*task.Hold)
		task.Hold.Reason = brief(task.Hold.Reason)
		task.Hold.Next = nil
	}
	task.Recent = slices.Clone(task.Recent)
	for i := range task.Recent {
		run := &task.Recent[i]
		run.Error, run.Attempts, run.Changes, run.Adopted, run.InDoubt = brief(run.Error), slices.Clone(run.Attempts), nil, nil, nil
		for j := range run.Attempts {
			run.Attempts[j].Error = brief(run.Attempts[j].Error)
		}
	}
	return task
}

func outline(plan *state.Plan) *state.Plan {
	if plan == nil {
		return nil
	}
	return &state.Plan{ID: plan.ID, Counts: plan.Counts, Resources: plan.Resources}
}

func (s *Server) clusterStatus(c *call) error {
	cfg, tasks := s.Controller.Config(), s.tasksOf(c)
	if s.Cluster == nil {
		return c.send(http.StatusOK, Cluster{RequestID: c.id, Members: []Member{{
			ID: s.ID, ServiceName: cfg.Consul.Registration.ServiceName, Healthy: s.Health() == nil, Leader: true,
			Address: net.JoinHostPort(cfg.BindAddress, strconv.Itoa(s.Port())), ConfigDigest: cfg.Digest(), Tasks: len(tasks),
		}}})
	}

	peers := s.Cluster.Peers()
	answer := Cluster{Name: s.Cluster.Name(), Members: make([]Member, len(peers)), RequestID: c.id}
	healthy := s.peersHealth(c, peers)
	for i, peer := range peers {
		answer.Members[i] = Member{
			ID: peer.ID, ServiceName: peer.ServiceName, Healthy: healthy[i] && !peer.Draining, Leader: i == 0,
			Address: peer.Address, ConfigDigest: peer.ConfigDigest, Tasks: s.Cluster.Owned(peer),
		}
		if c.team.isConfined() {
			answer.Members[i].Tasks = s.countOwned(peer, tasks)
		}
		answer.ConfigsDiffer = answer.ConfigsDiffer || peer.ConfigDigest != peers[0].ConfigDigest
	}
	return c.send(http.StatusOK, answer)
}

func (s *Server) countOwned(peer cluster.Peer, tasks []controller.Status) (count int) {
	for _, task := range tasks {
		if owner, owned := s.Cluster.Owner(task.Task.Name); owned && owner.Is(peer) {
			count++
		}
	}
	return count
}

func latest(approvals []state.Approval) *state.Approval {
	if len(approvals) == 0 {
		return nil
	}
	return &approvals[len(approvals)-1]
}
