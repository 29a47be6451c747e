//go:build full

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/e2e/device"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

// These pick the task page's instances, and give each one's ID and how the device has it.
const instanceRows, idAndPresence = "#instances tbody tr", `e.cells[1].textContent + " " + e.cells[4].firstChild.textContent`

func TestTheDashboardApprovesWhatWasRead(t *testing.T) {
	s := newSite(t)
	const markup = "<img src=x onerror=alert(1)>"
	proxy := s.proxied()
	s.configure(pool("web", `guard { max_destroy = 0 }`, `description = "The pool behind the shop's load balancer"`))
	d := s.inStep("b", "c")
	s.consul.Register(testenv.Instance{Service: "web", ID: "a", Port: 80, Tags: []string{markup}})
	s.awaitMembers("a", "b", "c")
	s.consul.Remove("c")
	s.consul.Add("web", "added")
	d.await("web", func(s api.TaskStatus) bool { return s.Hold != nil && s.Hold.Plan.Counts.Add == 1 && s.CurrentRun == "" })

	b := openBrowser(t)
	b.open(d, "/tasks/web")
	b.await("guard_tripped", markup, "not applied", `member["added"]`)
	b.awaitAll(instanceRows, idAndPresence, "added absent,c live,a live,b live")
	equal(t, "images in the page", b.all("main img", "e.src"), "")
	equal(t, "the plan", b.all(".changes li", "e.textContent"), `destroymodule.web.device_object.member["c"],createmodule.web.device_object.member["added"]`)
	b.press("summary")
	b.await(`member["c"] will be destroyed`)
	b.inspect("task")

	// A new plan does not slip under the button.
	s.consul.Remove("b")
	b.await("The plan has changed")
	equal(t, "decisions", b.all("#approve, #reject", "e.id"), "")
	b.doubleClick("#review")
	b.await(`member["b"]`)
	b.press("#reject")
	b.await("The plan is rejected", "Rejected by dashboard")

	// A held run's page has the buttons, and a rejected plan takes a second yes.
	b.open(d, "/tasks/web/runs/"+d.runs("web")[0].ID)
	b.press("#approve")
	b.await("has rejected this plan")
	b.press("#back")
	equal(t, "members", s.members(), []string{"a", "b", "c"})
	b.open(d, "/tasks/web")
	reached, open := s.gate("delete", "b")
	b.press("#comment")
	b.do(chromedp.KeyEvent("CHG-7"))
	b.press("#approve")
	b.press("#confirm")
	reached()
	b.await("a run is in progress", "Waiting for the result")
	b.awaitAll("#approve, #reject, #withdraw, #heading .badge", "e.textContent", "running")
	lacks(t, b.eval("document.body.innerText"), "no changes")
	b.press("#in-progress a")
	b.await("Destroying...")
	open()
	b.await("Destruction complete", "Approved plan", "Where the time went", "web: The run succeeded (+1 ~0 −2)")
	equal(t, "members", s.members(), []string{"a", "added"})
	b.inspect("run")
	b.awaitAll("#messages p", "e.textContent", "")

	b.open(d, "/why?q=b")
	b.await("came", "left", "approved by dashboard")
	b.inspect("why")
	b.open(d, "/audit")
	b.await("CHG-7", "reject")
	b.inspect("audit")

	// A double click is one run, which moves neither the focus nor the reader's place.
	b.open(d, "/tasks/web")
	b.await("Run now", "Instances (2)")
	runs := len(d.runs("web"))
	b.doubleClick("#run")
	b.await("The run succeeded (no changes)")
	equal(t, "runs", len(d.runs("web")), runs+1)
	b.resize(375, "dark")
	b.eval(`(e => (e.focus(), e.scrollIntoView()))([...document.querySelectorAll("#runs tbody a")].at(-2))`)
	b.eval("window.before = [document.activeElement, document.activeElement.getBoundingClientRect().y]")
	d.ask(200, "POST", "/v1/tasks/web/run?wait=true", "")
	b.awaitAll("#runs tbody", "e.children.length", fmt.Sprint(runs+2))
	const slack = "50" // pixels, for a line that wraps anew; a row is taller
	equal(t, "the focus and its place", b.eval("(e => e === before[0] && Math.abs(e.getBoundingClientRect().y - before[1]) < "+slack+")(document.activeElement)"), "true")

	proxy.Cut()
	d.awaitError("web", failure.ConsulUnreachable)
	b.press("#run")
	b.await("It is not known what this would destroy")
	b.press("#confirm")
	b.await("web: That failed")
	b.eval("scrollTo(0, 1e6)")
	equal(t, "the message is in view", b.eval(`(r => r.top >= 0 && r.bottom <= innerHeight)(document.querySelector("#messages").lastChild.getBoundingClientRect())`), "true")
}

func TestTheDashboardShowsWhatTheDeviceHasNow(t *testing.T) {
	s := newSite(t)
	s.write("pool/main.tf", statusModule)
	s.configure(pool("web", `guard { max_destroy = 0 }`, `instances { drain = "1h" }`))
	d := s.inStep("a", "b", "c")
	s.run(0, "pause", "-reason", "a switch is replaced")
	d.await("web", func(s api.TaskStatus) bool { return s.Gate != nil })
	s.consul.Remove("b")
	s.consul.Register(testenv.Instance{Service: "web", ID: "new", Port: 81})
	b := openBrowser(t)
	b.open(d, "/tasks/web")
	b.awaitAll(instanceRows, idAndPresence, "b live,new absent,a live,c live")
	b.inspect("paused")

	s.run(0, "resume")
	d.awaitHold("web", failure.GuardTripped)
	s.run(0, "task", "approve", "-auto-approve", "web")
	b.awaitAll(instanceRows, idAndPresence, "b draining,a live,c live,new live")
	b.await("has approved the removal of 1 instance")
	b.inspect("removal")
	b.press("#withdraw-removal")
	b.await("The approval is withdrawn")
	b.awaitAll("#removal", "e.id", "")
	equal(t, "the approved removal", d.status("web").Removal, nil)
}

