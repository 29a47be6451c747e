package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/lockstep-sync/lockstep/internal/failure"
)

func TestARequestDuringAnOutageIsRefused(t *testing.T) {
	s := newSite(t)
	proxy := s.proxied()
	s.configure(pool("web"))
	d := s.inStep("a")
	proxy.Cut()
	d.awaitError("web", failure.ConsulUnreachable)
	contains(t, d.ask(500, "POST", "/v1/tasks/web/run", ""), "consul_unreachable", "not accepted")
	proxy.Restore()
	d.awaitRuns("web", 1)
	d.ask(200, "POST", "/v1/tasks/web/run?wait=true", "")
}

func TestRunNowCausesOneRun(t *testing.T) {
	s := newSite(t)
	s.consul.Add("new", "n")
	owner, stranger := s.pair()
	owner.ask(201, "POST", "/v1/tasks?run=now", poolRequest("new", "")) // it goes to the other member
	for i, d := range []*daemon{owner, stranger} {
		d.ask(200, "PUT", "/v1/tasks/new?run=now", poolRequest("new", fmt.Sprintf(`, "description": "%d"`, i)))
	}
	stranger.awaitShares(map[string]int{"one": 1, "two": 1})
	equal(t, "runs", len(stranger.runs("new")), 3)
}

func TestADestroysHookMayUseTheState(t *testing.T) {
	s := newSite(t)
	s.write("hook", fmt.Sprintf("#!/bin/sh\ncd ../..\n%s terraform -config-dir=conf web state list > listed || exit\ntest ! -e regret || %[1]s terraform -config-dir=conf web apply -auto-approve\n",
		filepath.Join(built, "lockstep")))
	s.configure(pool("web", `lock { timeout = "5s" }`, `after_apply { command = ["./hook"] }`))
	d := s.inStep("a")
	contains(t, s.read("listed"), `member["a"]`)

	// What is made between the destroy and the removal keeps its state.
	s.write("regret", "")
	contains(t, s.run(11, "task", "delete", "-destroy", "-auto-approve", "web"), "still holds 1 resources", "The task is not deleted")
	equal(t, "objects in the state", len(s.state("web")), 1)

	must(t, os.Remove(s.path("regret")))
	s.run(0, "task", "delete", "-destroy", "-auto-approve", "web")
	equal(t, "listed", s.read("listed"), "")
	equal(t, "members", s.members(), nil)
	eventually(t, func() error { return differ(len(d.statuses()), 0) })
	equal(t, "the state", s.consul.Get(stateKey("web")), nil)
}

func TestAnEditFailsIfItsLockIsLost(t *testing.T) {
	s := newSite(t)
	proxy := s.proxied()
	d := s.join("one", proxy.Address, pool("web"))
	d.awaitShares(map[string]int{"one": 1})

	// The session ends just as the write is on its way.
	proxy.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		if bytes.Contains(body, []byte("overrides/web/")) {
			sessions, _, _ := s.consul.Session().List(nil)
			for _, session := range sessions {
				_, _ = s.consul.Session().Destroy(session.ID, nil) // or else the edit passes, and the test fails
			}
		}
		return false
	})
	contains(t, d.ask(500, "PATCH", "/v1/tasks/web", `{"enabled": false}`), string(failure.SessionInvalidated))
	keys, _, err := s.consul.KV().Keys("", "", nil)
	must(t, err)
	lacks(t, keys, "overrides/")
}
