//go:build full

package e2e

import (
	"testing"

	"github.com/lockstep-sync/lockstep/state"

	"github.com/lockstep-sync/lockstep/internal/failure"
)

func TestAFreezeGoesByWhatAFailedRunHasDone(t *testing.T) {
	s := newSite(t)
	web := pool("web", `guard { max_destroy = 1 }`)
	s.configure(web)
	s.inStep("a", "b", "c").stop()
	s.refuse("create", "bad")
	s.consul.Add("web", "bad", "made")
	s.once(11)

	// What that run made is no addition that waits. A removal that a guard holds can be approved.
	s.configure(web, freezeNow(`allow = ["removals"]`))
	s.consul.Remove("b", "c")
	d := s.start()
	equal(t, "what is held", d.awaitHold("web", failure.GuardTripped).Plan.Counts, state.Counts{Destroy: 2})
	s.run(0, "task", "approve", "-auto-approve", "web")
	equal(t, "members", s.members(), []string{"a", "made"})

	// An edit of the module does not ride on an instance's removal.
	s.write("pool/more.tf", "resource \"device_object\" \"more\" {\nname = \"more\"\nvalue = 1\n}")
	s.consul.Remove("made")
	contains(t, d.awaitHold("web", failure.Frozen).Reason.Message, "the module or a provider has changed")
	contains(t, s.run(11, "task", "approve", "-auto-approve", "web"), "-override")
	s.run(0, "task", "approve", "-auto-approve", "-override", "web")
	equal(t, "members", s.members(), []string{"a", "more"})
}
