//go:build full

package e2e

import (
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/state"
)

func TestWithoutTheHostANewRunnerWaitsForAHiddenObject(t *testing.T) {
	s := newSite(t)
	s.unhosted = true
	s.consul.Add("web", "a")
	s.configure(pool("web"))
	s.once(0)
	s.replaceHost("web", nil)
	s.device.Hide("a", 3*time.Second)
	equal(t, "changes", s.once(0).Counts, state.Counts{})
	equal(t, "calls to create", len(s.device.Calls("create")), 1)
}
