package e2e

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

// statusModule shows each instance's status on the device, and refuses the port 666 in its plan.
const statusModule = deviceProvider + `
resource "device_object" "member" {
  for_each = { for s in var.services : s.id => s }
  name     = each.key
  value    = each.value.status
  lifecycle {
    precondition {
      condition     = each.value.port != 666
      error_message = "That port is not allowed."
    }
  }
}
`

func (s *site) awaitDevice(want map[string]string) {
	s.t.Helper()
	eventually(s.t, func() error { return differ(s.device.Objects(), want) })
}

func (d *daemon) awaitStanding(task, id string, kind state.StandingKind) (found state.Standing) {
	d.t.Helper()
	d.await(task, func(s api.TaskStatus) bool {
		i := slices.IndexFunc(s.Instances, func(s state.Standing) bool { return s.ID == id && s.Kind == kind && !s.Until.IsZero() })
		if i >= 0 {
			found = s.Instances[i]
		}
		return i >= 0
	})
	return found
}

func TestDrainingAndWaitingOutliveARestart(t *testing.T) {
	s := newSite(t)
	s.write("pool/main.tf", statusModule)
	s.configure(pool("web", `instances { drain = "1h", stable_for = "1h" }`))
	d := s.inStep("a", "b")
	s.consul.Add("web", "new")
	s.consul.Remove("b")
	s.awaitDevice(map[string]string{"a": "passing", "b": "draining"})
	draining, waiting := d.awaitStanding("web", "b", state.Draining), d.awaitStanding("web", "new", state.Waiting)
	contains(t, s.run(0, "task", "show", "web"), "draining", "waiting")
	contains(t, d.ask(200, "GET", "/metrics", ""), `lockstep_task_instances{standing="draining",task="web"} 1`)
	contains(t, d.ask(200, "GET", "/v1/tasks/web/inputs", ""), `"status":"draining"`)
	contains(t, s.run(0, "start", "-config-dir=conf", "-inspect"), "draining")

	d.Kill()
	d = s.start()
	equal(t, "draining", d.awaitStanding("web", "b", state.Draining), draining)
	equal(t, "waiting", d.awaitStanding("web", "new", state.Waiting), waiting)

	s.configure(pool("web", `instances { drain = "1h" }`))
	s.run(0, "reload")
	s.consul.Add("web", "b")
	s.awaitDevice(map[string]string{"a": "passing", "b": "passing", "new": "passing"})
	equal(t, "deletes", s.device.Done("delete"), 0)
}

func TestADrainGivesWayToASuccessorAndPassesTheGuards(t *testing.T) {
	s := newSite(t)
	s.write("pool/main.tf", statusModule)
	s.configure(pool("web", `instances { drain = "1h" }`, `guard { max_destroy_percent = 50 }`))
	s.inStep("a", "b", "c").stop()
	s.consul.Remove("a")
	s.consul.Register(testenv.Instance{Service: "web", ID: "a", Node: "other", Address: "10.9.9.9"})
	d := s.start()
	d.awaitRuns("web", 2)
	d.stop()

	s.consul.Remove("b", "c")
	contains(t, s.once(11).Error.Message, "2 of 3 instances would begin to drain")
	equal(t, "the device", s.device.Objects(), map[string]string{"a": "passing", "b": "passing", "c": "passing"})
}

func TestAProgramJudgesThePlan(t *testing.T) {
	s := newSite(t)
	s.write("policy", "#!/bin/sh\nif grep -q forbidden; then echo 'no such names here: a-secret-key'; exit 1; fi\n")
	s.write("pool/key.tf", `resource "terraform_data" "key" { input = sensitive("a-secret-key") }`)
	s.configure(pool("web", `guard { command = ["./policy"] }`))
	d := s.inStep("a")
	s.consul.Add("web", "forbidden")
	contains(t, d.awaitHold("web", failure.GuardTripped).Reason.Message, "no such names here")
	lacks(t, d.status("web"), "a-secret-key")
	must(t, os.Remove(s.path("policy")))
	s.consul.Add("web", "b")
	s.consul.Remove("forbidden")
	d.await("web", func(s api.TaskStatus) bool {
		return s.Phase == controller.Held && strings.Contains(s.Hold.Reason.Message, "could not judge")
	})
	equal(t, "members", s.members(), []string{"a"})
}

func TestAModuleIsPlannedAgainstRecordedInputs(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web"))
	d := s.inStep("a", "b")
	s.write("inputs.json", d.ask(200, "GET", "/v1/tasks/web/inputs", ""))
	d.stop()
	s.address = testenv.Address(testenv.Port(t))
	s.configure(pool("web"))
	contains(t, s.run(0, "start", "-config-dir=conf", "-inspect", "-inputs", "inputs.json"), "2 to add")
	s.write("inputs.json", "{\n\"servces\": {}}")
	contains(t, s.run(15, "start", "-config-dir=conf", "-inspect", "-inputs", "inputs.json"), "inputs.json:2", "servces")
}
