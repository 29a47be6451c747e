package e2e

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/e2e/device"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

func poolRequest(name, more string) string {
	return fmt.Sprintf(`{"task": {"name": %q, "module": "./pool", "providers": ["device"], "condition": {"services": {"names": [%[1]q]}}%s}}`, name, more)
}

func TestTheAPIHasTheShapesThatCTSsClientsRead(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web"), pool("off", "enabled = false"))
	d := s.inStep("a")
	s.consul.Add("api", "x")

	equal(t, "health", d.ask(200, "GET", "/v1/health", ""), "{}\n")
	contains(t, d.ask(200, "GET", "/v1/status", ""), `"status":{"critical":0,"errored":0,"successful":1,"unknown":1}`, `"enabled":{"false":1,"true":1}`)
	contains(t, d.ask(200, "GET", "/v1/status/tasks?include=events&status=successful", ""),
		`"events_url":"/v1/status/tasks/web?include=events"`, `"error":null`, `"config":{"providers":["device"],"services":["web"],"source":"./pool"}`)
	contains(t, d.ask(200, "GET", "/v1/status/tasks/off", ""), `"events_url":""`, `"phase":"disabled"`)
	contains(t, d.ask(200, "GET", "/v1/status/cluster", ""), `"leader":true`)
	contains(t, d.ask(200, "GET", "/v1/openapi.yaml", ""), "openapi: 3")

	contains(t, d.ask(200, "POST", "/v1/tasks?run=inspect", poolRequest("api", "")), `"changes_present":true`, "will be created")
	d.ask(404, "GET", "/v1/tasks/api", "")
	d.ask(201, "POST", "/v1/tasks?run=now", poolRequest("api", ""))
	equal(t, "members", s.members(), []string{"a", "x"})
	d.ask(400, "POST", "/v1/tasks", poolRequest("api", ""))
	equal(t, "tasks", len(get[api.Reply](d, "/v1/tasks").Tasks), 3)

	// What a GET gives can be sent back, and changes nothing.
	configured := get[api.Reply](d, "/v1/tasks/api")
	d.ask(200, "PUT", "/v1/tasks/api", d.ask(200, "GET", "/v1/tasks/api", ""))
	equal(t, "task", get[api.Reply](d, "/v1/tasks/api").Task, configured.Task)

	s.consul.Add("off", "o")
	contains(t, d.ask(200, "PATCH", "/v1/tasks/off?run=inspect", `{"enabled": true}`), `{"inspect":{"changes_present":true`)
	d.ask(400, "POST", "/v1/tasks/off/run", "")
	equal(t, "patch", d.ask(200, "PATCH", "/v1/tasks/off?run=now", `{"enabled": true}`), "{}\n")
	equal(t, "members", s.members(), []string{"a", "o", "x"})
	d.ask(202, "POST", "/v1/tasks/off/run", "")
	id := d.runs("web")[0].ID
	d.ask(200, "GET", "/v1/tasks/web/runs/"+id, "")
	contains(t, d.ask(200, "GET", "/v1/tasks/web/runs/"+id+"/log", ""), "Creation complete")

	d.ask(202, "DELETE", "/v1/tasks/api", "")
	eventually(t, func() error { return differ(len(d.statuses()), 2) })
	equal(t, "a deleted task's state", len(s.state("api")), 1)
	broken := strings.Replace(poolRequest("broken", ""), "./pool", "./broken", 1)
	contains(t, d.ask(400, "POST", "/v1/tasks?run=now", broken), "does not exist")
	s.write("broken/main.tf", "resource {")
	contains(t, d.ask(500, "POST", "/v1/tasks?run=now", broken), "was not created", "module_invalid")

	for _, bad := range []struct {
		status             int
		method, path, body string
	}{
		{404, "GET", "/v1/nothing", ""}, {404, "GET", "/v1/status/tasks/nope", ""}, {404, "DELETE", "/v1/tasks/nope", ""},
		{404, "GET", "/v1/tasks/web/runs/nope/log", ""}, {405, "DELETE", "/v1/status", ""}, {400, "GET", "/v1/status/tasks?status=fine", ""},
		{400, "PATCH", "/v1/tasks/web", `{}`}, {400, "PATCH", "/v1/tasks/web?run=later", `{"enabled": true}`},
		{400, "POST", "/v1/tasks/web/approve", ""}, {400, "PUT", "/v1/tasks/web", poolRequest("other", "")},
		{400, "POST", "/v1/tasks", `{"task": `}, {400, "POST", "/v1/tasks", poolRequest("../out", "")},
		{400, "POST", "/v1/tasks", poolRequest("x", `, "working_dir": "elsewhere"`)},
		{400, "POST", "/v1/tasks", poolRequest("x", `, "variable_files": ["conf/1-base.hcl"]`)},
		{400, "POST", "/v1/tasks", poolRequest("x", `, "variables": {"a": "1\n}\nresource \"x\" \"y\" {"}`)},
		{400, "POST", "/v1/tasks", poolRequest("x", `, "variables": {"a = 1 #": "1"}`)},
		{400, "POST", "/v1/tasks", poolRequest("x", `, "variables": {"a": "file(\"conf/1-base.hcl\")"}`)},
	} {
		contains(t, d.ask(bad.status, bad.method, bad.path, bad.body), `{"error":{"message":`, `"request_id"`)
	}

	sized := func(size int) string {
		body := poolRequest("large", `, "enabled": false, "description": "@"`)
		return strings.Replace(body, "@", strings.Repeat("x", size-len(body)+1), 1)
	}
	d.ask(413, "POST", "/v1/tasks", sized(1<<20+1))
	d.ask(201, "POST", "/v1/tasks", sized(1<<20))
}

