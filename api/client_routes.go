package api

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/lockstep-sync/lockstep/internal/audit"
	"github.com/lockstep-sync/lockstep/state"
)

// This file has the Client's method for each route.

func taskPath(name string, rest ...string) string {
	return strings.Join(append([]string{"/v1/tasks", url.PathEscape(name)}, rest...), "/")
}

func instancesPath(text string, limit int) string {
	return "/v1/instances?" + url.Values{"q": {text}, "limit": {strconv.Itoa(limit)}}.Encode()
}

// Health returns why the daemon is unhealthy, or nil.
func (c *Client) Health(ctx context.Context) error {
	return c.send(ctx, http.MethodGet, "/v1/health", nil)
}

// Overall sums up the daemon and its tasks.
func (c *Client) Overall(ctx context.Context) (Overall, error) {
	return request[Overall](ctx, c, http.MethodGet, "/v1/status", nil)
}

// Cluster lists the members.
func (c *Client) Cluster(ctx context.Context) (Cluster, error) {
	return request[Cluster](ctx, c, http.MethodGet, "/v1/status/cluster", nil)
}

// Statuses returns every task's status, without the text of any plan.
func (c *Client) Statuses(ctx context.Context) (map[string]TaskStatus, error) {
	return request[map[string]TaskStatus](ctx, c, http.MethodGet, "/v1/status/tasks", nil)
}

// Status returns one task's status, with its events and plans.
func (c *Client) Status(ctx context.Context, name string) (TaskStatus, error) {
	statuses, err := request[map[string]TaskStatus](ctx, c, http.MethodGet, "/v1/status/tasks/"+url.PathEscape(name)+"?include=events", nil)
	return statuses[name], err
}

// Task returns a task as it is configured.
func (c *Client) Task(ctx context.Context, name string) (json.RawMessage, error) {
	reply, err := request[Reply](ctx, c, http.MethodGet, taskPath(name), nil)
	return reply.Task, err
}

// Outputs returns the outputs of a task's module.
func (c *Client) Outputs(ctx context.Context, name string) (map[string]state.OutputValue, error) {
	reply, err := request[Reply](ctx, c, http.MethodGet, taskPath(name, "outputs"), nil)
	return reply.Outputs, err
}

// Runs returns a task's runs, newest first.
func (c *Client) Runs(ctx context.Context, name string) ([]Event, error) {
	reply, err := request[Reply](ctx, c, http.MethodGet, taskPath(name, "runs"), nil)
	return reply.Runs, err
}

// Log opens a run's output. With follow, it ends when the run does.
func (c *Client) Log(ctx context.Context, name, id string, follow bool) (io.ReadCloser, error) {
	return c.open(ctx, http.MethodGet, withQuery(taskPath(name, "runs", url.PathEscape(id), "log"), url.Values{"follow": unlessZero(follow)}), nil)
}

// Why returns up to limit stories of the instances that an address, ID, service or node means.
func (c *Client) Why(ctx context.Context, text string, limit int) (Stories, error) {
	return request[Stories](ctx, c, http.MethodGet, instancesPath(text, limit), nil)
}

// Gate asks the deploy gate. A gate that is shut is an answer, and not an error.
func (c *Client) Gate(ctx context.Context, q GateQuery) (GateAnswer, error) {
	answer, err := request[GateAnswer](ctx, c, http.MethodGet, q.path(), nil)
	if shut, ok := errors.AsType[unexpectedAnswer](err); ok && shut.code == http.StatusServiceUnavailable && json.Unmarshal(shut.body, &answer) == nil && len(answer.Instances) > 0 {
		return answer, nil
	}
	return answer, err
}

// Acts returns a page of the audit, newest first, and the Before of the next page if there is one.
func (c *Client) Acts(ctx context.Context, q audit.Query) (page []state.Act, next string, err error) {
	values := url.Values{"task": {q.Task}, "action": {q.Action}, "by": {q.By}, "before": {q.Before}, "limit": {strconv.Itoa(q.Limit)}}
	for _, outcome := range q.Outcomes {
		values.Add("outcome", string(outcome))
	}
	reply, err := request[Reply](ctx, c, http.MethodGet, "/v1/audit?"+values.Encode(), nil)
	return reply.Acts, reply.Next, err
}

// Submit creates a task or, given its name, updates it, and runs it. With
// inspect it only plans.
func (c *Client) Submit(ctx context.Context, name string, task json.RawMessage, inspect bool) (Reply, error) {
	method, path := http.MethodPost, "/v1/tasks"
	if name != "" {
		method, path = http.MethodPut, taskPath(name)
	}
	run := runNow
	if inspect {
		run = runInspect
	}
	return request[Reply](ctx, c, method, path+"?run="+run, Reply{Task: task})
}

// PlanEnable plans a task as if it were enabled.
func (c *Client) PlanEnable(ctx context.Context, name string) (*Inspection, error) {
	return c.plan(ctx, http.MethodPatch, taskPath(name)+"?run="+runInspect, map[string]bool{"enabled": true})
}

// SetEnabled enables a task and runs it, or disables it.
func (c *Client) SetEnabled(ctx context.Context, name string, enabled bool) error {
	return c.send(ctx, http.MethodPatch, taskPath(name)+"?run="+runNow, map[string]bool{"enabled": enabled})
}

// Delete deletes a task, and leaves its infrastructure alone.
func (c *Client) Delete(ctx context.Context, name string) error {
	return c.send(ctx, http.MethodDelete, taskPath(name), nil)
}

