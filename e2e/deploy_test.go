//go:build full

package e2e

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
)

// server is an instance of a web service. Its requests fail once it is stopped, and while the firewall has no rule for it.
type server struct {
	testenv.Instance
	http *httptest.Server
}

func (s *site) serve(id string) server {
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(100 * time.Millisecond)
		if !s.firewallAdmits(r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr).Port) {
			fmt.Fprint(w, "no rule for ", id)
			return
		}
		fmt.Fprint(w, "served by ", id)
	}))
	s.t.Cleanup(backend.Close)
	instance := testenv.Instance{Service: "web", ID: id, Address: "127.0.0.1", Port: backend.Listener.Addr().(*net.TCPAddr).Port}
	return server{instance, backend}
}

// firewallAdmits goes by the rules as they were last loaded.
func (s *site) firewallAdmits(port int) bool {
	return strings.Contains(s.read("loaded.nft"), fmt.Sprintf("dport %d ", port))
}

// Each old instance is stopped as soon as the balancer's configuration no longer has it.
func TestExampleHAProxyLosesNoRequestInARollingDeploy(t *testing.T) {
	s := newSite(t)
	s.useExample("haproxy")
	s.publishReal("local", "2.9.0")
	load := `after_apply { command = ["sh", "-c", "cp ../../rules.nft next.nft && mv next.nft ../../loaded.nft"] }`
	s.write("conf/example.hcl", regexp.MustCompile("# To load the rules.*").ReplaceAllString(s.read("lockstep.hcl"), load))
	front := testenv.Address(testenv.Port(t))
	s.write("haproxy.cfg", strings.Replace(s.read("haproxy.cfg"), "127.0.0.1:8080", front, 1))
	s.spawn(s.command(testenv.Program(t, "haproxy"), "-W", "-p", "haproxy.pid", "-f", "haproxy.cfg", "-f", "backend.cfg"))
	awaitBackend := func(servers []server, present bool) {
		eventually(t, func() error {
			backend := s.read("backend.cfg")
			wrong := slices.ContainsFunc(servers, func(v server) bool { return strings.Contains(backend, fmt.Sprintf(":%d ", v.Port)) != present })
			return holds(!wrong && backend != "", "the backend is:\n%s", backend)
		})
	}
	start := func(version string, from, n int) (servers []server) {
		for i := range n {
			servers = append(servers, s.serve(fmt.Sprint(version, from+i)))
			s.consul.Register(servers[i].Instance)
		}
		return servers
	}
	old := start("old-", 0, 20)
	d := s.start()
	request := func() error {
		answer, err := fetch(t, "http://"+front)
		return cmp.Or(err, holds(strings.HasPrefix(answer, "served by"), "the answer is %q", answer))
	}
	eventually(t, request)

	ctx, finish := context.WithCancel(t.Context())
	var background sync.WaitGroup
	defer background.Wait()
	defer finish()
	var served atomic.Int64
	for range 4 {
		background.Go(func() {
			for ; ctx.Err() == nil; served.Add(1) {
				if err := request(); err != nil {
					t.Errorf("a request has failed: %v", err)
					return
				}
			}
		})
	}
	flapper, bad := s.serve("flapper"), s.serve("bad")
	flapper.http.Close()
	flapping := flapper.Instance
	background.Go(func() {
		for i := 0; wait.Sleep(ctx, 200*time.Millisecond); i++ {
			flapping.Status = []string{"passing", "critical"}[i%2]
			_ = s.consul.TryRegister(flapping) // the deploy fails too if Consul does
		}
	})
	bad.Meta = map[string]string{"weight": "heavy"}
	s.consul.Register(bad.Instance)

	for wave := range 2 {
		leaving := old[wave*10:][:10]
		awaitBackend(start("new-", wave*10, 10), true)
		for _, v := range leaving {
			s.consul.Remove(v.ID)
		}
		awaitBackend(leaving, false)
		for _, v := range leaving {
			v.http.CloseClientConnections()
			v.http.Close()
		}
	}
	d.awaitStanding("haproxy", "bad", state.Quarantined)
	awaitBackend([]server{flapper, bad}, false)
	equal(t, "servers", strings.Count(s.read("backend.cfg"), "weight 100"), 20)
	eventually(t, func() error { return differ(s.firewallAdmits(old[19].Port), false) })
	t.Logf("%d requests were served, in %d runs", served.Load(), len(d.runs("haproxy")))
}
