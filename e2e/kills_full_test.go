//go:build full

package e2e

import (
	"syscall"
	"testing"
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
