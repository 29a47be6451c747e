//go:build full

package e2e

import (
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/internal/failure"
)

func TestTheDashboardDrawsADeployAndActsOnManyTasks(t *testing.T) {
	s := newSite(t)
	s.write("set/main.tf", setModule)
	s.write("pool/main.tf", strings.Replace(poolModule, "each.value.port", "each.value.status", 1))
	s.configure(task("rules", "./echo", `condition "services" { regexp = "^(web|db)" }`), pool("web", `depends_on = ["rules"]`, `instances { drain = "1s" }`), `
task_set "dbs" {
  module     = "./set"
  providers  = ["device"]
  depends_on = ["rules"]
  guard { max_destroy = 0 }
  for_each "service" { regexp = "^db" }
}`)
	s.consul.Add("web", "old")
	for _, service := range []string{"db1", "db2", "db3"} {
		s.consul.Add(service, service+"-a")
		s.consul.Add(service, service+"-b")
	}
	d := s.start()
	s.awaitMembers("db1-a", "db1-b", "db2-a", "db2-b", "db3-a", "db3-b", "old", "pool db1", "pool db2", "pool db3")
	s.consul.Add("web", "new")
	s.run(0, "wait", "-live", "new")
	s.consul.Remove("old")
	s.run(0, "wait", "-gone", "old")

	b := openBrowser(t)
	b.open(d, "/tasks/web")
	b.awaitAll(".lanes svg[aria-label*=':']", "e.ariaLabel.replace('old: waiting, then', 'old:')", "old: live, then draining, then gone,new: waiting, then live")
	b.inspect("timeline")

	s.consul.Remove("db1-a")
	s.consul.Remove("db2-a")
	d.awaitHold("dbs-db1", failure.GuardTripped)
	first := d.awaitHold("dbs-db2", failure.GuardTripped)
	b.goTo("/")
	b.await("2 tasks have one cause")
	b.awaitAll(".order a[href*='q=dbs']", "e.ariaLabel", "set dbs: 2 held, 1 in step; after rules")
	contains(t, b.all("#row-web [data-label='A change takes']", "e.textContent"), "at worst")
	b.inspect("order")

	// An approval of many answers only the holds that were shown.
	b.press("[id^='cause:'] a")
	b.await("2 tasks found")
	lacks(t, b.all("#findings", "e.textContent"), "history")
	b.pressOnceFree("#many-approve")
	b.await("Approve 2 tasks: dbs-db1, dbs-db2", `member["db1-a"]`, `member["db2-a"]`)
	b.screenshot("many")
	s.consul.Remove("db2-b")
	eventually(t, func() error {
		hold := d.status("dbs-db2").Hold
		return holds(hold != nil && hold.ID != first.ID, "the hold is still the same")
	})
	b.press("#confirm")
	b.awaitAll("#outcomes tbody tr", "e.innerText.split(/\\s+/).slice(0, 2).join(' ')", "dbs-db2 failed,dbs-db1 done")
	equal(t, "members", s.members(), []string{"db1-b", "db2-a", "db2-b", "db3-a", "db3-b", "new", "pool db1", "pool db2", "pool db3"})
	b.inspect("outcomes")

	// A set can be folded under a filter, and Back finds it so.
	b.goTo("/?q=after:rules")
	b.await("4 tasks found")
	b.press("#set-dbs button")
	b.awaitAll("#row-dbs-db3", "e.id", "")
	b.press("#task-web")
	b.await("Timeline")
	b.eval("history.back()")
	b.awaitAll("#set-dbs button", "e.ariaExpanded", "false")

	// Resume shows what it would destroy, and plans only the tasks that have work.
	s.run(0, "pause", "-reason", "a switch is replaced")
	s.consul.Remove("db3-a")
	d.await("dbs-db3", func(s api.TaskStatus) bool { return s.Phase == controller.Waiting })
	b.open(d, "/")
	b.press(`[id^="resume-"]`)
	b.await("This would destroy 1 object", `member["db3-a"]`, "The task would be held first")
	b.awaitAll("#confirm", "e.disabled", "false")
	b.inspect("resume-many")
	lacks(t, s.run(0, "audit", "-action", "preview"), "dbs-db1")
	b.press("#confirm")
	d.awaitHold("dbs-db3", failure.GuardTripped)
}

func TestTheDashboardActsOnAllTasksAndPausesThoseShown(t *testing.T) {
	s := newSite(t)
	s.write("pool/main.tf", statusModule)
	s.configure(pool("web", `labels = { team = "Edge", site = "east" }`, `guard { max_destroy = 0 }`, `instances { drain = "1h" }`),
		pool("api", `labels = { team = "Edge", site = "east" }`), pool("db", `labels = { team = "core" }`))
	d := s.inStep("a", "b", "c")
	s.consul.Remove("b")
	d.awaitHold("web", failure.GuardTripped)

	// With no search, each button is for all the tasks that it suits.
	b := openBrowser(t)
	b.open(d, "/")
	b.awaitAll("#many button", "e.textContent", "Run 3,Approve 1,Reject 1,Disable 3,Pause 3")
	b.inspect("all")
	b.press("#many-approve")
	b.await("Approve 1 task: web")
	b.press("#confirm:enabled")
	b.await("It is done for all")
	b.press("#many-withdraw")
	b.press("#confirm")
	b.await("The approval is withdrawn")
	equal(t, "the approved removal", d.status("web").Removal, nil)

	// No label tells web from api, so there is no pause for it alone.
	b.open(d, "/?q=web")
	b.await("1 task found", "To pause, search by label")
	equal(t, "a button to pause", b.all("#many-pause", "e.id"), "")

	b.open(d, "/?q=team%3Dedge")
	b.press("#many-pause")
	b.await("Tasks with team=Edge", "Pause 2 tasks")
	b.do(chromedp.KeyEvent("\r")) // which needs a reason
	b.inspect("pause")
	b.do(chromedp.KeyEvent("a switch is replaced\t2h\r"))
	b.await("The pause covers 2 tasks")
	pauses := get[api.Overall](d, "/v1/status").Pauses
	must(t, holds(len(pauses) == 1 && pauses[0].Reason == "a switch is replaced" && !pauses[0].Until.IsZero(), "the pauses are %s", spell(pauses)))
	equal(t, "its labels", pauses[0].Labels, map[string]string{"team": "Edge"})
}
