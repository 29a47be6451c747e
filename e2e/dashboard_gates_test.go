//go:build full

package e2e

import (
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/lockstep-sync/lockstep/api"
)

func TestTheDashboardShowsEveryPauseAndFreezeAndWhoMadeIt(t *testing.T) {
	s := newSite(t)
	settings := []string{s.tokens(), s.teamToken(), pool("web", `labels = { team = "edge" }`)}
	s.configure(settings...)
	s.consul.Add("web", "a")
	d := s.start()
	d.as("admin")
	d.awaitRuns("web", 1)
	pause := func(by, reason string) string {
		d.header.Set("X-Lockstep-By", by)
		d.ask(200, "POST", "/v1/pause", `{"reason": "`+reason+`"}`)
		pauses := get[api.Overall](d, "/v1/status").Pauses
		return pauses[len(pauses)-1].ID
	}
	awaitCauses := func(n int) {
		d.await("web", func(s api.TaskStatus) bool { return s.Gate != nil && len(s.Gate.Causes) == n })
	}

	// A pause comes while a run is under way.
	b := openBrowser(t)
	b.open(d, "/")
	b.signIn("operate-secret")
	reached, open := s.gate("create", "b")
	s.consul.Add("web", "b")
	reached()
	kims := pause("kim", "a switch is replaced")
	b.await("1 run is still finishing")
	open()
	d.awaitRuns("web", 2)

	// Resume is for the pause that was shown.
	b.press("#resume-" + kims)
	b.await("Whatever has changed meanwhile will be applied")
	d.ask(200, "DELETE", "/v1/pause/"+kims, "")
	lees := pause("lee", "an incident")
	b.press("#confirm")
	b.await("it may have ended already", "All tasks are paused by lee")

	// Two freezes join it. The task that sorts first has never run.
	named := func(name, allow string) string { return strings.Replace(freezeNow(allow), "always", name, 1) }
	s.configure(append(settings, pool("fresh"), named("weekend", `allow = ["removals"]`), named("sale", `allow = ["additions", "removals"]`))...)
	d.ask(200, "POST", "/v1/reload", "")
	b.await(`2 tasks: The freeze "weekend"`, "It lets removals through", `2 tasks: The freeze "sale"`, "It lets additions and removals through")
	b.press("#resume-" + lees)
	b.await("No task is then free to run", `Still holds 2 tasks: The freeze "weekend"`, `Still holds 2 tasks: The freeze "sale"`)
	b.inspect("resume")
	b.press("#confirm")
	awaitCauses(2)

	// An override passes what its question has named, and no more.
	s.consul.Add("web", "c")
	b.open(d, "/tasks/web")
	b.await(`The freeze "weekend"`, `The freeze "sale"`, "For this task, only removals go through now")
	b.press("#run")
	b.await("This overrides")
	pause("max", "a late one")
	awaitCauses(3)
	b.press("#confirm")
	b.await("does not name all that holds it now", "For this task, nothing goes through now")
	equal(t, "members", s.members(), []string{"a", "b"})
	b.inspect("gates")
	b.awaitAll("#run", "e.ariaDisabled ?? false", "false")
	b.press("#run")
	b.await("This overrides")
	contains(t, b.all("dialog", "e.textContent"), "weekend", "sale", "a late one")
	b.press("#confirm")
	b.await("The run succeeded")
	equal(t, "members", s.members(), []string{"a", "b", "c"})

	// Denials bury nothing in the audit.
	d.as("nobody")
	for range 120 {
		d.ask(401, "GET", "/v1/status", "")
	}
	b.open(d, "/audit?task=web")
	b.await("a switch is replaced", "paused_by=lee")
	b.inspect("audit-of-a-task")
	b.open(d, "/audit")
	b.await("a late one")
	lacks(t, b.eval("document.body.innerText"), "bearer token")
	b.press("#outcome-denied")
	b.press("#older")
	b.await("Newest", "bearer token")
	b.awaitAll("#older", "e.id", "")
	b.press("#outcome-any")
	b.await("a late one")
	b.eval(`document.getElementById("audit-by").focus()`)
	b.do(chromedp.KeyEvent("max\r"))
	b.awaitAll("tbody tr", "e.cells[4].textContent", "a late one")

	// A team sees its own task, and can't end a pause of all.
	b.press("#sign-out")
	b.signIn("edge-secret")
	b.await("Sign out")
	b.open(d, "/")
	b.await("All tasks are paused by max", "only team=edge")
	b.awaitAll(`.tasks tbody a, [id^="resume-"]`, "e.textContent", "web")
}
