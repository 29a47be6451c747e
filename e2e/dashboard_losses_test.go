//go:build full

package e2e

import (
	"fmt"
	"os"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/e2e/device"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

func TestTheDashboardKeepsAHoldOpenWhileConsulRestartsOrIsWiped(t *testing.T) {
	t.Parallel()
	s := siteOn(t, testenv.StartCluster(t, 1)[0], device.Start(t))
	s.configure(pool("web", `guard { max_destroy = 0 }`))
	d := s.inStep("a", "b", "c")
	s.consul.Remove("c")
	d.awaitHold("web", failure.GuardTripped)
	b := openBrowser(t)
	b.open(d, "/tasks/web")
	b.press("#comment")
	b.do(chromedp.KeyEvent("CHG-3"))

	s.consul.Kill()
	b.await(string(failure.ConsulUnreachable))
	b.awaitAll("#session .badge.good", "e.textContent", "")
	b.inspect("outage")
	s.consul.Start()
	s.consul.AwaitReady()
	d.awaitHold("web", failure.GuardTripped)
	b.await("Consul is healthy")
	equal(t, "the comment", b.all("#comment", "e.value"), "CHG-3")
	b.press("#approve")
	b.await("web: The run succeeded (+0 ~0 −1)")
	equal(t, "members", s.members(), []string{"a", "b"})

	// After a wipe, nothing goes that the page has not shown.
	s.consul.Remove("b")
	shown := d.awaitHold("web", failure.GuardTripped)
	b.press("#review")
	b.await(`member["b"]`)
	s.consul.Wipe()
	d.await("web", func(s api.TaskStatus) bool { return s.Hold == nil || s.Hold.ID != shown.ID })
	b.awaitAll("#approve", "e.id", "")
	b.inspect("wiped")
	d.ask(400, "POST", "/v1/tasks/web/approve", `{"hold": "`+shown.ID+`"}`)
	equal(t, "members", s.members(), []string{"a", "b"})
}

func TestTheDashboardShowsWhatAHoldWithNoPlanDestroys(t *testing.T) {
	s := newSite(t, testenv.WithACLs)
	token, setRules := s.consul.Token(ownRules + webRule + nodeRule)
	s.configure(pool("web", `labels = { team = "edge" }`), pool("spare", `labels = { team = "edge" }`, `enabled = false`), fmt.Sprintf(`consul { token = %q }`, token))
	d := s.inStep("a", "b")
	setRules(ownRules + webRule)
	s.consul.Remove("b")
	d.awaitHold("web", failure.InputsUntrusted)
	b := openBrowser(t)
	b.open(d, "/tasks/web")
	b.press("#approve")
	b.await("This would destroy 2 objects")
	b.press("#back")
	b.open(d, "/?q=edge")
	b.press("#many-approve")
	b.await("This would destroy 2 objects")
	b.press("#back")

	s.consul.Delete(stateKey("web"))
	setRules(ownRules + webRule + nodeRule)
	d.ask(200, "POST", "/v1/tasks/web/run?wait=true", "")
	d.awaitHold("web", failure.StateConflict)
	contains(t, s.run(11, "task", "approve", "-state", "restore", "web"), `member["b"] will be destroyed`) // and nobody says yes

	b.open(d, "/tasks/web")
	b.press("#restore")
	b.await("This would destroy 1 object")
	equal(t, "members", s.members(), []string{"a", "b"})
	b.press("#confirm")
	b.await("web: The run succeeded (+0 ~0 −1)")

	// With no copy, there is nothing to restore.
	d.stop()
	s.consul.Delete(stateKey("web"))
	must(t, os.RemoveAll(s.path("sync-tasks/web")))
	d = s.start()
	lacks(t, d.awaitHold("web", failure.StateConflict).Reason.Advice, "which has a copy")
	b.open(d, "/tasks/web")
	b.awaitAll("#choices button", "e.id", "fresh")
	b.inspect("lost")
}
