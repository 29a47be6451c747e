package e2e

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"

	"github.com/lockstep-sync/lockstep/internal/api"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/notify"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

var screenshots = flag.String("screenshots", "", "save pictures of the dashboard in this folder")

func TestNotificationsAndMetricsFollowEachChangeOfCondition(t *testing.T) {
	s := newSite(t)
	var hooks, slack testenv.Buffer
	var refused atomic.Bool
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		switch {
		case r.URL.Path == "/slack":
			fmt.Fprintln(&slack, string(body))
		case r.URL.Path != "/hook":
			w.WriteHeader(http.StatusForbidden)
		case !refused.Swap(true):
			w.WriteHeader(http.StatusBadGateway)
		default:
			fmt.Fprintln(&hooks, string(body))
		}
	}))
	t.Cleanup(receiver.Close)
	s.configure(pool("web", `guard { max_destroy = 0 }`, `drift { interval = "1s", action = "report" }`), fmt.Sprintf(`
notify "webhook" { url = "%[1]s/hook" }
notify "webhook" { url = "%[1]s/very-secret-path" }
notify "slack" { url = "%[1]s/slack", events = ["failed"] }`, receiver.URL))
	d := s.inStep("a")

	s.failing("create", -1, "Throttling <!channel>")
	s.consul.Add("web", "b")
	d.await("web", func(s api.TaskStatus) bool { return len(s.Events) >= 4 })
	s.device.Inject(nil)
	d.awaitRuns("web", 5)
	s.device.Remove("a")
	d.await("web", func(s api.TaskStatus) bool { return s.Drift != nil })
	s.consul.Remove("b")
	d.awaitHold("web", failure.GuardTripped)

	eventually(t, func() error {
		var got []string
		for line := range strings.Lines(hooks.String()) {
			var e notify.Event
			must(t, json.Unmarshal([]byte(line), &e))
			contains(t, e.Link, d.url+"/ui/#/tasks/web/runs/"+e.RunID)
			got = append(got, strings.TrimSpace(e.Kind+" "+string(e.Code)))
		}
		return differ(got, []string{"failed rate_limited", "recovered", "drifted", "held guard_tripped"})
	})
	equal(t, "Slack messages", strings.Count(slack.String(), "\n"), 1)
	contains(t, slack.String(), "rate_limited", `lt;!channel`)
	contains(t, d.Output(), "could not be delivered")
	lacks(t, d.Output(), "very-secret-path")

	metrics := d.ask(200, "GET", "/metrics", "")
	contains(t, metrics, `lockstep_runs_total{code="",result="succeeded",task="web"} 3`, `lockstep_runs_total{code="rate_limited",result="failed",task="web"}`,
		`lockstep_holds_total{code="guard_tripped",task="web"} 1`, `lockstep_task_held{task="web"} 1`, `lockstep_drift_detected_total{task="web"} 1`,
		`lockstep_change_to_applied_seconds_count{task="web"} 1`, "lockstep_watches 1", "lockstep_queue_depth 0")
	promtool := testenv.Program(t, "promtool")
	check := s.command(promtool, "check", "metrics")
	check.Stdin = strings.NewReader(metrics)
	s.expect(0, check)
	alerts := filepath.Join(testenv.Root(), "packaging/prometheus")
	s.expect(0, s.command(promtool, "check", "rules", filepath.Join(alerts, "alerts.yml")))
	s.expect(0, s.command(promtool, "test", "rules", filepath.Join(alerts, "alerts_test.yml")))
	rules, err := os.ReadFile(filepath.Join(alerts, "alerts.yml"))
	must(t, err)
	contains(t, metrics, regexp.MustCompile(`lockstep_\w+`).FindAllString(string(rules), -1)...)

	s.run(0, "task", "delete", "-auto-approve", "web")
	eventually(t, func() error {
		return holds(!strings.Contains(d.ask(200, "GET", "/metrics", ""), `task="web"`), "its series remain")
	})
}

// browser is a page in headless Chromium. A script error or a breach of the
// content security policy fails the test.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func openBrowser(t *testing.T) browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(testenv.Program(t, "chromium")), chromedp.WindowSize(1200, 700),
		chromedp.WSURLReadTimeout(2*time.Minute), chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	chromedp.ListenTarget(ctx, func(event any) {
		switch e := event.(type) {
		case *runtime.EventExceptionThrown:
			t.Errorf("script error: %s", spell(e))
		case *log.EventEntryAdded:
			if e.Entry.Source == log.SourceSecurity {
				t.Errorf("security: %s", e.Entry.Text)
			}
		}
	})
	return browser{t, ctx}
}

