//go:build full

package e2e

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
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
	lb := s.startHAProxy()
	load := `after_apply { command = ["sh", "-c", "cp ../../rules.nft next.nft && mv next.nft ../../loaded.nft"] }`
	s.write("conf/example.hcl", regexp.MustCompile("# To load the rules.*").ReplaceAllString(s.read("lockstep.hcl"), load))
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
	lb.sendTraffic()
	defer lb.stopTraffic()

	ctx, finish := context.WithCancel(t.Context())
	var background sync.WaitGroup
	defer background.Wait()
	defer finish()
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
}

func TestExampleShellDeployOutlastsARefusingDevice(t *testing.T) {
	s := newSite(t)
	lb := s.startRefusingHAProxy()
	s.buildWeb(s.path("bin"))
	s.env = append(s.env, "PATH="+s.path("bin")+":"+examplePath())
	t.Cleanup(func() { // the instances outlive the script
		files, _ := filepath.Glob(s.path("running/*"))
		for _, file := range files {
			if pid, err := strconv.Atoi(strings.TrimSpace(s.read("running/" + filepath.Base(file)))); err == nil {
				sigkill([]int{pid})
			}
		}
	})
	rolling := func(version string) *exec.Cmd {
		return s.command(filepath.Join(testenv.Root(), "examples/deploy/rolling"), version, fmt.Sprint(testenv.Port(t)), fmt.Sprint(testenv.Port(t)))
	}
	s.expect(0, rolling("v1"))
	lb.sendTraffic()
	defer lb.stopTraffic()

	var deploy *testenv.Process
	lb.refuseDuring(func() { deploy = s.spawn(rolling("v2")) })
	equal(t, "exit code", deploy.Wait(), 0)
	contains(t, deploy.Output(), "is live in firewall, haproxy.", "is gone.")
	lb.servesOnly("v2")
}

func TestExampleNomadDeployOutlastsARefusingDevice(t *testing.T) {
	s := newSite(t)
	lb := s.startRefusingHAProxy()
	n := s.startNomad(4)
	deploy := func(version string) {
		n.run("job", "run", "-detach", "-var", "version="+version, "-var", fmt.Sprint("lockstep_port=", s.port), filepath.Join(testenv.Root(), "examples/deploy/web.nomad.hcl"))
	}
	deploy("v1")
	n.await("deployments", "Status", "successful")
	lb.sendTraffic()
	defer lb.stopTraffic()

	lb.refuseDuring(func() { deploy("v2") })
	n.await("deployments", "Status", "successful", "successful")
	n.await("allocations", "ClientStatus", "complete", "complete", "running", "running")
	lb.servesOnly("v2")
}

func (s *site) buildWeb(dir string) {
	output, err := exec.CommandContext(s.t.Context(), "go", "build", "-o", filepath.Join(dir, "web"), "../examples/deploy/web").CombinedOutput()
	must(s.t, holds(err == nil, "go build: %v\n%s", err, output))
}
