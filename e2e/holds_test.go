package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/e2e/device"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

func TestAYesToOneHoldAnswersNoOther(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web", `on_tainted = "hold"`, `guard { max_destroy = 0 }`))
	d := s.inStep("a", "b")
	person := func(command, member string) {
		s.run(0, "terraform", "-config-dir=conf", "web", command, fmt.Sprintf("module.web.device_object.member[%q]", member))
		d.ask(200, "POST", "/v1/tasks/web/run?wait=true", "")
	}
	refused := func(shown *state.Hold) {
		contains(t, d.ask(400, "POST", "/v1/tasks/web/approve", spell(api.Decision{Hold: shown.ID})), "no longer held for what was shown")
	}
	person("taint", "a")
	one := d.awaitHold("web", failure.ResourceTainted)
	person("taint", "b")
	refused(one)
	both := d.awaitHold("web", failure.ResourceTainted)
	contains(t, both.Reason, "1 more are tainted")

	person("untaint", "a")
	s.consul.Remove("b")
	person("untaint", "b")
	guard := d.awaitHold("web", failure.GuardTripped)
	refused(both)
	equal(t, "members", s.members(), []string{"a", "b"})
	s.run(0, "task", "approve", "-auto-approve", "-hold", guard.ID, "web")
	equal(t, "members", s.members(), []string{"a"})
}

func TestAChoiceSettlesOneLossOfTheState(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web"))
	d := s.inStep("a")
	older := s.consul.Get(stateKey("web")).Value
	s.consul.Add("web", "b")
	d.awaitRuns("web", 2)
	s.consul.Put(stateKey("web"), string(older))
	d.ask(200, "POST", "/v1/tasks/web/run?wait=true", "")
	d.awaitHold("web", failure.StateConflict)

	s.failing("read", -1, "HTTP 401: unauthorized")
	contains(t, d.ask(200, "POST", "/v1/tasks/web/approve?wait=true", `{"state": "fresh"}`), `"result":"failed"`)
	s.device.Inject(nil)
	s.consul.Delete(stateKey("web"))
	contains(t, d.ask(200, "POST", "/v1/tasks/web/run?wait=true", ""), `"result":"held"`)
	equal(t, "calls to create", len(s.device.Calls("create")), 2)
}

func TestAReloadThatEndsADisablingSaysSo(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web"))
	d := s.inStep("a")
	s.run(0, "task", "disable", "web")
	s.configure(pool("web", `description = "team a"`))
	contains(t, s.run(0, "reload"), `"web" had been disabled, and is enabled again`)
	s.awaitOutput(d.Process, "is enabled again")
}

func TestASecondDaemonIsHeldEvenToAddAndItsApprovalPassesNoGuard(t *testing.T) {
	first := newSite(t)
	first.configure(pool("web"))
	first.start().awaitRuns("web", 1)

	second := siteOn(t, first.consul, first.device)
	second.useObjects(1, false)
	second.configure(pool("web", `guard { require_approval = true }`))
	d := second.start()
	d.awaitHold("web", failure.StateShared)
	d.ask(202, "POST", "/v1/tasks/web/approve", "")
	d.awaitHold("web", failure.ApprovalRequired)
	equal(t, "creates", len(first.device.Calls("create")), 0)
}

func TestATaskOfTheAPICannotWorkInAnothersModule(t *testing.T) {
	s := newSite(t)
	s.write("other/main.tf", poolModule)
	s.configure(pool("web"), `working_dir = "."`)
	task := `{"task": {"name": "pool", "module": "./other", "providers": ["device"], "condition": {"services": {"names": ["web"]}}}}`
	contains(t, s.inStep("a").ask(400, "POST", "/v1/tasks", task), "would replace the module")
	equal(t, "the module", s.read("pool/main.tf"), poolModule)
}

func TestADestroyLeavesOtherPeoplesFiles(t *testing.T) {
	s := newSite(t)
	s.write("sync-tasks/web/notes.txt", "mine")
	s.configure(pool("web"))
	s.inStep("a").ask(200, "DELETE", "/v1/tasks/web?destroy=true&wait=true", "")
	equal(t, "files", []string{s.read("sync-tasks/web/notes.txt"), s.read("sync-tasks/web/main.tf")}, []string{"mine", ""})
}

func TestATasksOwnSecretsStayOutOfSight(t *testing.T) {
	s := newSite(t)
	s.env = []string{"HOOK=the-hooks-argument"}
	s.write("pool/main.tf", strings.Replace(poolModule, `"${each.value.address}:${each.value.port}"`, "var.psk", 1)+"variable \"psk\" { sensitive = true }\nvariable \"pin\" { sensitive = true }")
	s.configure(pool("web", `variables = { psk = "the-shared-key", pin = 918273645 }`, `after_apply { command = ["true", env("HOOK")] }`))
	s.consul.Add("web", "a")
	s.device.Inject(func(r device.Request) (fault device.Fault) {
		if r.Op == "create" {
			fault.Error = "bad value " + r.Value
		}
		return fault
	})
	d := s.start()
	d.awaitError("web", failure.ApplyFailed)
	task := d.ask(200, "GET", "/v1/tasks/web", "")
	lacks(t, spell(d.runs("web"))+task+d.Output(), "the-shared-key", "the-hooks-argument", "918273645")

	s.device.Inject(nil)
	d.ask(200, "PUT", "/v1/tasks/web?run=now", task)
	equal(t, "after the task was sent back as it was read", s.device.Objects(), map[string]string{"a": "the-shared-key"})
	contains(t, d.ask(200, "GET", "/v1/tasks/web", ""), `"origin":"file"`)
	d.ask(200, "PUT", "/v1/tasks/web?run=now", strings.Replace(task, `"description":""`, `"description":"edited"`, 1))
	equal(t, "after an edit beside the masks", s.device.Objects(), map[string]string{"a": "the-shared-key"})
	contains(t, d.ask(400, "POST", "/v1/tasks", strings.Replace(task, `"name":"web"`, `"name":"copy"`, 1)), "send the real value")
}

func TestAWithdrawnApprovalVouchesForNoData(t *testing.T) {
	s := newSite(t, testenv.WithACLs)
	token, setRules := s.consul.Token(ownRules + webRule + nodeRule)
	s.configure(pool("web"), fmt.Sprintf(`consul { token = %q }`, token))
	d := s.inStep("a", "b")
	setRules(ownRules + webRule)
	s.consul.Add("web", "c")
	d.awaitHold("web", failure.InputsUntrusted)
	s.failing("read", -1, "HTTP 401: unauthorized")
	d.ask(200, "POST", "/v1/tasks/web/approve?wait=true", "")
	s.run(0, "task", "reject", "web")
	s.device.Inject(nil)
	contains(t, d.ask(200, "POST", "/v1/tasks/web/run?wait=true", ""), "inputs_untrusted")
	equal(t, "members", s.members(), []string{"a", "b"})
}
