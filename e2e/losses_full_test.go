//go:build full

package e2e

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

func TestOnceWritesBackALargeStateUnlessAnotherHostMayHaveALaterOne(t *testing.T) {
	s := newSite(t)
	var ballast strings.Builder
	for range 30_000 {
		ballast.WriteString(rand.Text())
	}
	s.write("ballast", ballast.String())
	module := poolModule + fmt.Sprintf(`resource "terraform_data" "large" { triggers_replace = file(%q) }`, s.path("ballast"))
	s.write("pool/main.tf", module)
	s.configure(pool("web"))
	s.consul.Add("web", "a")
	s.once(0)
	s.consul.Wipe()
	s.consul.Add("web", "a", "b")
	equal(t, "changes", s.once(0).Counts, state.Counts{Add: 1})

	other := siteOn(t, s.consul, s.device)
	other.write("pool/main.tf", module)
	other.configure(pool("web"))
	other.once(0)
	s.consul.Wipe()
	s.consul.Add("web", "a", "b")
	equal(t, "code", other.once(11).Error.Code, failure.StateConflict)
}

func TestADeadRunIsRecoveredAfterAWipe(t *testing.T) {
	s := newSite(t)
	s.unhosted = false
	s.configure(pool("web", noRetries, `checkpoint = "interval"`))
	s.consul.Add("web", "a")
	s.once(0)
	s.consul.Add("web", "b")
	s.killEngineAt("b")
	s.consul.Wipe()
	s.consul.Add("web", "a", "b")
	equal(t, "changes", s.once(0).Counts, state.Counts{})
	equal(t, "creates", len(s.device.Calls("create")), 2)
}

func TestOnceWritesBackAStateThatWasSlowToNote(t *testing.T) {
	s := newSite(t)
	proxy := s.proxied()
	proxy.Modify(func(resp *http.Response) {
		if strings.Contains(resp.Request.URL.Path, "/witnesses/") && len(s.members()) == 1 {
			time.Sleep(6 * time.Second)
		}
	})
	s.configure(pool("web"))
	s.consul.Add("web", "a")
	s.once(0)
	proxy.Modify(nil)
	s.consul.Wipe()
	s.consul.Add("web", "a", "b")
	equal(t, "changes", s.once(0).Counts, state.Counts{Add: 1})
}
