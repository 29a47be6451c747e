//go:build full

package e2e

import (
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

// behindNginx serves the daemon under /lockstep/, and returns the address of that. It cuts off an answer that is silent for 3 s.
func (s *site) behindNginx() string {
	front, user := testenv.Address(testenv.Port(s.t)), ""
	if os.Geteuid() == 0 { // nginx would switch to a user that may not exist
		user = "user root;"
	}
	s.write("nginx.conf", fmt.Sprintf(`%s daemon off; pid nginx.pid; error_log stderr; events {}
http {
  access_log off; client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
  server {
    listen %s;
    location /lockstep/ { proxy_pass http://%s/; proxy_read_timeout 3s; }
  }
}`, user, front, testenv.Address(s.port)))
	s.spawn(s.command(testenv.Program(s.t, "nginx"), "-p", s.dir, "-e", "stderr", "-c", "nginx.conf"))
	return "http://" + front + "/lockstep/"
}

func (d *daemon) currentRun(task string) string {
	return d.await(task, func(s api.TaskStatus) bool { return s.CurrentRun != "" }).CurrentRun
}

func TestTheDashboardBehindAProxyFollowsAKilledRun(t *testing.T) {
	s := newSite(t)
	s.configure(s.tokens(), "history = 3", "provider_host = false", pool("web"), `driver "terraform" { backend "local" {} }`)
	front := s.behindNginx()
	s.consul.Add("web", "a")
	d := s.start()
	d.as("admin")
	first := d.awaitRuns("web", 1).ID

	b := openBrowser(t)
	b.do(chromedp.Navigate(front + "#/tasks/web"))
	b.signIn("operate-secret")
	b.awaitBadge("in step")

	// A run that outlasts the proxy's patience is still reported.
	b.eval(`window.waited = 0, new PerformanceObserver((list) => waited += list.getEntries().filter((e) => e.name.includes("wait=true")).length).observe({type: "resource"})`)
	s.run(0, "pause", "-reason", "so that the button makes the run")
	b.await("has paused the task")
	s.consul.Add("web", "b")
	b.await("Instances (2)")
	reached, open := s.gate("create", "b")
	b.press("#run")
	b.press("#confirm")
	reached()
	eventually(t, func() error { return differ(b.eval("waited"), "1") })
	open()
	b.await("web: The run succeeded (+1 ~0 −0)")
	s.run(0, "resume")

	defer s.holdRunAt("create", "c")()
	killed := d.currentRun("web")
	b.goTo("/tasks/web/runs/" + killed)
	b.await(`member["c"]: Creating...`, "Still creating...") // the first line is ten seconds old by then
	d.killTree(d.Process)
	b.await("Lost the daemon")
	d = s.start()
	d.as("admin")
	b.awaitBadge("interrupted")
	b.await("the run was killed, so whatever it printed after", "In doubt")
	contains(t, s.run(0, "task", "logs", "web", killed), `member["c"]: Creating...`, "is missing")
	b.inspect("killed")

	eventually(t, func() error {
		status, answer := d.call("GET", "/v1/tasks/web/runs/"+first, "")
		return holds(status == http.StatusNotFound, "it is still kept: %s", answer)
	})
	b.goTo("/tasks/web/runs/" + first)
	b.await("Run of web", "That run is no longer kept")
	equal(t, "errors", b.all("#problem", "e.textContent"), "")
}

func TestTheDashboardOverTLSFollowsTheRunOfADeadMember(t *testing.T) {
	s := newSite(t)
	certificate := testenv.NewCertificate(t, s.dir, "server")
	settings := []string{pool("web"), pool("db"), fmt.Sprintf("tls { cert = %q, key = %q }", certificate.CertFile, certificate.KeyFile)}
	members := map[string]*daemon{"one": s.join("one", s.address, settings...), "two": s.join("two", s.address, settings...)}
	for _, member := range members {
		member.url = strings.Replace(member.url, "http:", "https:", 1)
		member.client = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: certificate.Pool}}}
	}
	owners := members["one"].awaitShares(map[string]int{"one": 1, "two": 1})
	owner, other := members[owners["web"]], members[owners["db"]]

	key := sha256.Sum256(certificate.Pair.Leaf.RawSubjectPublicKeyInfo)
	b := openBrowser(t, chromedp.Flag("ignore-certificate-errors-spki-list", base64.StdEncoding.EncodeToString(key[:])))
	b.open(other, "/tasks/web")
	b.press("#run")
	b.await("web: The run succeeded (no changes)")

	open := s.holdRunAt("create", "a")
	run := other.currentRun("web")
	b.goTo("/tasks/web/runs/" + run)
	b.await(`member["a"]: Creating...`, "Still creating...")
	owner.killTree(owner.Process)
	open()
	b.await("Its member does not answer", "the run's member does not answer, so whatever it printed after", `member["a"]: Creating...`)
	b.awaitBadge("unknown")
	b.inspect("silent")
	equal(t, "the tasks that why can't speak for", get[api.Stories](other, "/v1/instances?q=a").Silent, []string{"web"})

	testenv.Within(t, 2*time.Minute, func() error { return differ(b.all("#heading .badge", "e.textContent"), "interrupted") })
	b.await("the run was killed, so whatever it printed after", `member["a"]: Creating...`)
}
