package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/e2e/device"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

func TestAFailedUpdateThatReachedTheStateIsReadAgain(t *testing.T) {
	onEngines(t, func(s *site) {
		s.configure(pool("web"))
		s.consul.Add("web", "a")
		s.once(0)
		s.consul.Register(testenv.Instance{Service: "web", ID: "a", Port: 81})
		s.failing("update", 1, "503 Service Unavailable, "+device.KeepsPlan)
		s.once(0)
		equal(s.t, "the device", s.device.Objects(), map[string]string{"a": "10.0.0.1:81"})
	}, "terraform-0.13.7")
}

func TestAnErrorThatOthersSpeakAgainstIsRetried(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web"))
	s.consul.Add("web", "a", "b", "c")
	s.once(0)
	s.failing("read", 1, "HTTP 401: unauthorized")
	equal(t, "a lone 401", s.once(0).Codes, []failure.Code{failure.ProviderAuth})
	s.write("pool/other.tf", `resource "terraform_data" "always_read" {}`)
	s.once(0)
	s.failing("read", -1, "HTTP 401: unauthorized")
	equal(t, "attempts with no call accepted", len(s.once(11).Attempts), 1)

	s.consul.Remove("c")
	s.consul.Add("web", "d")
	s.failing("create", 1, "d already exists")
	equal(t, "a create that may have raced", s.once(0).Codes, []failure.Code{failure.AlreadyExists})
}

func TestATaskThatCannotSeeFails(t *testing.T) {
	s := newSite(t)
	s.consul.Add("app", "a")
	s.consul.Add("/app", "odd")
	const provider = `providers = ["device"]`
	s.configure(
		task("filter", "./echo", "condition \"services\" {\nnames = [\"app\"]\nfilter = \"Service.Tag contains \\\"a\\\"\"\n}"),
		task("far", "./echo", "condition \"services\" {\nnames = [\"app\"]\ndatacenter = \"dc2\"\n}"),
		task("odd", "./pool", provider, `condition "services" { regexp = "app" }`))
	d := s.start()
	for name, code := range map[string]failure.Code{"filter": failure.InputInvalid, "far": failure.ConsulUnreachable, "odd": failure.InputInvalid} {
		d.await(name, func(status api.TaskStatus) bool { return len(status.RecentResults) > 0 })
		equal(t, name, d.status(name).Error.Code, code)
		contains(t, d.ask(200, "GET", "/metrics", ""), fmt.Sprintf("lockstep_task_failing{task=%q} 1", name))
	}
	equal(t, "the rest of the odd task", s.members(), []string{"a"})
}

func TestADisabledTaskSaysThatItIsOutOfStep(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web"))
	d := s.inStep("a")
	s.run(0, "task", "disable", "web")
	outOfStep := func(want bool) {
		eventually(t, func() error {
			return holds(d.status("web").OutOfStepSince.IsZero() != want, "out of step is not %v", want)
		})
	}
	s.consul.Add("web", "b")
	outOfStep(true)
	s.consul.Remove("b")
	outOfStep(false)
	equal(t, "creates", len(s.device.Calls("create")), 1)
}

func TestADeletedFolderCostsTheAPIsChangesNothing(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web"))
	d := s.inStep("a")
	eventually(t, func() error { return os.RemoveAll(s.path("sync-tasks")) })
	s.run(0, "task", "disable", "web")
	d.stop()
	contains(t, s.start().ask(200, "GET", "/v1/tasks/web", ""), `"enabled":false`)
}

func TestAdviceNamesTheCause(t *testing.T) {
	s := newSite(t)
	s.write("pool/main.tf", poolModule+"resource \"device_object\" \"group\" {\nname = \"group\"\nvalue = join(\",\", [for m in device_object.member : m.name])\n}")
	s.configure(pool("web", noRetries))
	s.consul.Add("web", "a", "b")
	s.once(0)
	s.consul.Remove("b")
	s.failing("delete", -1, "b cannot be deleted because of references from: group")
	contains(t, s.once(11).Error.Advice, "create_before_destroy")

	s.write("lockstep.hcl", "task {")
	stdout := s.expect(15, s.lockstep("-once", "-json")).Stdout.String()
	equal(t, "one document, about the default file", strings.HasPrefix(stdout, "{") && strings.Contains(stdout, "lockstep.hcl"), true)
	contains(t, s.run(14, "task", "frob", "-now", "web"), `there is no command "task frob"`)
}
