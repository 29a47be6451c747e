//go:build full

package e2e

import (
	"strings"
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

func TestARecoveryOutwaitsAnotherTasksSlowCreate(t *testing.T) {
	s := newSite(t)
	s.unhosted = false
	s.device.NameIDs(true)
	s.configure(pool("web", `retry { max = "200ms" }`), pool("api"))
	other := siteOn(t, s.consul, s.device)
	other.configure(pool("web"), pool("api"))
	s.consul.Add("web", "a")
	s.consul.Add("api", "slow")
	reached, open := s.gate("create", "a")
	killed := s.startOnce("-task=web")
	reached()
	s.killTree(killed)
	open()

	reached, open = s.gate("create", "slow")
	slow := other.startOnce("-task=api")
	reached()
	recovering := s.startOnce("-task=web")
	const pastAnyOtherError = 5
	eventually(t, func() error {
		return holds(strings.Count(recovering.Output(), "may be creating") >= pastAnyOtherError, "it has not waited for long")
	})
	open()
	s.reports(slow, 0)
	s.reports(recovering, 0)
	equal(t, "the objects in the state, and the creates", []int{len(s.state("web")), len(s.device.Calls("create"))}, []int{1, 2})
}
