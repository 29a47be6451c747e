package api

import (
	"context"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/internal/cluster"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/wait"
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
	o := Overall{Version: s.Version, Engine: s.Engine, ConsulError: s.Redactor.Error(s.Health()), Pauses: s.visiblePauses(c), Role: c.role.String(), Labels: c.team}
	o.Sets = slices.DeleteFunc(slices.Clone(s.Controller.Sets()), func(set controller.SetStatus) bool { return !s.sees(c, set.Name) })
	summary := &o.TaskSummary
	summary.Status = map[controller.Health]int{controller.Successful: 0, controller.Errored: 0, controller.Critical: 0, controller.Unknown: 0}
	summary.Enabled, summary.Phase = map[string]int{"true": 0, "false": 0}, map[controller.Phase]int{}
	for _, task := range s.gatherStatuses(c, false) {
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
	statuses := s.gatherStatuses(c, withEvents)
	maps.DeleteFunc(statuses, func(_ string, task TaskStatus) bool {
		return only != "" && task.Status != only || !task.HasLabels(labels)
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

// gatherStatuses returns the status of every task, each from its owner. For another
// member that asks, it returns only this one's.
func (s *Server) gatherStatuses(c *call, withEvents bool) map[string]TaskStatus {
	tasks := s.visibleTasks(c)
	statuses := make(map[string]TaskStatus, len(tasks))
	if s.Cluster != nil && !c.forwarded() {
		path := "/v1/status/tasks"
		if withEvents {
			path += "?include=events"
		}
		for _, answer := range askPeers[map[string]TaskStatus](s, c, s.Cluster.Peers(), path, peerTimeout) {
			for name, task := range answer.value { // none after an error, so the store is read below
				if c.team.has(task.Labels) && !s.hides(c, name) {
					task.DependsOn = s.visibleNames(c, task.DependsOn)
					statuses[name] = task
				}
			}
		}
	}

	ctx, cancel := context.WithTimeout(c.Context(), peerTimeout)
	defer cancel()
	tasks = slices.DeleteFunc(tasks, func(task controller.Status) bool {
		_, answered := statuses[task.Task.Name]
		return task.Remote && (answered || c.forwarded())
	})
	for _, task := range wait.Map(tasks, 8, func(task controller.Status) controller.Status { return s.orStored(ctx, task) }) {
		statuses[task.Task.Name] = s.describe(c, task, withEvents, false)
	}
	return statuses
}

// orStored falls back on the store for a task whose owner has not answered.
func (s *Server) orStored(ctx context.Context, task controller.Status) controller.Status {
	if !task.Remote {
		return task
	}
	ctx, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	task, _ = s.Controller.Stored(ctx, task) // what it has is better than nothing
	if task.Task.Enabled {
		task.Phase, task.Detail = controller.Waiting, "for a member to take it, or for its owner to answer"
	}
	return task
}

// describe converts a task's status for the API. Only withPlans gives the instances, and a plan's text and changes.
func (s *Server) describe(c *call, task controller.Status, withEvents, withPlans bool) TaskStatus {
	if c.statusOnly != "" {
		task, withPlans = withoutVariables(task), false
	}
	t := TaskStatus{
		TaskName: task.Task.Name, Status: task.Health(), Enabled: task.Task.Enabled,
		Providers: append([]string{}, task.Task.Providers...), Services: task.Task.ServiceNames(),
		Description: task.Task.Description, Phase: task.Phase, Detail: task.Detail, Origin: task.Origin, Owner: s.ownerID(task),
		Error: task.Error, Hold: task.Hold, Approvals: task.Approvals, Removal: task.Removal, Drift: task.Drift,
		LastSuccess: task.LastSuccess, NextRetry: task.NextRetry, OutOfStepSince: task.OutOfStep,
		Labels: task.Task.Labels, Gate: task.Gate, Set: task.Task.Set, DependsOn: s.visibleNames(c, task.Task.DependsOn),
		Pending: task.Pending, Unanswered: task.Remote, Versions: withoutMove(task.Versions),
		Instances: task.Placements.Unsettled(), Standings: map[state.StandingKind]int{},
	}
	for _, standing := range t.Instances {
		t.Standings[standing.Kind]++
	}
	if n := len(task.Approvals); n > 0 {
		t.Approval = &task.Approvals[n-1]
	}
	if task.Current != nil {
		t.CurrentRun = task.Current.ID
	}
	t.setRecentRuns(task.Recent, withEvents)
	if !withPlans {
		t.dropPlans()
	}
	return t
}

// ownerID names the member that runs a task. It is empty for a single daemon.
func (s *Server) ownerID(task controller.Status) string {
	switch {
	case s.Cluster == nil:
		return ""
	case !task.Remote:
		return s.ID
	}
	owner, _ := s.Cluster.Owner(task.Task.Name)
	return owner.ID
}

func (t *TaskStatus) setRecentRuns(newestFirst []state.Run, withEvents bool) {
	t.RecentResults = make([]state.Result, len(newestFirst))
	for i, run := range newestFirst {
		t.RecentResults[i] = run.Result
		if latency, known := run.Latency(); known {
			t.ChangeSeconds = append(t.ChangeSeconds, latency.Round(time.Millisecond).Seconds())
		}
		if withEvents && i < controller.JudgedRuns {
			t.Events = append(t.Events, eventOf(run))
		}
	}
	if len(newestFirst) > 0 {
		t.EventsURL, t.LastRun = "/v1/status/tasks/"+t.TaskName+"?include=events", newestFirst[0].End
	}
}

func (t *TaskStatus) dropPlans() {
	t.Instances, t.Drift = nil, planSummary(t.Drift)
	if t.Hold != nil {
		t.Hold = new(*t.Hold)
		t.Hold.Plan = planSummary(t.Hold.Plan)
	}
}

// planSummary leaves out what may be long in a plan: its text and its changes.
func planSummary(plan *state.Plan) *state.Plan {
	if plan == nil {
		return nil
	}
	return &state.Plan{ID: plan.ID, Counts: plan.Counts, Resources: plan.Resources}
}

func (s *Server) clusterStatus(c *call) error {
	cfg, tasks := s.Controller.Config(), s.visibleTasks(c)
	if s.Cluster == nil {
		return c.send(http.StatusOK, Cluster{RequestID: c.id, Members: []Member{{
			ID: s.ID, ServiceName: cfg.Consul.Registration.ServiceName, Healthy: s.Health() == nil, Leader: true,
			Address: net.JoinHostPort(cfg.BindAddress, strconv.Itoa(s.Port())), ConfigDigest: cfg.Digest(), Tasks: len(tasks),
		}}})
	}

	peers := s.Cluster.Peers()
	answer := Cluster{Name: s.Cluster.Name(), Members: make([]Member, len(peers)), RequestID: c.id}
	health := askPeers[struct{}](s, c, peers, "/v1/health", peerTimeout)
	for i, peer := range peers {
		healthy := s.Health() == nil
		if j := slices.IndexFunc(health, func(other peerAnswer[struct{}]) bool { return other.peer.Is(peer) }); j >= 0 {
			healthy = health[j].err == nil
		}
		answer.Members[i] = Member{
			ID: peer.ID, ServiceName: peer.ServiceName, Healthy: healthy && !peer.Draining, Leader: i == 0,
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

// withoutMove leaves out why a run took its versions, which is not a part of the task's status.
func withoutMove(versions *state.Versions) *state.Versions {
	if versions == nil {
		return nil
	}
	plain := *versions
	plain.Rollout, plain.Rollback = "", false
	return &plain
}
