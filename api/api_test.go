package api

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/internal/audit"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/state/store"
)

// newServer has a real controller and store, and runs no task.
func newServer(t testing.TB, bindAddress string, sources ...config.Source) *Server {
	cfg, err := config.Load(sources)
	testenv.Must(t, err)
	cfg.BindAddress, cfg.WorkingDir = bindAddress, t.TempDir()
	store, err := store.Open(cfg.WorkingDir, 1)
	testenv.Must(t, err)
	t.Cleanup(func() { _ = store.Close() })
	log := hclog.NewNullLogger()
	s := &Server{Options: Options{
		Controller: controller.New(controller.Options{Config: cfg, Store: store, Log: log}),
		Health:     func() *failure.Error { return nil }, Log: log, Audit: audit.New(store, "", nil, log),
	}}
	testenv.Must(t, s.Controller.Load(context.Background()))
	security, err := LoadSecurity(cfg)
	testenv.Must(t, err)
	s.Secure(security)
	return s
}

func TestBeyondLoopbackOnlyStatusIsServedWithoutAuthentication(t *testing.T) {
	routes := newServer(t, "0.0.0.0").routes()
	for request, want := range map[string]int{
		"GET /v1/health": 200, "GET /v1/status": 200, "GET /v1/status/tasks": 200,
		"GET /v1/tasks": 403, "POST /v1/tasks": 403, "GET /v1/tasks/x/runs": 403, "POST /v1/reload": 403, "GET /ui/": 403,
	} {
		method, path, _ := strings.Cut(request, " ")
		answer := httptest.NewRecorder()
		routes.ServeHTTP(answer, httptest.NewRequestWithContext(t.Context(), method, path, nil))
		if answer.Code != want {
			t.Errorf("%s: got %d, want %d", request, answer.Code, want)
		}
	}
}

func TestASlowChangeIsStillAnswered(t *testing.T) {
	s := newServer(t, "127.0.0.1")
	server := httptest.NewUnstartedServer(s.routes())
	server.Config.WriteTimeout, server.Config.ConnContext = 50*time.Millisecond, withLocalUser
	s.Reload = func(context.Context) ([]string, error) {
		time.Sleep(2 * server.Config.WriteTimeout)
		return []string{"port"}, nil
	}
	server.Start()
	defer server.Close()
	if reply, err := NewClient(server.URL, "", "", nil).Reload(t.Context(), false); err != nil || len(reply.NeedRestart) != 1 {
		t.Errorf("got %v, %v", reply, err)
	}
}

func TestAnOpenStatusShowsNoVariable(t *testing.T) {
	quoted := failure.New(failure.ApplyFailed, "bad key shared-key").With("var.psk is shared-key")
	status, err := json.Marshal(newServer(t, "0.0.0.0").describe(&call{statusOnly: "it has no token"}, controller.Status{
		Task:  config.Task{Variables: map[string]string{"psk": `"shared-key"`}},
		Error: quoted, Hold: &state.Hold{Reason: quoted, Plan: &state.Plan{Text: "shared-key"}},
		Recent: []state.Run{{Error: quoted, Attempts: []state.Attempt{{Error: quoted}}}},
	}, true, true))
	testenv.Must(t, err)
	if strings.Contains(string(status), "shared-key") || !strings.Contains(string(status), "bad key") {
		t.Errorf("%s", status)
	}
}

// FuzzTaskRequest checks that a body is refused as a bad request, or else gives
// a task that stays in its own folder and whose variables are plain values.
func FuzzTaskRequest(f *testing.F) {
	f.Add(`{"task": {"name": "a", "module": "m", "condition": {"services": {"regexp": ".*"}}, "variables": {"a": "{b = [1, \"c\"]}"}}}`)
	f.Add(`{"task": {"name": "a", "module": "m", "condition": {"schedule": {"cron": "0 0 L * *"}}, "module_input": {"consul_kv": {"path": "p"}}}}`)
	f.Add(`{"task": {"name": "../a", "retry": {"min": "1s", "on": ["x"]}, "guard": {"max_destroy": 1}}} {}`)
	s := newServer(f, "127.0.0.1")
	f.Fuzz(func(t *testing.T, body string) {
		answer := httptest.NewRecorder()
		c := &call{ResponseWriter: answer, Request: httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/v1/tasks?run=inspect", nil), body: []byte(body)}
		_, task, _, err := s.taskRequest(c)
		if err != nil {
			s.fail(c, err)
			if answer.Code >= http.StatusInternalServerError || !json.Valid(answer.Body.Bytes()) {
				t.Fatal(answer.Code, answer.Body)
			}
			return
		}
		if filepath.Dir(task.WorkingDir) != s.Controller.Config().WorkingDir {
			t.Fatal("the task works in", task.WorkingDir)
		}
		for name, text := range task.Variables {
			if _, err := config.ParseValue(text); err != nil {
				t.Fatal(name, text, err)
			}
		}
	})
}

func TestARequestWaitsForOwnersButNotLongForNone(t *testing.T) {
	s := newServer(t, "127.0.0.1")
	synctest.Test(t, func(t *testing.T) {
		c := &call{Request: httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", nil)}
		owners := 0
		err := s.forwardToOwner(c, "web", func() error {
			if owners++; owners == 3 {
				return nil
			}
			time.Sleep(2 * ownerTimeout)
			return controller.ErrMoved
		}, nil)
		if err != nil {
			t.Errorf("after %d slow owners: %v", owners, err)
		}

		begun := time.Now()
		err = s.forwardToOwner(c, "web", func() error {
			time.Sleep(peerTimeout) // as a member does whose Consul hangs
			return errNoOwner
		}, nil)
		if waited := time.Since(begun); !errors.Is(err, errNoOwner) || waited < ownerTimeout || waited > ownerTimeout+peerTimeout {
			t.Errorf("with no owner: %v after %s", err, waited)
		}
	})
}
