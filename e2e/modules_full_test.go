//go:build full

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

func TestAPlanIsHeldIfTheLastRunsCommitIsGone(t *testing.T) {
	s := newSite(t)
	s.configure(moduleTask(s.push(`"one"`)))
	s.once(0)
	s.push(`"two"`)
	s.git("repo", "branch -m main other")
	damage := func() { s.write("sync-tasks/web/.terraform/modules/modules.json", "") }
	damage()
	equal(t, "changes, once the branch is gone", s.once(0).Counts.Any(), false)

	must(t, os.RemoveAll(s.path("repo/.git")))
	s.push(`"three"`)
	damage()
	contains(t, s.run(0, "start", "-config-dir=conf", "-inspect"), "can't be had")
	held := s.once(11).Error
	equal(t, "once the commit is gone", held.Code, failure.ApprovalRequired)
	contains(t, strings.Join(held.Evidence, " "), "module last ran at commit")
	s.run(0, "terraform", "-config-dir=conf", "web", "init")
	s.once(11)
	equal(t, "meanwhile", s.device.Objects()["m"], "one")
	s.run(0, "terraform", "-config-dir=conf", "web", "init", "-upgrade")
	s.once(0)
	equal(t, "once a person has asked", s.device.Objects()["m"], "three")
}

func TestAHeldUpgradeIsTakenBackOrTakenAsItWasShown(t *testing.T) {
	s := newSite(t)
	s.write("repo/vip.tf", "resource \"device_object\" \"vip\" {\nname = \"vip\"\nvalue = \"v\"\n}")
	s.publish(deviceAddress, "1.0.0", builtDevice())
	s.configure(moduleTask(s.push(`"one"`), `guard { max_destroy = 0 }`))
	d := s.start()
	first := d.awaitRuns("web", 1)
	s.write("repo/vip.tf", "")
	s.push(`"two"`)
	s.publish(deviceAddress, "2.0.0", builtDevice())

	s.run(11, "task", "upgrade", "-auto-approve", "web")
	s.run(0, "task", "reject", "web")
	back := d.awaitRuns("web", 3)
	equal(t, "after the rejection", fmt.Sprint(back.Result, back.Versions.ID), fmt.Sprint(state.Succeeded, first.Versions.ID))

	s.run(11, "task", "upgrade", "-auto-approve", "web")
	s.push(`"unseen"`)
	contains(t, s.run(0, "start", "-config-dir=conf", "-inspect"), `"one" -> "two"`)
	s.run(0, "task", "approve", "-auto-approve", "web")
	s.run(0, "task", "run", "web")
	equal(t, "after the approval", s.device.Objects(), map[string]string{"m": "two"})
}

func TestWhateverInitMadeIsMadeAgain(t *testing.T) {
	s := newSite(t)
	s.write("repo/value.txt", "v")
	s.configure(moduleTask(s.push(`file("${path.module}/value.txt")`)))
	s.once(0)
	s.push(`"unseen"`)
	for _, damage := range [][2]string{
		{".lockstep/data/environment", ""}, {".lockstep/data/terraform.tfstate", ""}, {".terraform.lock.hcl", "provider {"},
		{".terraform/modules/modules.json", "{"}, {".terraform/modules/web/main.tf", `variable "services" {}`}, {".terraform/modules/web/value.txt", ""},
	} {
		s.write("sync-tasks/web/"+damage[0], damage[1])
		report := s.once(0)
		equal(t, damage[0], fmt.Sprint(report.Counts.Any(), len(report.Attempts), s.members()), "false 1 [m]")
	}
}

func TestAModuleMovesOnlyWhenItIsUpgraded(t *testing.T) {
	s := newSite(t)
	s.configure(moduleTask(s.push("var.typo")))
	contains(t, s.once(11).Error.Advice, "lockstep task upgrade web")
	s.push(`"one"`)
	d := s.start()
	contains(t, s.run(11, "task", "run", "web"), "module_invalid")
	s.run(0, "task", "upgrade", "-auto-approve", "web")
	first := d.runs("web")[0]
	equal(t, "after it was taken up", s.device.Objects()["m"], "one")

	s.push("var.typo")
	contains(t, d.ask(200, "POST", "/v1/tasks/web/upgrade?wait=true", ""), "module_invalid")
	equal(t, "the run after an upgrade that failed", d.awaitRuns("web", 5).Versions.Commit, first.Versions.Commit)

	s.push(`"two"`)
	contains(t, s.run(0, "start", "-config-dir=conf", "-inspect", "-detailed-exitcode"), first.Versions.Commit)
	contains(t, d.ask(200, "POST", "/v1/tasks/web/upgrade?wait=true&versions=0123", ""), "no longer those that were shown")
	s.run(0, "task", "run", "web")
	equal(t, "without an upgrade", s.device.Objects()["m"], "one")
	contains(t, s.run(0, "task", "upgrade", "-auto-approve", "web"), `"one" -> "two"`)
	equal(t, "after it", s.device.Objects()["m"], "two")
	last := d.runs("web")[0]
	equal(t, "its trigger, and a new commit", fmt.Sprint(last.Trigger.Kind, last.Versions.Commit != first.Versions.Commit), fmt.Sprint(state.TriggerUpgrade, true))
}
