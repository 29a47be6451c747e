package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/state"
)

// renamed is the task pool("web") under another name.
func renamed(from, to string) string {
	return strings.Replace(pool("web", fmt.Sprintf("renamed_from = %q", from)), `name = "web"`, fmt.Sprintf("name = %q", to), 1)
}

func TestARenameMovesTheStateAndTheHistory(t *testing.T) {
	for _, backend := range []string{"consul", "local"} {
		t.Run(backend, func(t *testing.T) {
			s := newSite(t)
			driver := fmt.Sprintf(`driver "terraform" { backend %q {} }`, backend)
			s.configure(driver, pool("web"), pool("other"))
			d := s.inStep("a", "b")
			d.awaitRuns("other", 1)
			s.configure(driver, renamed("web", "edge"))
			contains(t, s.run(0, "start", "-config-dir=conf", "-inspect"), "No changes")
			reloaded := s.run(0, "reload")
			contains(t, reloaded, `Task "other" is gone`)
			lacks(t, reloaded, `"web"`)
			equal(t, "changes", d.awaitRuns("edge", 2).Counts, state.Counts{})
			equal(t, "states", strings.Fields(s.run(0, "state", "list", "-config-dir=conf")), strings.Fields("STATE TASK RESOURCES edge file 2 other no task 0"))
			d.stop()
			s.consul.Remove("b")
			equal(t, "changes", s.once(0).Counts, state.Counts{Destroy: 1})
			equal(t, "creates", s.device.Done("create"), 2)
		})
	}
}

func TestAKilledRenameIsRepeated(t *testing.T) {
	s := newSite(t)
	proxy := s.proxied()
	s.consul.Add("web", "a", "b")
	s.configure(pool("web"))
	s.once(0)
	s.configure(renamed("web", "edge"))
	deleting := make(chan struct{})
	reached := sync.OnceFunc(func() { close(deleting) })
	proxy.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		if !bytes.Contains(body, fmt.Appendf(nil, `"Verb":"delete","Key":%q`, stateKey("web"))) {
			return false
		}
		reached()
		<-r.Context().Done()
		return true
	})
	killed := s.startOnce()
	select {
	case <-deleting:
	case <-time.After(2 * time.Minute):
		t.Fatal("the old state is not being deleted")
	}
	s.killTree(killed)
	proxy.Intercept(nil)
	equal(t, "changes", s.once(0).Counts, state.Counts{})
	equal(t, "states", []int{len(s.state("web")), len(s.state("edge"))}, []int{0, 2})
}
