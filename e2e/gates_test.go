package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/internal/failure"
)

// freezeNow is a freeze that is on for as long as a test lasts.
func freezeNow(settings string) string {
	return fmt.Sprintf("freeze \"always\" {\ncron = \"0 * * * *\"\nduration = \"2h\"\n%s\n}", settings)
}

func (d *daemon) awaitGate(task string, code failure.Code) {
	d.t.Helper()
	d.await(task, func(s api.TaskStatus) bool {
		return s.Phase == controller.Waiting && s.Gate != nil && s.Gate.Code == code && !s.OutOfStepSince.IsZero()
	})
}

func TestAFreezeLetsThroughOnlyWhatItAllows(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web"))
	d := s.inStep("a", "b")
	s.configure(pool("web"), freezeNow(`allow = ["removals"]`))
	s.run(0, "reload")
	s.consul.Add("web", "c")
	s.consul.Remove("b")
	s.awaitMembers("a")
	d.awaitGate("web", failure.Frozen)
	contains(t, s.run(11, "task", "run", "web"), "-override")
	contains(t, s.run(11, "task", "delete", "-destroy", "-auto-approve", "web"), "-override")
	equal(t, "members", s.members(), []string{"a"})
	contains(t, s.run(0, "task", "run", "-override", "web"), `overridden this: the freeze "always"`)
	equal(t, "members", s.members(), []string{"a", "c"})

	s.consul.Add("web", "d")
	d.awaitGate("web", failure.Frozen)
	s.configure(pool("web"))
	s.run(0, "reload")
	s.awaitMembers("a", "c", "d")
}

func TestAPauseStopsARunThatWaitedForTheLock(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web"))
	d := s.inStep("a")
	lock, err := s.consul.LockKey(stateKey("web") + "/.lock")
	must(t, err)
	_, err = lock.Lock(nil)
	must(t, err)
	s.consul.Add("web", "b")
	d.await("web", func(s api.TaskStatus) bool { return strings.Contains(s.Detail, "lock") })
	s.run(0, "pause", "-reason", "an incident")
	must(t, lock.Unlock())
	d.awaitGate("web", failure.Paused)
	equal(t, "members", s.members(), []string{"a"})
	s.run(0, "resume")
	s.awaitMembers("a", "b")
}

func TestAPauseBindsEveryMemberAndOnce(t *testing.T) {
	s := newSite(t)
	tasks := []string{pool("web", `labels = { team = "edge" }`), pool("api"), pool("off", "enabled = false", `labels = { team = "edge" }`)}
	s.configure(tasks...)
	first := s.join("first", s.address, tasks...)
	first.awaitRuns("web", 1)
	contains(t, first.run(11, "pause", "-label", "team=egde", "-reason", "a slip"), "no task has those labels")
	first.run(0, "pause", "-label", "team=edge", "-reason", "an incident")
	first.stop()

	s.consul.Add("web", "w")
	s.consul.Add("api", "x")
	second := s.join("second", s.address, tasks...)
	s.awaitMembers("x")
	second.awaitGate("web", failure.Paused)
	contains(t, second.run(0, "status"), "team=edge", "an incident")
	equal(t, "-once", s.once(11, "-task=web").Error.Code, failure.Paused)
	equal(t, "members", s.members(), []string{"x"})

	second.run(0, "pause", "-label", "team=edge", "-for", "1s", "-reason", "nearly over")
	eventually(t, func() error { return differ(len(get[api.Overall](second, "/v1/status").Pauses), 1) })
	contains(t, second.run(0, "resume"), "Ended the pause", "an incident")
	contains(t, second.run(0, "audit", "-task", "web"), "an incident", "nearly over", "paused_by")
	s.awaitMembers("w", "x")
	equal(t, "the disabled task", second.status("off").Phase, controller.Disabled)
}
