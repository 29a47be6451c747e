package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/api"

	"github.com/lockstep-sync/lockstep/e2e/device"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

// useExample copies an example into the site, and sets the environment that its reader would have.
func (s *site) useExample(name string) {
	if name != "" {
		must(s.t, os.CopyFS(s.dir, os.DirFS(filepath.Join("../examples", name))))
		s.write("conf/example.hcl", s.read("lockstep.hcl"))
		s.write("conf/port.hcl", fmt.Sprint("port = ", s.port))
	}
	s.env = append(s.env, "CONSUL_HTTP_ADDR="+s.address, "PATH="+examplePath())
}

func examplePath() string {
	return strings.Join([]string{built, os.Getenv("PATH"), filepath.Join(testenv.Root(), ".tools", "bin")}, ":")
}

func fetch(t *testing.T, url string) (string, error) {
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	must(t, err)
	req.Close = true
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}

func TestExampleNginxTrafficFollowsConsul(t *testing.T) {
	s := newSite(t)
	s.useExample("nginx")
	front := testenv.Address(testenv.Port(t))
	s.write("nginx.conf", strings.Replace(s.read("nginx.conf"), "127.0.0.1:8080", front, 1))
	if os.Geteuid() == 0 { // nginx would switch to a user that may not exist
		s.write("nginx.conf", "user root;\n"+s.read("nginx.conf"))
	}
	s.spawn(s.command(testenv.Program(t, "nginx"), "-p", s.dir, "-e", "stderr", "-c", "nginx.conf"))

	instances := map[string]testenv.Instance{}
	for _, name := range []string{"blue", "green"} {
		backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, name) }))
		t.Cleanup(backend.Close)
		instances[name] = testenv.Instance{Service: "web", ID: name, Address: "127.0.0.1", Port: backend.Listener.Addr().(*net.TCPAddr).Port}
		s.consul.Register(instances[name])
	}
	awaitTraffic := func(want map[string]bool) {
		eventually(t, func() error {
			answers := map[string]bool{}
			for range 8 {
				answer, err := fetch(t, "http://"+front)
				if err != nil {
					return err
				}
				answers[answer] = true
			}
			return differ(answers, want)
		})
	}
	s.start()
	awaitTraffic(map[string]bool{"blue": true, "green": true})
	failed := instances["blue"]
	failed.Status = "critical"
	s.consul.Register(failed)
	awaitTraffic(map[string]bool{"green": true})
}

func TestExampleFirewall(t *testing.T) {
	s := newSite(t)
	s.useExample("firewall")
	s.consul.Put("firewall/groups/app-billing", `["10.1.0.0/16"]`)
	for _, name := range []string{"app-billing", "app-shop", "app-mail", "other"} {
		s.consul.Add(name, name)
	}
	d := s.start()
	equal(t, "groups", d.awaitRuns("address-groups", 1).Counts.Add, 3)
	contains(t, s.run(0, "terraform", "-config-dir=conf", "address-groups", "show", "-no-color"), "app-billing", "10.1.0.0/16")
	s.consul.Intend("app-shop", "app-billing")
	s.consul.Intend("other", "app-billing")
	eventually(t, func() error {
		return differ(string(get[api.Reply](d, "/v1/tasks/rules/outputs").Outputs["rules"].Value), `["accept app-shop to app-billing"]`)
	})
	s.consul.Remove("app-billing", "app-shop", "app-mail")
	d.awaitHold("address-groups", failure.GuardTripped)
}

func TestExamplePipelineOnTheStarter(t *testing.T) {
	s := newSite(t)
	s.useExample("")
	s.run(0, "init")
	contains(t, s.run(11, "init"), "already exists")
	pipeline := filepath.Join(testenv.Root(), "examples/ci/pipeline")
	contains(t, s.expect(0, s.command(pipeline, "plan")).Output(), "will be created", "changes the infrastructure")
	contains(t, s.read("plan.md"), "1 task would change", "will be created")
	s.expect(0, s.command(pipeline, "apply"))
	contains(t, s.read("result.json"), `"success": true`, `"add": 1`)
	must(t, os.RemoveAll(s.path("sync-tasks")))
	contains(t, s.expect(0, s.command(pipeline, "plan")).Output(), "Nothing would change")
}

func TestDemo(t *testing.T) {
	t.Parallel()
	s := siteOn(t, &testenv.Consul{}, &device.Device{})
	s.useExample("")
	s.env = append(s.env, fmt.Sprint("DEMO_PORTS=", s.port, testenv.Port(t), testenv.Port(t), testenv.Port(t)))
	output := s.expect(0, s.command(filepath.Join(testenv.Root(), "examples/demo/run"), filepath.Join(built, "lockstep"))).Output()
	contains(t, output, "/ui/", "10.0.0.3:8080 is live in web-pool.", "web-2 is gone.", "server web-3 10.0.0.3:8080 weight 100", "server web-2 10.0.0.2:8080 weight 0", "instance_quarantined", "guard_tripped", "left ")
}