func TestTheDashboardFindsAndGroupsTasks(t *testing.T) {
	s := newSite(t)
	tokens := s.tokens()
	for _, name := range []string{"webhook", "edge-firewall", "nightly", "app-shop", "app-mail"} {
		s.consul.Add(name, name+"-1")
	}
	s.consul.Register(testenv.Instance{Service: "web", ID: "first", Address: "10.1.2.3", Port: 80})
	s.device.Inject(func(r device.Request) device.Fault {
		if r.Op == "create" && r.Name == "edge-firewall-1" {
			return device.Fault{Error: "403 Forbidden: the API key has expired: " + strings.Repeat("0123456789", 9)}
		}
		return device.Fault{}
	})
	s.configure(tokens, pool("edge-firewall", `labels = { team = "edge" }`), pool("legacy-vpn", "enabled = false"),
		pool("webhook", `depends_on = ["dns-records"]`, `instances { drain = "1h" }`),
		task("dns-records", "./echo", `condition "services" { regexp = "^we.$" }`),
		task("nightly", "./echo", `condition "schedule" { cron = "@yearly" }`, `module_input "services" { names = ["nightly"] }`),
		"task_set \"pool\" {\nmodule = \"./echo\"\nfor_each \"service\" { regexp = \"^app-\" }\n}")
	d := s.start()
	d.as("admin")
	d.awaitRuns("nightly", 1)
	d.awaitRuns("webhook", 1)
	s.consul.Add("nightly", "nightly-2")
	s.consul.Remove("webhook-1")

	b := openBrowser(t)
	b.open(d, "/")
	b.signIn("“read-secret”")
	b.await("can't have the character “")
	b.signIn("wrong")
	b.await("does not take that token")
	b.signIn("read-secret")
	b.await("Consul is healthy", "1 failing, 1 change pending, 1 catching up, 3 in step, 1 disabled", "provider_auth", "after dns-records · 1 kept")
	const shown, name = ".tasks tbody a", "e.textContent"
	equal(t, "order", b.all(shown, name), "edge-firewall,nightly,webhook,dns-records,legacy-vpn")
	b.press("#set-pool button")
	b.awaitAll(".in-set a", name, "pool-app-mail,pool-app-shop")
	b.inspect("dashboard")

	for text, want := range map[string]string{
		"web": "dns-records", "10.1.2.3": "dns-records", "first": "dns-records", "nightly-2": "nightly", "edge-firewall-1": "edge-firewall",
		"team=edge": "edge-firewall", "disabled": "legacy-vpn", "hoo": "webhook", "pool shop": "pool-app-shop", "10.1.2": "",
	} {
		b.eval(`(f => (f.value = "", f.blur()))(document.getElementById("filter"))`)
		b.eval(`document.body.dispatchEvent(new KeyboardEvent("keydown", {key: "/", bubbles: true}))`)
		b.do(chromedp.KeyEvent(text))
		b.awaitAll("#findings", `e.textContent.includes("not been searched")`, "false")
		equal(t, "the tasks for "+text, b.all(shown, name), want)
	}

	b.open(d, "/tasks/webhook")
	b.await("Instances (1)", "the module ignores its status", "Runs after")
	equal(t, "a reader's buttons", b.all("main button", name), "")
	b.press("#sign-out")
	b.signIn("operate-secret")
	b.press("#toggle")
	b.await("webhook: It is disabled")
	b.open(d, "/")
	b.press("#many-pause")
	b.await("Pause 7 tasks")
	b.do(chromedp.KeyEvent("a switch is replaced\r"))
	b.await("All tasks are paused by dashboard (token operate at 127.0.0.1): a switch is replaced")
	d.ask(200, "POST", "/v1/pause", `{"reason": "another", "labels": {"team": "edge"}}`)
	b.press(`[id^="resume-"]`)
	b.press("#confirm")
	b.await("It has ended")
	equal(t, "pauses", len(get[api.Overall](d, "/v1/status").Pauses), 1)

	many := []string{tokens}
	for i := range 1000 {
		many = append(many, pool(fmt.Sprint("t", i), "enabled = false"))
	}
	s.configure(many...)
	d.ask(200, "POST", "/v1/reload", "")
	b.await("1000 disabled", "800 more tasks")
	for _, text := range []string{"t", "t999"} {
		t.Log("filtering 1,000 tasks took", b.eval(`(f => {
			const begun = performance.now();
			f.value = "`+text+`";
			f.dispatchEvent(new Event("input"));
			return document.body.offsetHeight && performance.now() - begun;
		})(document.getElementById("filter"))`), "ms")
	}
	equal(t, "filtered", b.all(shown, name), "t999")
	d.stop()
	b.await("Lost the daemon")
}

func TestTheDashboardShowsAKilledMember(t *testing.T) {
	s := newSite(t)
	tasks := []string{pool("web"), pool("db")}
	one, two := s.join("one", s.address, tasks...), s.join("two", s.address, tasks...)
	one.awaitShares(map[string]int{"one": 1, "two": 1})
	b := openBrowser(t)
	b.open(one, "/")
	b.await("Everything is in step", "Members of test")
	two.killTree(two.Process)
	b.await("1 unknown, 1 in step", "Not healthy, or leaving: two")
	b.inspect("cluster")
}