// PlanDestroy plans the destruction of a task's infrastructure.
func (c *Client) PlanDestroy(ctx context.Context, name string) (*Inspection, error) {
	return c.plan(ctx, http.MethodDelete, taskPath(name)+"?destroy=true&run="+runInspect, nil)
}

// Destroy carries out a plan from PlanDestroy, and then deletes the task.
func (c *Client) Destroy(ctx context.Context, name, plan string) (state.Run, error) {
	return c.await(ctx, http.MethodDelete, taskPath(name), url.Values{"destroy": {"true"}, "plan": {plan}}, nil)
}

// PlanRun plans a task's next run. With a decision, it plans as if that approval of a hold had been given.
func (c *Client) PlanRun(ctx context.Context, name string, d Decision) (*Inspection, error) {
	return c.plan(ctx, http.MethodPost, taskPath(name, "preview"), d)
}

// Run runs a task now, and waits for it.
func (c *Client) Run(ctx context.Context, name string) (state.Run, error) {
	return c.await(ctx, http.MethodPost, taskPath(name, "run"), nil, nil)
}

// joinRun is Run for a task that has just been created or changed.
func (c *Client) joinRun(ctx context.Context, name string) (state.Run, error) {
	return c.await(ctx, http.MethodPost, taskPath(name, "run"), url.Values{"join": {"true"}}, nil)
}

// Approve lifts a hold, and waits for the run.
func (c *Client) Approve(ctx context.Context, name string, d Decision) (state.Run, error) {
	return c.await(ctx, http.MethodPost, taskPath(name, "approve"), nil, d)
}

// Reject turns a held plan down.
func (c *Client) Reject(ctx context.Context, name string, d Decision) error {
	return c.send(ctx, http.MethodPost, taskPath(name, "reject"), d)
}

// Cancel interrupts a task's run with some ID or, given none, whichever is in progress.
func (c *Client) Cancel(ctx context.Context, name, run string) error {
	return c.send(ctx, http.MethodPost, withQuery(taskPath(name, "cancel"), url.Values{"run_id": unlessZero(run)}), nil)
}

// Move is what a request for an upgrade or a rollback says.
type Move struct {
	To      *state.Versions // for an upgrade that is not just to the newest
	Shown   string          // the ID of the only versions to take
	Rollout string          // that the request is part of
}

func (m Move) query() url.Values {
	return url.Values{"versions": unlessZero(m.Shown), "rollout": unlessZero(m.Rollout)}
}

func (m Move) body() any {
	if m.To == nil {
		return nil
	}
	return upgradeBody{To: m.To}
}

// KeptVersions returns a task's current and previous versions.
func (c *Client) KeptVersions(ctx context.Context, name string) (state.KeptVersions, error) {
	return request[state.KeptVersions](ctx, c, http.MethodGet, taskPath(name, "versions"), nil)
}

// PlanUpgrade plans a task with some versions or, given none, with the newest that it allows.
func (c *Client) PlanUpgrade(ctx context.Context, name string, to *state.Versions) (*Inspection, error) {
	return c.plan(ctx, http.MethodPost, taskPath(name, "upgrade?run="+runInspect), Move{To: to}.body())
}

// Upgrade moves a task to other versions, and waits for the run.
func (c *Client) Upgrade(ctx context.Context, name string, m Move) (state.Run, error) {
	return c.await(ctx, http.MethodPost, taskPath(name, "upgrade"), m.query(), m.body())
}

// PlanRollback plans a task with its previous versions.
func (c *Client) PlanRollback(ctx context.Context, name string) (*Inspection, error) {
	return c.plan(ctx, http.MethodPost, taskPath(name, "rollback?run="+runInspect), nil)
}

// RollBack returns a task to its previous versions, and waits for the run.
func (c *Client) RollBack(ctx context.Context, name string, m Move) (state.Run, error) {
	return c.await(ctx, http.MethodPost, taskPath(name, "rollback"), m.query(), nil)
}

// PassRollout has a task keep a rollout's versions for good.
func (c *Client) PassRollout(ctx context.Context, name, rollout string) error {
	return c.send(ctx, http.MethodPost, withQuery(taskPath(name, "keep"), url.Values{"rollout": {rollout}}), nil)
}

// Pause pauses tasks. The reply has Pause, Paused and Finishing.
func (c *Client) Pause(ctx context.Context, pause PauseRequest) (Reply, error) {
	return request[Reply](ctx, c, http.MethodPost, "/v1/pause", pause)
}

// Resume ends the pauses with just some labels, each NAME=VALUE, or else every pause. It returns those.
func (c *Client) Resume(ctx context.Context, labels []string) ([]state.Pause, error) {
	reply, err := request[Reply](ctx, c, http.MethodDelete, withQuery("/v1/pause", url.Values{"label": labels}), nil)
	return reply.Resumed, err
}

// ResumeOne is Resume for the pause with an ID.
func (c *Client) ResumeOne(ctx context.Context, id string) ([]state.Pause, error) {
	reply, err := request[Reply](ctx, c, http.MethodDelete, "/v1/pause/"+url.PathEscape(id), nil)
	return reply.Resumed, err
}

// Reload has the daemon read its configuration again. With wait, it ends when the changed tasks have run.
func (c *Client) Reload(ctx context.Context, wait bool) (Reply, error) {
	return request[Reply](ctx, c, http.MethodPost, withQuery("/v1/reload", url.Values{"wait": unlessZero(wait)}), nil)
}
