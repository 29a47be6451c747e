package api

import (
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/controller/placement"
)

// rule is who may use one method of a route, and what the audit calls that. A read has no such name.
type rule struct {
	least  role
	action string
	handle func(*call) error
}

// previewable are the actions that take run=inspect.
var previewable = []string{"create", "update", "enable or disable", "delete", "upgrade", "rollback"}

type methods map[string]rule

type route struct {
	pattern string
	access  access
	methods methods
}

func (s *Server) table() []route {
	read := func(handle func(*call) error) rule { return rule{reader, "", handle} }
	get := func(handle func(*call) error) methods { return methods{"GET": read(handle)} }
	request := func(least role, action string, handle func(*call) error) methods {
		return methods{"POST": {least, action, s.atOwner(handle)}}
	}
	return []route{
		{"/v1/health", anyone, get(s.health)},
		{"/v1/status", status, get(s.overall)},
		{"/v1/status/tasks", status, get(s.taskStatuses)},
		{"/v1/status/tasks/{$}", status, get(s.taskStatuses)},
		{"/v1/status/tasks/{name}", status, get(s.fromOwner(s.taskStatus))},
		{"/v1/status/cluster", status, get(s.clusterStatus)},
		{"/v1/gate/live", status, get(s.gate(placement.Live))},
		{"/v1/gate/gone", status, get(s.gate(placement.Gone))},
		{"/metrics", status, get(s.metrics)},

		{"/v1/tasks", full, methods{"GET": read(s.listTasks), "POST": {admin, "create", s.createTask}}},
		{"/v1/tasks/{name}", full, methods{
			"GET": read(s.getTask), "PUT": {admin, "update", s.updateTask}, "PATCH": {operator, "enable or disable", s.patchTask}, "DELETE": {admin, "delete", s.deleteTask},
		}},
		{"/v1/tasks/{name}/inputs", full, get(s.fromOwner(s.inputs))},
		{"/v1/tasks/{name}/placements", full, get(s.fromOwner(s.placements))},
		{"/v1/tasks/{name}/timeline", full, get(s.timeline)},
		{"/v1/tasks/{name}/outputs", full, get(s.outputs)},
		{"/v1/tasks/{name}/versions", full, get(s.atOwner(s.keptVersions))},
		{"/v1/tasks/{name}/runs", full, get(s.fromOwner(s.listRuns))},
		{"/v1/tasks/{name}/runs/{id}", full, get(s.fromOwner(s.getRun))},
		{"/v1/tasks/{name}/runs/{id}/log", full, get(s.fromOwner(s.runLog))},
		{"/v1/tasks/{name}/run", full, request(operator, "run", s.runTask)},
		{"/v1/tasks/{name}/preview", full, request(operator, "preview", s.preview)},
		{"/v1/tasks/{name}/upgrade", full, request(admin, "upgrade", s.upgradeTask)},
		{"/v1/tasks/{name}/rollback", full, request(admin, "rollback", s.rollBackTask)},
		{"/v1/tasks/{name}/keep", full, request(admin, "keep", s.passRollout)},
		{"/v1/tasks/{name}/approve", full, request(operator, "approve", s.approve)},
		{"/v1/tasks/{name}/reject", full, request(operator, "reject", s.reject)},
		{"/v1/tasks/{name}/cancel", full, request(operator, "cancel", s.cancel)},
		{"/v1/instances", full, get(s.instances)},
		{"/v1/audit", full, get(s.searchAudit)},
		{"/v1/pause", full, methods{"POST": {operator, "pause", s.pause}, "DELETE": {operator, "resume", s.resume}}},
		{"/v1/pause/{id}", full, methods{"DELETE": {operator, "resume", s.resumeOne}}},
		{"/v1/reload", full, methods{"POST": {admin, "reload", s.reload}}},

		{"/v1/openapi.yaml", static, get(plain(serveOpenAPI))},
		{"/ui/", static, get(plain(serveDashboard))},
		{"/ui", static, get(plain(toDashboard))},
		{"/{$}", static, get(plain(toDashboard))},
		{"/", anyone, nil},
	}
}

func (s *Server) routes() http.Handler {
	mux := http.NewServeMux()
	for _, route := range s.table() {
		mux.Handle(route.pattern, s.handler(route))
	}
	return mux
}

func (s *Server) handler(route route) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		method := r.Method
		if method == http.MethodHead {
			method = http.MethodGet
		}
		c := &call{ResponseWriter: w, Request: r, id: uuid.NewString(), action: route.methods[method].action}
		if method != http.MethodGet {
			c.clearWriteDeadline() // a change that is made must be answered, however long it took
		}
		s.identify(c)
		if c.team.isConfined() {
			hider := &nameHider{ResponseWriter: w, hides: func(name string) bool { return s.hides(c, name) }}
			c.ResponseWriter = hider
			defer hider.flush() //nolint:errcheck // the caller has gone
		}
		c.act.Labels, _ = s.Controller.LabelsOf(c.PathValue("name")) // before the request changes or deletes the task
		err := s.dispatch(c, route, method)
		if method != http.MethodGet {
			s.Log.Info("API request", "method", method, "path", r.URL.Path, "by", c.caller, "request_id", c.id, "ok", err == nil)
		}
		s.recordAudit(c, err)
		if errors.Is(err, controller.ErrNotFound) { // it has the caller's own words, and to hide a name would tell that it is a task's
			c.ResponseWriter = w
		}
		if err != nil {
			s.fail(c, err)
		}
	}
}

// dispatch checks that a request may be made, and then calls its handler.
func (s *Server) dispatch(c *call, route route, method string) error {
	rule, allowed := route.methods[method]
	if err := s.security.Load().admit(c, route.access, rule.least); err != nil {
		return err
	}
	if err := s.admitTeam(c, route); err != nil {
		return err
	}
	switch {
	case route.methods == nil:
		return statusError{http.StatusNotFound, "there is no such route; see /v1/openapi.yaml"}
	case !allowed:
		taken := strings.Join(slices.Sorted(maps.Keys(route.methods)), ", ")
		c.setHeader("Allow", taken)
		return statusError{http.StatusMethodNotAllowed, "this route takes " + taken}
	case c.previews() && method != http.MethodGet && !slices.Contains(previewable, rule.action):
		return badRequest("this route has no preview, so nothing was done")
	}
	if err := c.readBody(); err != nil {
		return err
	}
	return rule.handle(c)
}
