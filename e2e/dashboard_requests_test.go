//go:build full

package e2e

import (
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

func TestTheDashboardTellsWhatARequestIsFor(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web", `guard { max_destroy = 0 }`), pool("db"), pool("never", "enabled = false"), pool("late", `depends_on = ["never"]`))
	s.consul.Add("db", "d")
	s.consul.Add("web", "a", "b")
	d := s.start()
	s.awaitMembers("a", "b", "d")
	d.awaitRuns("web", 1)
	s.consul.Remove("b")
	d.awaitHold("web", failure.GuardTripped)

	b := openBrowser(t)
	b.open(d, "/tasks/late")
	b.await(`Task "never" has yet to succeed`)
	equal(t, "the buttons of a task that can't run", b.all("#heading button", "e.textContent"), "Disable")

	// A rejected plan looks decided, and the keyboard stays where it was.
	b.goTo("/tasks/web")
	b.await("Read the plan, then press Approve or Reject.")
	b.press("#reject")
	b.awaitBadge("rejected")
	equal(t, "the focus is on the decision", b.eval("document.activeElement.id"), "choices")
	b.inspect("rejected")

	// What the device refuses is a failure, though what is left is held again.
	s.failing("delete", 1, "429 Too Many Requests")
	b.press("#approve")
	b.press("#confirm")
	b.await("web: The run failed", "what is left is held again")
	b.awaitBadge("failing")
	lacks(t, b.eval("document.body.innerText"), "Rejected by")
	contains(t, s.run(0, "task", "show", "web"), "429 Too Many Requests", "Held since")
	b.inspect("refused")
	b.press("#error-log")
	b.await("Output", "Error: ")

	// While that approval is slow, another task's buttons work, and show what they destroy.
	b.goTo("/tasks/web")
	reached, open := s.gate("delete", "b")
	b.pressOnceFree("#approve")
	reached()
	b.goTo("/tasks/db")
	b.awaitBadge("in step")
	b.press("#toggle")
	b.awaitBadge("disabled")
	s.consul.Remove("d")
	b.await("the task is disabled")
	b.pressOnceFree("#toggle")
	b.await("This would destroy 1 object", `member["d"]`)
	b.inspect("preview")
	b.press("#confirm")
	b.awaitBadge("in step")

	// A cancel is for the run that was shown.
	b.goTo("/tasks/web")
	b.press("#cancel")
	b.await("Terraform will be interrupted")
	open()
	b.await("web: The run succeeded (+0 ~0 −1)")
	open = s.holdRunAt("create", "c")
	b.press("#confirm")
	b.await("has ended, so nothing was cancelled")
	b.pressOnceFree("#cancel")
	b.press("#confirm")
	b.await("The run has been told to stop")
	open()
	b.awaitBadge("interrupted")
	open = s.holdRunAt("create", "e")
	b.awaitBadge("running")
	open()
	s.awaitMembers("a", "c", "e")

	// With the daemon gone, the decision waits as it was typed.
	s.consul.Remove("e")
	b.press("#review")
	b.press("#comment")
	b.do(chromedp.KeyEvent("CHG-9"))
	d.stop()
	b.await("Lost the daemon")
	equal(t, "the comment", b.all("#comment", "e.value"), "CHG-9")
	equal(t, "the buttons are off", b.all("#choices button", "e.ariaDisabled"), "true,true")
	b.resize(375, "light")
	equal(t, "a phone's links are high enough", b.all("header nav a", "e.offsetHeight >= 44"), "true,true,true")
}

func TestTheDashboardSaysWhyTheDeviceDiffers(t *testing.T) {
	s := newSite(t)
	s.write("picky/main.tf", `
variable "services" { type = any }
resource "terraform_data" "member" {
  for_each = var.services
  input    = tonumber(each.value.meta["weight"])
}`)
	s.configure(pool("web"), pool("empty"), task("picky", "./picky", `condition "services" {
  names = ["picky"]
}`, `instances { on_error = "quarantine" }`))
	s.consul.Register(testenv.Instance{Service: "web", ID: "a", Address: "10.0.0.1", Port: 80})
	s.consul.Register(testenv.Instance{Service: "picky", ID: "fine", Port: 80, Meta: map[string]string{"weight": "1"}})
	d := s.start()
	d.awaitRuns("web", 1)
	d.awaitRuns("picky", 1)
	s.consul.Register(testenv.Instance{Service: "picky", ID: "odd", Port: 81, Meta: map[string]string{"weight": "heavy"}})
	s.failing("update", -1, "403 Forbidden")
	s.consul.Register(testenv.Instance{Service: "web", ID: "a", Address: "10.0.0.2", Port: 80})
	d.awaitError("web", failure.ProviderAuth)

	b := openBrowser(t)
	b.open(d, "/why?q=a")
	b.await("a (web) at 10.0.0.1:80", "Consul now has it at 10.0.0.2:80", "403 Forbidden")
	equal(t, "green badges", b.all("main .badge.good", "e.textContent"), "")
	b.goTo("/why?q=empty")
	b.await("watch for a service empty, and have no instance of it: empty")
	contains(t, s.run(0, "why", "empty"), "have no instance of it: empty")

	d.awaitStanding("picky", "odd", state.Quarantined)
	b.goTo("/tasks/picky")
	b.awaitAll(instanceRows+":first-child", `e.textContent.includes('cannot convert "heavy" to number')`, "true")
	b.inspect("quarantined")
	b.press("#instances tbody a[href*='/runs/']")
	b.await("Run of picky", "Invalid function argument")

	s.run(0, "pause", "-reason", "a switch is replaced")
	d.await("empty", func(s api.TaskStatus) bool { return s.Gate != nil })
	s.consul.Add("empty", "first")
	b.goTo("/why?q=first")
	b.await("not applied yet", "a switch is replaced")
}
