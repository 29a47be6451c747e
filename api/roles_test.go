package api

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

// leastRoles is written apart from the routes, so that a new route fails until somebody has decided who may use it.
var leastRoles = map[string]role{
	"GET /v1/health": noRole, "GET /v1/openapi.yaml": noRole, "GET /ui": noRole, "GET /ui/": noRole, "GET /{$}": noRole,

	"GET /v1/status": reader, "GET /v1/status/tasks": reader, "GET /v1/status/tasks/{$}": reader, "GET /v1/status/tasks/{name}": reader,
	"GET /v1/status/cluster": reader, "GET /metrics": reader, "GET /v1/instances": reader, "GET /v1/audit": reader,
	"GET /v1/tasks": reader, "GET /v1/tasks/{name}": reader, "GET /v1/tasks/{name}/inputs": reader, "GET /v1/tasks/{name}/outputs": reader,
	"GET /v1/tasks/{name}/runs": reader, "GET /v1/tasks/{name}/runs/{id}": reader, "GET /v1/tasks/{name}/runs/{id}/log": reader,
	"GET /v1/tasks/{name}/placements": reader, "GET /v1/tasks/{name}/timeline": reader, "GET /v1/tasks/{name}/versions": reader, "GET /v1/gate/live": reader, "GET /v1/gate/gone": reader,

	"POST /v1/tasks/{name}/run": operator, "POST /v1/tasks/{name}/cancel": operator, "POST /v1/tasks/{name}/approve": operator, "POST /v1/tasks/{name}/preview": operator,
	"POST /v1/tasks/{name}/reject": operator, "PATCH /v1/tasks/{name}": operator, "POST /v1/pause": operator, "DELETE /v1/pause": operator,
	"DELETE /v1/pause/{id}": operator,

	"POST /v1/tasks": admin, "PUT /v1/tasks/{name}": admin, "DELETE /v1/tasks/{name}": admin,
	"POST /v1/tasks/{name}/upgrade": admin, "POST /v1/tasks/{name}/rollback": admin, "POST /v1/tasks/{name}/keep": admin, "POST /v1/reload": admin,
}

func TestEveryRouteAgainstEveryRole(t *testing.T) {
	s, cfg := newServer(t, "127.0.0.1"), &config.Config{BindAddress: "127.0.0.1"}
	for _, name := range roleNames[reader:] {
		file := filepath.Join(t.TempDir(), name)
		testenv.Must(t, os.WriteFile(file, []byte("\ufeffsecret-"+name+"\r\n"), 0o600))
		cfg.APITokens = append(cfg.APITokens, config.APIToken{Name: name, File: file, Role: name})
	}
	security, err := LoadSecurity(cfg)
	testenv.Must(t, err)
	s.Secure(security)
	for _, route := range s.table() {
		for _, method := range []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"} {
			ruled := strings.Replace(method, "HEAD", "GET", 1)
			least, decided := leastRoles[ruled+" "+route.pattern]
			rule, served := route.methods[ruled]
			if served != decided || served && ruled != "GET" && rule.action == "" {
				t.Errorf("%s %s has no rule here, or no name in the audit", method, route.pattern)
			}
			for caller := range admin + 1 {
				request := httptest.NewRequestWithContext(t.Context(), method, "http://localhost/", nil)
				request.Header.Set("Authorization", "Bearer secret-"+caller.String())
				if reached := reaches(s, route, request); reached != (served && caller >= least) {
					t.Errorf("%s %s with the role %q: reached is %v", method, route.pattern, caller, reached)
				}
			}
		}
	}
}

// reaches reports whether a request gets as far as its handler.
func reaches(s *Server, r route, request *http.Request) (reached bool) {
	r.methods = maps.Clone(r.methods)
	for name, rule := range r.methods {
		rule.handle = func(*call) error {
			reached = true
			return nil
		}
		r.methods[name] = rule
	}
	s.handler(r).ServeHTTP(httptest.NewRecorder(), request)
	return reached
}
