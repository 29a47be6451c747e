//go:build full

package e2e

import (
	"fmt"
	"syscall"
	"testing"
	"time"
)

func TestAFrozenDaemonsTerraformMakesNoMoreChanges(t *testing.T) {
	s := newSite(t)
	s.unhosted = false
	s.useObjects(3, true)
	s.configure(pool("web", `lock { session_ttl = "10s" }`, noRetries))
	reached, open := s.gate("wait", "r0")
	p := s.startOnce()
	reached()
	engine := s.processesOf(p, theEngine)
	p.Signal(syscall.SIGSTOP)
	open()
	s.awaitGone(engine)
	equal(t, "members", s.members(), []string{"r0"})

	p.Signal(syscall.SIGCONT)
	p.Wait()
	s.configure(pool("web"))
	s.once(0)
	equal(t, "creates", len(s.device.Calls("create")), 3)
}

func TestAnObjectThatShowsLateAfterAKillIsNotLeftBehind(t *testing.T) {
	s := hostedSite(t)
	s.configure(pool("web", noRetries))
	s.consul.Add("web", "a")
	s.once(0)
	s.consul.Add("web", "b")
	s.loseHostAt("b")
	s.device.Hide("b", 5*time.Second)
	s.consul.Remove("b")
	s.once(0)
	equal(t, "members, and deletes", fmt.Sprint(s.members(), s.device.Done("delete")), "[a] 1")
}
