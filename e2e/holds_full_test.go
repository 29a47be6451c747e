//go:build full

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/e2e/device"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

func TestAnotherDaemonsObjectsAreLeftAlone(t *testing.T) {
	first := newSite(t)
	first.configure(pool("web"))
	running := first.inStep("a")

	second := siteOn(t, first.consul, first.device)
	second.useObjects(1, false)
	second.configure(pool("web"))
	equal(t, "-once", second.once(11).Error.Code, failure.StateShared)
	d := second.start()
	d.awaitHold("web", failure.StateShared)
	contains(t, d.ask(200, "DELETE", "/v1/tasks/web?destroy=true&wait=true", ""), "state_shared")
	equal(t, "members", first.members(), []string{"a"})

	running.stop()
	d.ask(200, "POST", "/v1/tasks/web/run?wait=true", "")
	equal(t, "members, while it may be a restart", first.members(), []string{"a"})
	second.awaitMembers("r0") // it was a takeover
}

func TestGuardsAndPreviewsSeeWhatIsForgottenOrMoved(t *testing.T) {
	s := newSite(t)
	s.consul.Add("web", "a", "b")
	s.configure(pool("web"))
	s.once(0)
	for guard, c := range map[string]struct {
		module string
		counts state.Counts
	}{
		"max_destroy = 0": {deviceProvider + "removed {\nfrom = device_object.member\nlifecycle { destroy = false }\n}", state.Counts{Forget: 2}},
		"require_approval = true": {
			strings.Replace(poolModule, `"member"`, `"renamed"`, 1) + "moved {\nfrom = device_object.member\nto = device_object.renamed\n}", state.Counts{Move: 2},
		},
	} {
		s.write("pool/main.tf", c.module)
		s.configure(pool("web", "guard { "+guard+" }"))
		contains(t, s.run(2, "start", "-config-dir=conf", "-inspect", "-detailed-exitcode"), "would hold this plan")
		equal(t, guard, s.once(11).Plan.Counts, c.counts)
		equal(t, "objects in the state", len(s.state("web")), 2)
	}
}

func TestAValueThatMovesByItselfSpoilsNoApproval(t *testing.T) {
	s := newSite(t)
	s.write("pool/main.tf", strings.Replace(poolModule, "  name ", "  lifecycle { ignore_changes = [value] }\n  name ", 1))
	s.configure(pool("web", `guard { max_destroy = 0 }`))
	d := s.inStep("a", "b")
	s.device.Inject(func(r device.Request) device.Fault { return device.Fault{Value: fmt.Sprint(r.Process)} })
	s.consul.Remove("b")
	d.awaitHold("web", failure.GuardTripped)
	s.run(0, "task", "approve", "-auto-approve", "web")
	equal(t, "members", s.members(), []string{"a"})
	s.run(0, "task", "delete", "-destroy", "-auto-approve", "web")
	equal(t, "members", s.members(), nil)
}

func TestOneApprovalCoversHiddenInstancesThatAreWaitedOutAsABlip(t *testing.T) {
	s := newSite(t)
	s.proxied().Modify(func(resp *http.Response) { resp.Header.Set("X-Consul-Results-Filtered-By-ACLs", "true") })
	s.configure(pool("web", `buffer_period { enabled = true, min = "1s", max = "8s" }`))
	d := s.inStep("a", "b", "c")
	d.stop()
	s.consul.Remove("b", "c")
	s.start().awaitHold("web", failure.InputsUntrusted)
	s.run(0, "task", "approve", "-auto-approve", "web")
	s.awaitMembers("a")
}
