//go:build full

package e2e

import (
	"testing"

	"github.com/lockstep-sync/lockstep/internal/failure"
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
