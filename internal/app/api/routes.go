package api

import (
	"embed"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/lockstep-sync/lockstep/controller"
)

//go:embed ui openapi.yaml
var files embed.FS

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
		{"/v1/status/tasks/{name}", status, methods{"GET": s.fromOwner(s.taskStatus)}},
		{"/v1/status/cluster", status, methods{"GET": s.clusterStatus}},
		{"/metrics", status, methods{"GET": plain(s.Metrics.ServeHTTP)}},

		{"/v1/tasks", full, methods{"GET": s.listTasks, "POST": s.createTask}},
		{"/v1/tasks/{name}", full, methods{"GET": s.getTask, "PUT": s.updateTask, "PATCH": s.patchTask, "DELETE": s.deleteTask}},
		{"/v1/tasks/{name}/inputs", full, methods{"GET": s.fromOwner(s.inputs)}},
		{"/v1/tasks/{name}/outputs", full, methods{"GET": s.outputs}},
		{"/v1/tasks/{name}/runs", full, methods{"GET": s.fromOwner(s.listRuns)}},
		{"/v1/tasks/{name}/runs/{id}", full, methods{"GET": s.fromOwner(s.getRun)}},
		{"/v1/tasks/{name}/runs/{id}/log", full, methods{"GET": s.fromOwner(s.runLog)}},
		{"/v1/tasks/{name}/run", full, methods{"POST": s.atOwner(s.runTask)}},
		{"/v1/tasks/{name}/upgrade", full, methods{"POST": s.atOwner(s.upgradeTask)}},
		{"/v1/tasks/{name}/approve", full, methods{"POST": s.atOwner(s.approve)}},
		{"/v1/tasks/{name}/reject", full, methods{"POST": s.atOwner(s.reject)}},
		{"/v1/tasks/{name}/cancel", full, methods{"POST": s.atOwner(s.cancel)}},
		{"/v1/pause", full, methods{"POST": s.pause, "DELETE": s.resume}},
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

		if method != http.MethodGet {
			c.takeTime() // a change that is made must be answered, however long it took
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
			if err = c.readBody(); err == nil {
				err = handlers[method](c)
			}
		}
		if method != http.MethodGet {
			s.Log.Info("API request", "method", method, "path", r.URL.Path, "by", c.caller, "request_id", c.id, "ok", err == nil)
		}
		if err != nil {
			s.fail(c, err)
		}
	}
}

func (s *Server) reload(c *call) error {
	before := s.Controller.Tasks()
	needRestart, err := s.Reload(c.Context())
	if err != nil {
		return badRequest("the configuration was refused, and the old one goes on: %v", err)
	}
	reply := Reply{NeedRestart: append([]string{}, needRestart...), Removed: s.Controller.Removed(before)}
	for _, was := range before {
		if now, err := s.Controller.Task(was.Task.Name); err == nil && was.Origin == controller.Overridden && !was.Task.Enabled && now.Task.Enabled {
			reply.EnabledAgain = append(reply.EnabledAgain, was.Task.Name)
		}
	}
	return c.reply(http.StatusOK, reply)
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
