package api

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// readLimit bounds a request that does not wait for Terraform.
const readLimit = time.Minute

// Client calls a daemon's API.
type Client struct {
	base   string
	token  string
	header http.Header
	http   *http.Client
	only   []string // see OverridingOnly

	Comment string // goes into the audit with each change
}

// NewClient returns a client of the daemon at a URL. by says who is using it.
func NewClient(address, token, by string, secure *tls.Config) *Client {
	transport := &http.Transport{
		Proxy: http.ProxyFromEnvironment, DialContext: (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		TLSClientConfig: secure, TLSHandshakeTimeout: 10 * time.Second,
	}
	return &Client{base: strings.TrimRight(address, "/"), token: token, header: http.Header{byHeader: {by}}, http: &http.Client{Transport: transport}}
}

func taskPath(name string, rest ...string) string {
	return strings.Join(append([]string{"/v1/tasks", url.PathEscape(name)}, rest...), "/")
}

func (c *Client) open(ctx context.Context, method, path string, body any) (io.ReadCloser, error) {
	var encoded []byte
	if body != nil {
		var err error
		if encoded, err = json.Marshal(body); err != nil {
			return nil, err
		}
	}
	req, err := http.NewRequestWithContext(ctx, method, c.base+path, bytes.NewReader(encoded))
	if err != nil {
		return nil, err
	}
	if query := req.URL.Query(); c.Comment != "" && method != http.MethodGet {
		query.Set("comment", c.Comment)
		req.URL.RawQuery = query.Encode()
	}
	maps.Copy(req.Header, c.header)
	req.Header.Set("Content-Type", "application/json")
	if c.token != "" {
		req.Header.Set("Authorization", "Bearer "+c.token)
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, fmt.Errorf("no answer from Lockstep at %s: %w", c.base, errors.Unwrap(err))
	}
	if resp.StatusCode < http.StatusMultipleChoices {
		return resp.Body, nil
	}

	defer resp.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(resp.Body, maxBody))
	var reply errorReply
	switch e := &reply.Error; {
	case json.Unmarshal(text, &reply) != nil || e.Message == "":
		return nil, unexpectedAnswer{c.base, resp.StatusCode, text}
	case e.Code != "":
		message := strings.Replace(e.Message, string(e.Code)+": ", "", 1)
		return nil, &failure.Error{Code: e.Code, Message: message, Evidence: e.Evidence, Advice: e.Advice}
	}
	return nil, statusError{resp.StatusCode, reply.Error.Message}
}

// unexpectedAnswer has an error's status, and not an error's body.
type unexpectedAnswer struct {
	from string
	code int
	body []byte
}

func (e unexpectedAnswer) Error() string {
	return fmt.Sprintf("%s answered %d %s: %.200s", e.from, e.code, http.StatusText(e.code), bytes.TrimSpace(e.body))
}

// IsRefusal reports whether the daemon has answered that it will not do as a client has asked.
func IsRefusal(err error) bool {
	refusal, ok := errors.AsType[statusError](err)
	return ok && refusal.status < http.StatusInternalServerError
}

// IsBadRequest is IsRefusal for what was asked, and not for who has asked.
func IsBadRequest(err error) bool {
	refusal, ok := errors.AsType[statusError](err)
	return ok && (refusal.status == http.StatusBadRequest || refusal.status == http.StatusNotFound)
}

// IsNotFound is IsRefusal for a task that does not exist.
func IsNotFound(err error) bool {
	refusal, ok := errors.AsType[statusError](err)
	return ok && refusal.status == http.StatusNotFound
}

func request[T any](ctx context.Context, c *Client, method, path string, body any) (reply T, err error) {
	if method == http.MethodGet {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, readLimit)
		defer cancel()
	}
	answer, err := c.open(ctx, method, path, body)
	if err != nil {
		return reply, err
	}
	defer answer.Close()
	if err := json.NewDecoder(answer).Decode(&reply); err != nil {
		return reply, fmt.Errorf("the answer from %s is not Lockstep's: %w", c.base, err)
	}
	return reply, nil
}