func TestDisableAndDeleteWaitForTheRun(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web"))
	d := s.inStep("a")
	open := s.holdRunAt("create", "b")
	logs := s.spawn(s.lockstep("task", "logs", "-follow", "web", d.status("web").CurrentRun))
	s.awaitOutput(logs, "Creating...")
	s.run(0, "task", "disable", "web")
	s.run(0, "task", "delete", "-auto-approve", "web")
	equal(t, "phase", d.status("web").Phase, controller.Running)
	open()
	equal(t, "the follower's exit code", logs.Wait(), 0)
	eventually(t, func() error { return differ(len(d.statuses()), 0) })
	equal(t, "objects in the state", len(s.state("web")), 2)
}

func TestReload(t *testing.T) {
	s := newSite(t)
	s.consul.Add("new", "n")
	s.configure(pool("web"), pool("old"))
	d := s.inStep("a")

	s.configure(pool("new"), `token = "a-secret-in-the-wrong-place"`)
	refusal := s.run(11, "reload")
	contains(t, refusal, "the old one goes on", "2-test.hcl")
	lacks(t, refusal+d.Output(), "a-secret-in-the-wrong-place")
	equal(t, "tasks", len(d.statuses()), 2)

	s.configure(pool("web"), pool("new"), `log_level = "debug"`, `history = 7`)
	d.Signal(syscall.SIGHUP)
	equal(t, "trigger", func() state.TriggerKind {
		s.awaitMembers("a", "n")
		return d.awaitRuns("new", 1).Trigger.Kind
	}(), state.TriggerConfig)
	contains(t, d.Output(), "[DEBUG]", `need a restart: settings=["history"]`)
	d.ask(404, "GET", "/v1/tasks/old", "")
	equal(t, "runs of the task that did not change", len(d.runs("web")), 1)

	s.write("conf/1-base.hcl", strings.Replace(s.read("conf/1-base.hcl"), `{ url =`, `{ zones = ["z"], url =`, 1))
	s.run(0, "reload")
	d.awaitRuns("web", 2)
	contains(t, s.device.Calls("configure"), `zones`)
}

func TestLoopbackRefusesOtherOriginsAndNames(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web", "enabled = false"))
	d := s.start()
	d.header = http.Header{"Origin": {"https://elsewhere.test"}}
	d.ask(403, "DELETE", "/v1/tasks/web", "")
	d.header = http.Header{"Host": {"rebound.test"}}
	d.ask(403, "GET", "/v1/tasks", "")
	d.ask(200, "GET", "/v1/health", "")
}

