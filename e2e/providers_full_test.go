//go:build full

package e2e

import (
	"os"
	"testing"

	"github.com/lockstep-sync/lockstep/internal/testenv"
)

func TestRealProvidersLeaveTheSameStateHostedOrNot(t *testing.T) {
	t.Parallel()
	for _, p := range realProviders {
		for _, engine := range testenv.Engines(p.engines...) {
			t.Run(p.name+"/"+engine, func(t *testing.T) { p.compareStates(t, engine) })
		}
	}
}

func TestRepairingDriftThatLeavesTheStateAsItWasSucceedsAtOnce(t *testing.T) {
	s := newSite(t)
	s.publishReal("local", "2.9.0")
	s.write("real/main.tf", `variable "services" { type = any }`+"\n"+realProviders[0].module)
	s.consul.Add("web", "a")
	s.configure(task("web", "./real", `condition "services" { names = ["web"] }`))
	s.once(0)
	must(t, os.RemoveAll(s.path("sync-tasks/web/members")))
	equal(t, "attempts", len(s.once(0).Attempts), 1)
	equal(t, "the file", s.read("sync-tasks/web/members/10.0.0.1"), "a")
}
