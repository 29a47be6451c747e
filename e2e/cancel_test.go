package e2e

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

func TestCancelFreesAHungRunAndKeepsItsWork(t *testing.T) {
	onEngines(t, func(s *site) {
		t := s.t
		s.configure("max_parallel_tasks = 1", pool("web"), task("free", "./echo", `condition "services" { names = ["free"] }`))
		d := s.inStep("a")
		d.awaitRuns("free", 1)
		contains(t, d.ask(400, "POST", "/v1/tasks/web/cancel", ""), "no run in progress")

		s.holdRunAt("wait", "b")
		s.consul.Add("free", "f")
		s.run(0, "task", "cancel", "web")
		d.awaitRuns("free", 2)
		run := d.runs("web")[0]
		equal(t, "result", run.Result, state.Interrupted)
		contains(t, run.Error, "cancelled by")

		s.device.Inject(nil)
		s.run(0, "task", "run", "web")
		equal(t, "creates and deletes", []int{len(s.device.Calls("create")), s.device.Done("delete")}, []int{2, 0})
	})
}

func TestADestroyDoesNotWaitForAHungRun(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web"))
	d := s.inStep("a")
	s.holdRunAt("wait", "b")
	d.ask(200, "DELETE", "/v1/tasks/web?destroy=true&wait=true", "")
	equal(t, "members", s.members(), nil)
	keys, _, err := s.consul.KV().Keys("", "", nil)
	must(t, err)
	equal(t, "keys", strings.Join(keys, " "), "")
}

func TestAKillLeavesNoHookAndNoPreview(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web", `after_apply { command = ["sh", "-c", "test ! -e ../../hang || { echo $$ > ../../hook; exec sleep 600; }"] }`))
	d := s.inStep("a")
	s.write("hang", "")
	s.consul.Add("web", "b")
	var hook int
	eventually(t, func() (err error) {
		hook, err = strconv.Atoi(strings.TrimSpace(s.read("hook")))
		return err
	})
	reached, open := s.gate("read", "a")
	preview := s.spawn(s.lockstep("start", "-config-dir=conf", "-inspect"))
	reached()
	tree := s.tree(preview)
	preview.Kill()
	d.Kill()
	s.awaitGone(append(tree, hook))
	open()

	previews := func() []string {
		found, err := filepath.Glob(s.path("sync-tasks/.preview-*"))
		must(t, err)
		return found
	}
	equal(t, "previews after the kill", len(previews()), 1)
	must(t, os.Remove(s.path("hang")))
	s.once(0)
	equal(t, "previews", previews(), nil)
}

func TestCancelEndsAHungHook(t *testing.T) {
	s := newSite(t)
	s.consul.Add("web", "a")
	s.configure(pool("web", `after_apply { command = ["sh", "-c", "touch ../../hook; exec sleep 600"] }`))
	d := s.start()
	eventually(t, func() error { _, err := os.Stat(s.path("hook")); return err })
	s.run(0, "task", "cancel", "web")
	contains(t, d.awaitError("web", failure.AfterApplyFailed).Error, "cancelled by")
}