func TestTokenAndMutualTLS(t *testing.T) {
	s := newSite(t)
	server, client := testenv.NewCertificate(t, s.dir, "server"), testenv.NewCertificate(t, s.dir, "client")
	s.write("token", "first-api-token\n")
	s.configure(pool("web", "enabled = false"), `id = "me"`, `api_token_file = "token"`, `consul { service_registration { enabled = true } }`,
		`tls { cert = "server.crt", key = "server.key", verify_incoming = true, ca_cert = "client.crt" }`)
	d := s.start()
	d.url = "https://" + testenv.Address(s.port)
	trust := func(certificates ...tls.Certificate) {
		d.client = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: server.Pool, Certificates: certificates}}}
	}

	trust()
	d.ask(200, "GET", "/v1/health", "")
	d.header.Set("Authorization", "Bearer first-api-token")
	contains(t, d.ask(401, "GET", "/v1/status", ""), "client certificate")
	trust(client.Pair)
	d.ask(200, "GET", "/v1/tasks", "")

	server = testenv.NewCertificate(t, s.dir, "server")
	s.write("token", "second-api-token")
	d.ask(200, "POST", "/v1/reload", "")
	trust(client.Pair)
	contains(t, d.ask(401, "GET", "/v1/tasks", ""), "bearer token")
	s.env = []string{"CTS_ADDRESS=" + d.url, "CTS_CACERT=server.crt", "CTS_CLIENT_CERT=client.crt", "CTS_CLIENT_KEY=client.key", "LOCKSTEP_TOKEN=second-api-token"}
	contains(t, s.run(0, "task", "list"), "web")

	// The registered check passes with neither a token nor a certificate.
	registered := func() error {
		entries, _, err := s.consul.Health().Service("consul-terraform-sync", "cts", true, nil)
		must(t, err)
		return holds(len(entries) == 1 && entries[0].Service.ID == "me", "passing: %s", spell(entries))
	}
	eventually(t, registered)
	must(t, s.consul.Agent().ServiceDeregister("me"))
	eventually(t, func() error { _, _, err := s.consul.Agent().Service("me", nil); return err })
	d.stop()
	services, err := s.consul.Agent().Services()
	must(t, err)
	equal(t, "services after a stop", len(services), 0)
}

func TestConsulOverTLSWithBasicAuthAndNamespaces(t *testing.T) {
	t.Parallel()
	certificate, port := testenv.NewCertificate(t, t.TempDir(), "consul"), testenv.Port(t)
	s := siteOn(t, testenv.StartConsul(t, fmt.Sprintf(`ports { https = %d } cert_file = %q key_file = %q ca_file = %[2]q verify_incoming_https = true`,
		port, certificate.CertFile, certificate.KeyFile)), device.Start(t))
	s.consul.Add("web", "a")
	s.address = testenv.Address(port)
	s.configure(pool("web"), fmt.Sprintf(`consul { tls { ca_cert = %q, cert = %[1]q, key = %q } }`, certificate.CertFile, certificate.KeyFile))
	s.once(0)
	s.configure(pool("web"), fmt.Sprintf(`consul { tls { cert = %q, key = %q } }`, certificate.CertFile, certificate.KeyFile))
	contains(t, s.doctor(11)["consul"], "TLS handshake")

	var asked testenv.Buffer
	s.proxied().Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if user, password, _ := r.BasicAuth(); user != "ann" || password != "basic-secret" {
			w.WriteHeader(http.StatusUnauthorized)
			return true
		}
		query := r.URL.Query()
		fmt.Fprintln(&asked, r.URL.Path, query.Get("dc"), query.Get("ns"))
		query.Del("ns") // which this Consul lacks
		r.URL.RawQuery = query.Encode()
		return false
	})
	s.configure(task("web", "./pool", `providers = ["device"]`, `condition "services" { names = ["web"], datacenter = "dc1", namespace = "shop" }`),
		`consul { auth { username = "ann", password = "basic-secret" } }`)
	s.consul.Add("web", "b")
	equal(t, "changes", s.once(0).Counts, state.Counts{Add: 1})
	contains(t, asked.String(), "/v1/health/service/web dc1 shop")
}