// Health returns why the daemon is unhealthy, or nil.
func (c *Client) Health(ctx context.Context) error {
	_, err := request[struct{}](ctx, c, http.MethodGet, "/v1/health", nil)
	return err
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
func (c *Client) Statuses(ctx context.Context, withEvents bool) (map[string]TaskStatus, error) {
	path := "/v1/status/tasks"
	if withEvents {
		path += "?include=events"
	}
	return request[map[string]TaskStatus](ctx, c, http.MethodGet, path, nil)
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

// Submit creates a task or, given its name, updates it, and runs it. With
// inspect it only plans.
func (c *Client) Submit(ctx context.Context, name string, task json.RawMessage, inspect bool) (Reply, error) {
	method, path := http.MethodPost, "/v1/tasks"
	if name != "" {
		method, path = http.MethodPut, taskPath(name)
	}
	return request[Reply](ctx, c, method, path+runParameter(inspect), Reply{Task: task})
}

// SetEnabled enables a task and runs it, or disables it. With inspect it only plans.
func (c *Client) SetEnabled(ctx context.Context, name string, enabled, inspect bool) (*Inspection, error) {
	reply, err := request[Reply](ctx, c, http.MethodPatch, taskPath(name)+runParameter(inspect), map[string]bool{"enabled": enabled})
	return reply.Inspect, err
}

func runParameter(inspect bool) string {
	if inspect {
		return "?run=" + runInspect
	}
	return "?run=" + runNow
}

// Delete deletes a task, and leaves its infrastructure alone.
func (c *Client) Delete(ctx context.Context, name string) error {
	_, err := request[Reply](ctx, c, http.MethodDelete, taskPath(name), nil)
	return err
}

// PlanDestroy plans the destruction of a task's infrastructure.
func (c *Client) PlanDestroy(ctx context.Context, name string) (*Inspection, error) {
	reply, err := request[Reply](ctx, c, http.MethodDelete, taskPath(name)+"?destroy=true&run="+runInspect, nil)
	return reply.Inspect, err
}

// Destroy carries out a plan from PlanDestroy, and then deletes the task.
func (c *Client) Destroy(ctx context.Context, name, plan string, override bool) (state.Run, error) {
	return c.await(ctx, http.MethodDelete, taskPath(name)+fmt.Sprint("?destroy=true&wait=true&override=", override, "&plan=", url.QueryEscape(plan)), nil)
}

// Run runs a task now, and waits for it.
func (c *Client) Run(ctx context.Context, name string, override bool) (state.Run, error) {
	return c.await(ctx, http.MethodPost, taskPath(name, fmt.Sprint("run?wait=true&override=", override)), nil)
}

// joinRun is Run for a task that has just been created or changed.
func (c *Client) joinRun(ctx context.Context, name string) (state.Run, error) {
	return c.await(ctx, http.MethodPost, taskPath(name, "run?wait=true&join=true"), nil)
}

// PlanApproval plans what would follow the approval of a hold.
func (c *Client) PlanApproval(ctx context.Context, name string, d Decision) (*Inspection, error) {
	reply, err := request[Reply](ctx, c, http.MethodPost, taskPath(name, "preview"), d)
	return reply.Inspect, err
}

// Approve lifts a hold, and waits for the run.
func (c *Client) Approve(ctx context.Context, name string, d Decision) (state.Run, error) {
	return c.await(ctx, http.MethodPost, taskPath(name, fmt.Sprint("approve?wait=true&override=", d.Override)), d)
}

// OverridingOnly returns a client for requests with an override, which pass no freeze or pause but those with some IDs.
func (c *Client) OverridingOnly(ids []string) *Client {
	bound := *c
	bound.only = ids
	if len(ids) == 0 {
		bound.only = []string{"none"} // to name nothing would pass all
	}
	return &bound
}

func (c *Client) await(ctx context.Context, method, path string, body any) (state.Run, error) {
	if c.only != nil {
		path += "&" + url.Values{"only": c.only}.Encode()
	}
	reply, err := request[Reply](ctx, c, method, path, body)
	if err != nil {
		return state.Run{}, err
	}
	if reply.Event == nil {
		return state.Run{}, fmt.Errorf("the answer from %s has no run", c.base)
	}
	reply.Event.Run.Error = reply.Event.Error
	return reply.Event.Run, nil
}

// Reject turns a held plan down.
func (c *Client) Reject(ctx context.Context, name string, d Decision) error {
	_, err := request[Reply](ctx, c, http.MethodPost, taskPath(name, "reject"), d)
	return err
}

// Cancel interrupts a task's run with some ID or, given none, whichever is in progress.
func (c *Client) Cancel(ctx context.Context, name, run string) error {
	path := taskPath(name, "cancel")
	if run != "" {
		path += "?run_id=" + url.QueryEscape(run)
	}
	_, err := request[Reply](ctx, c, http.MethodPost, path, nil)
	return err
}

// Runs returns a task's runs, newest first.
func (c *Client) Runs(ctx context.Context, name string) ([]Event, error) {
	reply, err := request[Reply](ctx, c, http.MethodGet, taskPath(name, "runs"), nil)
	return reply.Runs, err
}

// Log opens a run's output. With follow, it ends when the run does.
func (c *Client) Log(ctx context.Context, name, id string, follow bool) (io.ReadCloser, error) {
	return c.open(ctx, http.MethodGet, taskPath(name, "runs", url.PathEscape(id), fmt.Sprint("log?follow=", follow)), nil)
}

// Reload has the daemon read its configuration again. With wait, it ends when the changed tasks have run.
func (c *Client) Reload(ctx context.Context, wait bool) (Reply, error) {
	path := "/v1/reload"
	if wait {
		path += "?wait=true"
	}
	return request[Reply](ctx, c, http.MethodPost, path, nil)
}

// Outputs returns those of a task's module.
func (c *Client) Outputs(ctx context.Context, name string) (map[string]state.OutputValue, error) {
	reply, err := request[Reply](ctx, c, http.MethodGet, taskPath(name, "outputs"), nil)
	return reply.Outputs, err
}

// Why returns up to limit stories of the instances that an address, ID, service or node means.
func (c *Client) Why(ctx context.Context, text string, limit int) (Stories, error) {
	return request[Stories](ctx, c, http.MethodGet, "/v1/instances?"+url.Values{"q": {text}, "limit": {strconv.Itoa(limit)}}.Encode(), nil)
}
