package e2e

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"

	"github.com/lockstep-sync/lockstep/e2e/device"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

var screenshots = flag.String("screenshots", "", "save pictures of the dashboard in this folder")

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
	must(t, chromedp.Listen(ctx, func(event any) {
		switch e := event.(type) {
		case *runtime.EventExceptionThrown:
			t.Errorf("script error: %s", spell(e))
		case *log.EventEntryAdded:
			if e.Entry.Source == log.EntrySourceSecurity {
				t.Errorf("security: %s", e.Entry.Text)
			}
		}
	}))
	return browser{t, ctx}
}

func (b browser) do(actions ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	must(b.t, chromedp.Do(b.ctx, actions...))
}

func (b browser) eval(script string) string {
	b.t.Helper()
	result, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+script+")"))
	must(b.t, err)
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
		picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
		must(b.t, err)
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
	b.eval(`document.body.dispatchEvent(new KeyboardEvent("keydown", {key: "/", bubbles: true}))`)
	b.do(chromedp.KeyEvent("held"))
	equal(t, "filtered", b.eval(order+" + location.hash"), "web#/?q=held")

	b.press("#task-web")
	b.await("guard_tripped", `member["b"] will be destroyed`, markup, "The pool behind the shop's load balancer")
	equal(t, "images in the page", b.eval(`document.querySelectorAll("main img").length`), "0")
	b.screenshot("task")
	b.do(chromedp.EmulateViewport(375, 700))
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: "dark"}}})
	must(t, err)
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

	var many []string
	for i := range 1000 {
		many = append(many, pool(fmt.Sprint("t", i), "enabled = false"))
	}
	s.configure(append(many, `api_token_file = "token"`)...)
	d.ask(200, "POST", "/v1/reload", "")
	b.await("1000 disabled", "800 more tasks")
	t.Log("filtering 1,000 tasks took", b.eval(`(f => {
		const begun = performance.now();
		f.value = "t999";
		f.dispatchEvent(new Event("input"));
		return document.body.offsetHeight && performance.now() - begun;
	})(document.getElementById("filter"))`), "ms")
	equal(t, "filtered", b.eval(order), "t999")
	d.stop()
	b.await("Lost the daemon")
}