func (b browser) do(actions ...chromedp.Action) {
	b.t.Helper()
	must(b.t, chromedp.Run(b.ctx, actions...))
}

func (b browser) eval(script string) (result string) {
	b.t.Helper()
	b.do(chromedp.Evaluate("String("+script+")", &result))
	return result
}

func (b browser) await(texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		eventually(b.t, func() error {
			page := b.eval("document.body.innerText")
			return holds(strings.Contains(page, text), "no %q in:\n%s", text, page)
		})
	}
}

// press works a control from the keyboard.
func (b browser) press(selector string) {
	b.t.Helper()
	eventually(b.t, func() error {
		return differ(b.eval(fmt.Sprintf("(e => (e?.focus(), e === document.activeElement))(document.querySelector(%q))", selector)), "true")
	})
	b.do(chromedp.KeyEvent("\r"))
}

func (b browser) screenshot(name string) {
	if *screenshots != "" {
		var picture []byte
		b.do(chromedp.FullScreenshot(&picture, 100))
		must(b.t, os.WriteFile(filepath.Join(*screenshots, name+".png"), picture, 0o644))
	}
}

func TestDashboard(t *testing.T) {
	s := newSite(t)
	const markup = "<img src=x onerror=alert(1)>"
	s.write("token", "dashboard-token")
	for _, name := range []string{"api-pool", "dns-records", "edge-firewall"} {
		s.consul.Add(name, name+"-1")
	}
	s.consul.Register(testenv.Instance{Service: "web", ID: "a", Port: 80, Tags: []string{markup}})
	s.consul.Add("web", "b")
	s.device.Inject(func(r device.Request) device.Fault {
		if r.Op == "create" && r.Name == "edge-firewall-1" {
			return device.Fault{Error: "403 Forbidden: the API key has expired"}
		}
		return device.Fault{}
	})
	s.configure(`api_token_file = "token"`, pool("api-pool"), pool("dns-records"), pool("edge-firewall"), pool("legacy-vpn", "enabled = false"),
		pool("web", `guard { max_destroy = 0 }`, `description = "The pool behind the shop's load balancer"`))
	d := s.start()
	d.header.Set("Authorization", "Bearer dashboard-token")
	d.awaitRuns("web", 1)
	for i := 2; i <= 3 || *screenshots != "" && i < 12; i++ {
		s.consul.Add("api-pool", fmt.Sprint("api-pool-", i))
		d.ask(200, "POST", "/v1/tasks/api-pool/run?wait=true", "")
	}

	b := openBrowser(t)
	b.do(chromedp.Navigate(d.url + "/ui"))
	b.await("needs its API token")
	b.do(chromedp.KeyEvent("dashboard-token\r"))
	s.consul.Remove("b")
	b.await("Consul is healthy", "1 failing, 1 held, 2 in step, 1 disabled", "provider_auth")
	const order = `[...document.querySelectorAll("tbody a")].map(a => a.textContent)`
	equal(t, "order", b.eval(order), "edge-firewall,web,api-pool,dns-records,legacy-vpn")
	b.screenshot("dashboard")
	b.do(chromedp.KeyEvent("/held"))
	equal(t, "filtered", b.eval(order+" + location.hash"), "web#/?q=held")

	b.press("#task-web")
	b.await("guard_tripped", `member["b"] will be destroyed`, markup)
	equal(t, "images in the page", b.eval(`document.querySelectorAll("main img").length`), "0")
	b.screenshot("task")
	b.do(chromedp.EmulateViewport(375, 700), emulation.SetEmulatedMedia().WithFeatures([]*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: "dark"}}))
	equal(t, "it fits a phone", b.eval("document.documentElement.scrollWidth <= 375"), "true")
	equal(t, "it is dark", b.eval("getComputedStyle(document.body).backgroundColor"), "rgb(18, 21, 27)")
	b.screenshot("task-phone")
	b.press("#reject")
	b.await("Rejected by dashboard")

	reached, open := s.gate("delete", "b")
	b.press("button.primary")
	reached()
	b.do(chromedp.Navigate(d.url + "/ui/?shared#/tasks/web/runs/" + d.status("web").CurrentRun))
	b.await("Destroying...", "running")
	open()
	b.await("Destruction complete", "succeeded", "Approved by")
	b.screenshot("run-phone")

	b.press(`nav a[href="#/tasks/web"]`)
	b.press("#run")
	d.awaitRuns("web", 4)
	b.press("#toggle")
	b.await("disabled")
	b.press(`nav a`)
	b.await("2 disabled")
	equal(t, "it fits a phone", b.eval("document.documentElement.scrollWidth <= 375"), "true")
	b.screenshot("dashboard-phone")
	d.stop()
	b.await("Lost the daemon")
}
