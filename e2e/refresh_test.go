package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/e2e/device"
	"github.com/lockstep-sync/lockstep/state"
)

// committingModule has a list of its members, and commits in every run.
const committingModule = poolModule + `
resource "device_object" "list" {
  name  = "list"
  value = length([for m in device_object.member : m.id])
}
resource "terraform_data" "commit" {
  depends_on       = [device_object.list]
  triggers_replace = timestamp()
  provisioner "local-exec" { command = "echo commit >> ../../commits" }
}
output "members" { value = length(device_object.member) }
`

// enoughForTargets returns the IDs of so many instances that a run reads only what it changes.
func enoughForTargets() (ids []string) {
	for i := range 20 {
		ids = append(ids, fmt.Sprint("m", i))
	}
	return ids
}

func TestAChangeGoesFirstAndTheDeviceIsCheckedAfter(t *testing.T) {
	onEngines(t, func(s *site) {
		t := s.t
		s.write("pool/main.tf", committingModule)
		s.configure(pool("web", `guard { max_destroy = 1 }`))
		s.consul.Add("web", enoughForTargets()...)
		d := s.start()
		d.awaitRuns("web", 1)

		s.device.Put("m7", "by hand")
		s.consul.Add("web", "new")
		d.awaitRuns("web", 3)
		runs, calls := d.runs("web"), s.device.Calls("create", "read")
		equal(t, "triggers", []state.TriggerKind{runs[1].Trigger.Kind, runs[0].Trigger.Kind}, []state.TriggerKind{state.TriggerChange, state.TriggerDrift})
		equal(t, "the change, with the list and the commit", runs[1].Counts, state.Counts{Add: 2, Change: 1, Destroy: 1})
		calls = calls[:slices.IndexFunc(calls, func(c device.Call) bool { return c.Name == "new" })]
		equal(t, "reads before it", len(slices.DeleteFunc(calls, func(c device.Call) bool { return c.Op != "read" })), 1)
		equal(t, "what was changed by hand", s.device.Objects()["m7"], "10.0.0.1:80")

		// The plan that follows a removal is its check too. The commit does not count against the guard.
		s.consul.Remove("m0")
		d.awaitRuns("web", 4)
		equal(t, "the device is unread", d.runs("web")[0].Attempts[0].NoRefresh, false)
		equal(t, "list", s.device.Objects()["list"], "20")
		contains(t, s.run(0, "task", "output", "web"), "members = 20")
		equal(t, "commits", strings.Count(s.read("commits"), "commit"), 4)
	}, "terraform-1.5.7")
}

func TestOnlyATaskOfFiveObjectsOrFewerTakesOnePass(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web"))
	s.consul.Add("web", "a", "b", "c", "d", "e")
	d := s.start()
	d.awaitRuns("web", 1)

	readsBefore := func(id string, run int) int {
		earlier := len(s.device.Calls("create", "read"))
		s.consul.Add("web", id)
		d.awaitRuns("web", run)
		return slices.IndexFunc(s.device.Calls("create", "read")[earlier:], func(c device.Call) bool { return c.Op == "create" })
	}
	equal(t, "reads before the sixth object", readsBefore("f", 2), 5)
	equal(t, "reads before the seventh", readsBefore("g", 3), 0)
}
