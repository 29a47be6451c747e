package api

import (
	"bytes"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/internal/failure"
)

const maxBody = 1 << 20

//go:embed ui openapi.yaml
var files embed.FS

// call is one request, and the means to answer it.
type call struct {
	http.ResponseWriter
	*http.Request
	id     string
	caller string // who is asking, for the record
}

type methods map[string]func(*call) error

func (s *Server) routes() http.Handler {
	mux := http.NewServeMux()
	for _, route := range []struct {
		pattern string
		access  access
		methods methods
	}{
		{"/v1/health", anyone, methods{"GET": s.health}},
		{"/v1/status", status, methods{"GET": s.overall}},
		{"/v1/status/tasks", status, methods{"GET": s.taskStatuses}},
		{"/v1/status/tasks/{$}", status, methods{"GET": s.taskStatuses}},
		{"/v1/status/tasks/{name}", status, methods{"GET": s.atOwner(s.taskStatus)}},
		{"/v1/status/cluster", status, methods{"GET": s.clusterStatus}},
		{"/metrics", status, methods{"GET": plain(s.Metrics.ServeHTTP)}},

		{"/v1/tasks", full, methods{"GET": s.listTasks, "POST": s.createTask}},
		{"/v1/tasks/{name}", full, methods{"GET": s.getTask, "PUT": s.updateTask, "PATCH": s.patchTask, "DELETE": s.deleteTask}},
		{"/v1/tasks/{name}/inputs", full, methods{"GET": s.atOwner(s.inputs)}},
		{"/v1/tasks/{name}/runs", full, methods{"GET": s.atOwner(s.listRuns)}},
		{"/v1/tasks/{name}/runs/{id}", full, methods{"GET": s.atOwner(s.getRun)}},
		{"/v1/tasks/{name}/runs/{id}/log", full, methods{"GET": s.atOwner(s.runLog)}},
		{"/v1/tasks/{name}/run", full, methods{"POST": s.atOwner(s.runTask)}},
		{"/v1/tasks/{name}/approve", full, methods{"POST": s.atOwner(s.approve)}},
		{"/v1/tasks/{name}/reject", full, methods{"POST": s.atOwner(s.reject)}},
		{"/v1/reload", full, methods{"POST": s.reload}},

		{"/v1/openapi.yaml", static, methods{"GET": plain(serveOpenAPI)}},
		{"/ui/", static, methods{"GET": plain(serveDashboard)}},
		{"/{$}", static, methods{"GET": plain(toDashboard)}},
		{"/", anyone, nil},
	} {
		mux.Handle(route.pattern, s.handler(route.access, route.methods))
	}
	return mux
}

func (s *Server) handler(needed access, handlers methods) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		c := &call{ResponseWriter: w, Request: r, id: uuid.NewString()}
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		method := r.Method
		if method == http.MethodHead {
			method = http.MethodGet
		}

		err := s.security.Load().admit(c, needed)
		switch {
		case err != nil:
		case handlers == nil:
			err = statusError{http.StatusNotFound, "there is no such route; see /v1/openapi.yaml"}
		case handlers[method] == nil:
			w.Header().Set("Allow", strings.Join(slices.Sorted(maps.Keys(handlers)), ", "))
			err = statusError{http.StatusMethodNotAllowed, "this route takes " + w.Header().Get("Allow")}
		default:
			err = handlers[method](c)
		}
		if method != http.MethodGet {
			s.Log.Info("API request", "method", method, "path", r.URL.Path, "by", c.caller, "request_id", c.id, "ok", err == nil)
		}
		if err != nil {
			s.fail(c, err)
		}
	}
}

// statusError is a refusal with its HTTP status.
type statusError struct {
	status  int
	message string
}

func (e statusError) Error() string { return e.message }

func badRequest(format string, args ...any) error {
	return statusError{http.StatusBadRequest, fmt.Sprintf(format, args...)}
}

func (s *Server) fail(c *call, err error) {
	code := http.StatusInternalServerError
	if refusal, ok := errors.AsType[statusError](err); ok {
		code = refusal.status
	} else if errors.Is(err, controller.ErrNotFound) {
		code = http.StatusNotFound
	} else if errors.Is(err, controller.ErrRefused) {
		code = http.StatusBadRequest
	}
	body := errorBody{Message: s.Redactor.String(err.Error())}
	if known, ok := errors.AsType[*failure.Error](err); ok {
		known = s.Redactor.Error(known)
		body.Code, body.Evidence, body.Advice = known.Code, known.Evidence, known.Advice
	}
	_ = c.send(code, errorReply{Error: body, RequestID: c.id})
}

func (c *call) send(code int, body any) error {
	encoded, err := json.Marshal(body)
	if err != nil {
		return err
	}
	c.setHeader("Content-Type", "application/json")
	c.WriteHeader(code)
	_, _ = c.ResponseWriter.Write(append(encoded, '\n')) // the caller has gone
	return nil
}

func (c *call) reply(code int, r Reply) error {
	r.RequestID = c.id
	return c.send(code, r)
}

func (c *call) setHeader(name, value string) { c.ResponseWriter.Header().Set(name, value) }

// takeTime lifts the limit on how long an answer may take.
func (c *call) takeTime() {
	_ = http.NewResponseController(c.ResponseWriter).SetWriteDeadline(time.Time{})
}

// decode reads a JSON body strictly. An empty one leaves into as it is.
func (c *call) decode(into any) error {
	body, err := io.ReadAll(http.MaxBytesReader(c.ResponseWriter, c.Body, maxBody))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return statusError{http.StatusRequestEntityTooLarge, "the request's body is larger than the limit of 1 MiB"}
	}
	if err != nil {
		return badRequest("reading the request: %v", err)
	}
	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(body, []byte("\ufeff"))))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil && !errors.Is(err, io.EOF) {
		return badRequest("the request's body is not the JSON that this route takes: %v", err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return badRequest("the request's body goes on after its JSON value")
	}
	return nil
}

// option returns a query parameter that is empty or one of choices.
func (c *call) option(name string, choices ...string) (string, error) {
	value := strings.ToLower(c.URL.Query().Get(name))
	if value != "" && !slices.Contains(choices, value) {
		return "", badRequest("the parameter %s is one of %s, not %q", name, strings.Join(choices, ", "), value)
	}
	return value, nil
}

func (c *call) flag(name string) (bool, error) {
	value, err := c.option(name, "true", "false")
	return value == "true", err
}

func (s *Server) reload(c *call) error {
	needRestart, err := s.Reload(c.Context())
	if err != nil {
		return badRequest("the configuration was refused, and the old one goes on: %v", err)
	}
	return c.reply(http.StatusOK, Reply{NeedRestart: append([]string{}, needRestart...)})
}

// plain adapts a handler that reports its own errors.
func plain(handler http.HandlerFunc) func(*call) error {
	return func(c *call) error {
		handler(c.ResponseWriter, c.Request)
		return nil
	}
}

func serveOpenAPI(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/yaml")
	http.ServeFileFS(w, r, files, "openapi.yaml")
}

func serveDashboard(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Security-Policy", "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "+
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'")
	w.Header().Set("Referrer-Policy", "no-referrer")
	http.FileServerFS(files).ServeHTTP(w, r)
}

func toDashboard(w http.ResponseWriter, r *http.Request) {
	http.Redirect(w, r, "/ui/", http.StatusFound)
}
