package e2e

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"github.com/getkin/kin-openapi/routers/legacy"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

// daemon is a running Lockstep. Every answer that it gives a test is checked
// against the OpenAPI file.
type daemon struct {
	*site
	*testenv.Process
	url    string
	client *http.Client
	header http.Header
}

var specification = sync.OnceValues(func() (routers.Router, error) {
	document, err := openapi3.NewLoader().LoadFromFile("../api/openapi.yaml")
	if err != nil {
		return nil, err
	}
	return legacy.NewRouter(document)
})

func (s *site) start() *daemon {
	s.t.Helper()
	s.skipProbe()
	d := &daemon{site: s, url: "http://" + testenv.Address(s.port), client: http.DefaultClient, header: http.Header{}}
	d.Process = s.spawn(s.lockstep("start", "-config-dir=conf"))
	s.awaitOutput(d.Process, "Lockstep has started")
	return d
}

func (d *daemon) stop() {
	d.t.Helper()
	d.Signal(syscall.SIGTERM)
	equal(d.t, "exit code", d.Wait(), 0)
}

func (d *daemon) call(method, path, body string) (int, string) {
	d.t.Helper()
	return d.begin(method, path, body)()
}

// begin sends a request, and returns a function that waits for its answer.
func (d *daemon) begin(method, path, body string) func() (int, string) {
	d.t.Helper()
	req, err := http.NewRequestWithContext(d.t.Context(), method, d.url+path, strings.NewReader(body))
	must(d.t, err)
	req.Header, req.Host, req.Close = d.header.Clone(), d.header.Get("Host"), true
	var resp *http.Response
	var sending sync.WaitGroup
	sending.Go(func() { resp, err = d.client.Do(req) }) //nolint:bodyclose // answerOf closes it
	return func() (int, string) {
		d.t.Helper()
		sending.Wait()
		must(d.t, err)
		return d.answerOf(req, resp)
	}
}

func (d *daemon) answerOf(req *http.Request, resp *http.Response) (int, string) {
	d.t.Helper()
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	must(d.t, err)

	router, err := specification()
	must(d.t, err)
	route, parameters, err := router.FindRoute(req)
	switch {
	case err != nil && resp.StatusCode < http.StatusBadRequest:
		d.t.Fatalf("%s %s is not in the OpenAPI file: %v", req.Method, req.URL.Path, err)
	case err == nil && resp.Header.Get("Content-Type") == "application/json":
		must(d.t, openapi3filter.ValidateResponse(d.t.Context(), &openapi3filter.ResponseValidationInput{
			RequestValidationInput: &openapi3filter.RequestValidationInput{Request: req, PathParams: parameters, Route: route},
			Status:                 resp.StatusCode, Header: resp.Header, Body: io.NopCloser(bytes.NewReader(answer)),
		}))
	}
	return resp.StatusCode, string(answer)
}

// ask makes a request that must get the given status, and returns the body.
func (d *daemon) ask(status int, method, path, body string) string {
	d.t.Helper()
	got, answer := d.call(method, path, body)
	if got != status {
		d.t.Fatalf("%s %s: %d %s, want %d", method, path, got, answer, status)
	}
	return answer
}

func get[T any](d *daemon, path string) (value T) {
	d.t.Helper()
	must(d.t, json.Unmarshal([]byte(d.ask(http.StatusOK, "GET", path, "")), &value))
	return value
}

func (d *daemon) statuses() map[string]api.TaskStatus {
	d.t.Helper()
	return get[map[string]api.TaskStatus](d, "/v1/status/tasks")
}

func (d *daemon) status(task string) api.TaskStatus {
	d.t.Helper()
	return get[map[string]api.TaskStatus](d, "/v1/status/tasks/"+task+"?include=events")[task]
}

// runs returns the finished runs, newest first.
func (d *daemon) runs(task string) []api.Event {
	d.t.Helper()
	return slices.DeleteFunc(get[api.Reply](d, "/v1/tasks/"+task+"/runs").Runs, func(e api.Event) bool { return e.Result == state.Running })
}

func (d *daemon) await(task string, wanted func(api.TaskStatus) bool) (status api.TaskStatus) {
	d.t.Helper()
	eventually(d.t, func() error {
		status = d.status(task)
		return holds(wanted(status), "task %s is %s", task, spell(status))
	})
	return status
}

// awaitRuns waits until the task is at rest after n runs or more, of which the last succeeded.
func (d *daemon) awaitRuns(task string, n int) api.Event {
	d.t.Helper()
	return d.await(task, func(s api.TaskStatus) bool {
		return s.Phase == controller.Idle && s.Status == controller.Successful && len(s.RecentResults) >= n
	}).Events[0]
}

func (d *daemon) awaitHold(task string, code failure.Code) *state.Hold {
	d.t.Helper()
	return d.await(task, func(s api.TaskStatus) bool { return s.Phase == controller.Held && s.Hold.Reason.Code == code }).Hold
}

func (d *daemon) awaitError(task string, code failure.Code) api.TaskStatus {
	d.t.Helper()
	return d.await(task, func(s api.TaskStatus) bool { return s.Error != nil && s.Error.Code == code })
}

// inStep starts a daemon whose pool "web" has the given members, and waits until it is at rest.
func (s *site) inStep(members ...string) *daemon {
	s.t.Helper()
	s.consul.Add("web", members...)
	d := s.start()
	s.awaitMembers(members...)
	d.awaitRuns("web", 1)
	return d
}
