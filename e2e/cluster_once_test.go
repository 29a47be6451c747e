package e2e

import (
	"fmt"
	"testing"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

func TestOnceGoesByAClustersRecordsAndLeavesItsOwn(t *testing.T) {
	s := newSite(t)
	s.write("pool/main.tf", statusModule)
	s.consul.Add("web", "a", "b")
	s.consul.Add("held", "h")
	s.consul.Add("made", "m")
	tasks := []string{pool("web", `instances { drain = "1h" }`), pool("held", `guard { max_destroy = 0 }`), pool("off")}
	member := s.join("one", s.address, tasks...)
	member.awaitShares(map[string]int{"one": 3})
	member.ask(201, "POST", "/v1/tasks?run=now", poolRequest("made", ""))
	member.awaitShares(map[string]int{"one": 4})
	member.run(0, "task", "disable", "off")
	s.consul.Add("off", "never")
	s.consul.Remove("b")
	s.consul.Remove("h")
	draining, hold := member.awaitStanding("web", "b", state.Draining), member.awaitHold("held", failure.GuardTripped)

	s.configure(append(tasks, inCluster)...)
	results := func(code int, mode string) map[string]string {
		byTask := map[string]string{}
		for _, report := range s.reports(s.spawn(s.lockstep("start", "-config-dir=conf", "-json", mode)), code) {
			byTask[report.Task] = fmt.Sprint(report.Result, " ", len(report.Instances))
		}
		return byTask
	}
	equal(t, "-inspect", results(0, "-inspect"), map[string]string{"web": "succeeded 1", "held": "succeeded 0", "off": "disabled 0", "made": "succeeded 0"})
	before := len(member.runs("made"))
	equal(t, "-once", results(11, "-once"), map[string]string{"web": "succeeded 1", "held": "held 1", "off": "disabled 0", "made": "succeeded 0"})
	equal(t, "the device", s.device.Objects(), map[string]string{"a": "passing", "b": "draining", "h": "passing", "m": "passing"})

	member.awaitRuns("made", before+2) // that of -once, and the member's own on taking the task back
	equal(t, "the drain", member.awaitStanding("web", "b", state.Draining), draining)
	equal(t, "the hold", member.awaitHold("held", failure.GuardTripped).ID, hold.ID)
	s.consul.Add("web", "c")
	s.awaitMembers("a", "b", "c", "h", "m")
}
