//go:build full

package e2e

import (
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

func TestARenamedDependentKeepsItsPlaceAndItsDisabling(t *testing.T) {
	s := newSite(t)
	tasks := s.orderedTasks()
	s.configure(tasks...)
	s.consul.Add("web", "a", "b")
	d := s.start()
	s.awaitMembers("a", "b", "rule-a", "rule-b")
	d.awaitRuns("web", 1)
	s.run(0, "task", "disable", "web")
	d.stop()

	s.consul.Remove("b")
	s.configure(tasks[0], strings.Replace(tasks[1], `name = "web"`, `name = "edge", renamed_from = "web"`, 1))
	d = s.start()
	d.await("firewall", func(s api.TaskStatus) bool { return strings.Contains(s.Detail, `task "edge" has yet to remove it`) })
	d.await("edge", func(s api.TaskStatus) bool { return s.Phase == controller.Disabled })
	s.run(0, "task", "enable", "-auto-approve", "edge")
	s.awaitMembers("a", "rule-a")
	s.checkOrder("")
}

func TestADaemonMakesNothingAgainThatAJobHasRenamed(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web"))
	d := s.inStep("a", "b")
	runner := siteOn(t, s.consul, s.device)
	runner.configure(renamed("web", "edge"))
	runner.once(0)
	d.awaitHold("web", failure.StateConflict)
	contains(t, s.run(13, "task", "approve", "-auto-approve", "web"), "only -state fresh")

	outdated := siteOn(t, s.consul, s.device)
	outdated.configure(pool("web"))
	contains(t, outdated.run(2, "start", "-config-dir=conf", "-inspect", "-detailed-exitcode"), "state_conflict")
	contains(t, outdated.once(11).Error.Message, `has been renamed to "edge"`)

	s.configure(renamed("web", "edge"))
	s.run(0, "reload", "-wait")
	runner.configure(renamed("edge", "web"))
	runner.once(0)
	d.awaitHold("edge", failure.StateConflict)

	d.ask(200, "POST", "/v1/tasks/edge/approve?wait=true", `{"state": "fresh"}`)
	contains(t, runner.once(11).Error.Message, `has been renamed to "edge"`)
	s.consul.Remove("b")
	s.awaitMembers("a")
	equal(t, "creates", s.device.Done("create"), 2)
}

func TestTheOldNameOfAnEmptyTaskStaysHeldAfterAWipe(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web"))
	s.once(0)
	runner := siteOn(t, s.consul, s.device)
	runner.configure(renamed("web", "edge"))
	runner.once(0)
	s.once(11)
	s.consul.Wipe()
	s.consul.Add("web", "a")
	contains(t, s.once(11).Error.Message, `has been renamed to "edge"`)
	equal(t, "creates", s.device.Done("create"), 0)
}

func TestANewTaskMayHaveTheFormerNameOfAnother(t *testing.T) {
	s := newSite(t)
	s.consul.Add("web", "a")
	s.configure(pool("web"))
	s.once(0)
	s.configure(renamed("web", "edge"))
	s.once(0)
	s.consul.Add("other", "x")
	s.configure(task("web", "./pool", `providers = ["device"]`, `condition "services" { names = ["other"] }`))
	s.once(11)
	s.once(0, "-on-state-conflict", "fresh")
	s.once(0)
	equal(t, "members", s.members(), []string{"a", "x"})
}

func TestARenameFromANameThatHasLostItsStateIsHeld(t *testing.T) {
	s := newSite(t)
	s.consul.Add("web", "a")
	s.configure(pool("web"))
	s.once(0)
	s.configure(renamed("web", "typo"))
	s.once(0)

	s.configure(renamed("web", "edge"))
	contains(t, s.run(2, "start", "-config-dir=conf", "-inspect", "-detailed-exitcode"), "state_conflict")
	contains(t, s.once(11).Error.Advice, `renamed_from = "typo"`)
	s.configure(renamed("typo", "edge"))
	equal(t, "changes", s.once(0).Counts, state.Counts{})
	equal(t, "creates", s.device.Done("create"), 1)
}

func TestAStateMayGoTheSameWayTwice(t *testing.T) {
	s := newSite(t)
	s.consul.Add("web", "a")
	for _, block := range []string{pool("web"), renamed("web", "edge"), renamed("edge", "old")} {
		s.configure(block)
		s.once(0)
	}
	s.consul.Add("other", "x")
	other := func(name string, settings ...string) string {
		return task(name, "./pool", append(settings, `providers = ["device"]`, `condition "services" { names = ["other"] }`)...)
	}
	s.configure(renamed("edge", "old"), other("web"))
	s.once(0, "-on-state-conflict", "fresh")

	s.consul.Remove("x")
	s.configure(strings.Replace(pool("web"), `name = "web"`, `name = "old"`, 1), other("edge", `renamed_from = "web"`, `guard { max_destroy_percent = 100 }`))
	contains(t, s.run(0, "start", "-config-dir=conf", "-inspect", "-task=edge"), "1 to destroy")
	s.once(0)
	equal(t, "members", s.members(), []string{"a"})
}

func TestARenameOntoAStateFailsInThePreviewAsInTheRun(t *testing.T) {
	s := newSite(t)
	s.consul.Add("db", "x")
	s.consul.Add("web", "a")
	s.configure(pool("web"), pool("db"))
	s.once(0)

	s.configure(pool("web", `renamed_from = "db"`))
	for _, mode := range []string{"-inspect", "-once"} {
		p := s.spawn(s.lockstep("start", "-config-dir=conf", mode))
		must(t, holds(p.Wait() != 0, "%s has succeeded", mode))
		contains(t, p.Output(), "both have a state with resources")
	}
	equal(t, "members", s.members(), []string{"a", "x"})
}
