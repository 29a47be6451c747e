//go:build full

package e2e

import (
	"fmt"
	"testing"
)

func TestARequestFollowsATaskThatMoves(t *testing.T) {
	s := newSite(t)
	owner, stranger := s.pair()
	unlock := s.lockState()
	run := s.spawn(stranger.lockstep("task", "run", "web"))
	s.awaitOutput(owner.Process, "waiting for the lock")
	owner.stop()
	s.awaitOutput(stranger.Process, "waiting for the lock")
	unlock()
	equal(t, "exit code", run.Wait(), 0)

	// A new task may be claimed by its maker before the others have heard of it.
	s.join("three", s.address, pool("web"))
	for i := range 4 {
		stranger.ask(201, "POST", "/v1/tasks?run=now", poolRequest(fmt.Sprint("new", i), ""))
	}
}
