package e2e

import (
	"os"
	"testing"

	"github.com/lockstep-sync/lockstep/state"
)

const longDrain = `instances { drain = "1h" }`

// onRunner has the following commands use one of several working folders.
func (s *site) onRunner(name string) {
	must(s.t, os.MkdirAll(s.path("runners/"+name), 0o700))
	_ = os.Remove(s.path("sync-tasks")) // there is none at first
	must(s.t, os.Symlink(s.path("runners/"+name), s.path("sync-tasks")))
}

// runOnOldThenNew has the runner "old" apply a, and then the runner "new" add b, to a pool that drains.
func (s *site) runOnOldThenNew() {
	s.write("pool/main.tf", statusModule)
	s.configure(pool("web", longDrain))
	s.consul.Add("web", "a")
	s.onRunner("old")
	s.once(0)
	s.consul.Add("web", "b")
	s.onRunner("new")
	s.once(0)
}

func TestEachRunnerGoesOnFromTheLast(t *testing.T) {
	s := newSite(t)
	s.runOnOldThenNew()

	s.consul.Remove("b")
	s.onRunner("old")
	begun := s.once(0).Instances
	equal(t, "b on the device", s.device.Objects()["b"], "draining")
	s.onRunner("newer")
	contains(t, s.run(0, "start", "-config-dir=conf", "-inspect", "-detailed-exitcode"), "draining")
	goesOn := s.once(0)
	equal(t, "changes", goesOn.Counts, state.Counts{})
	equal(t, "the drain's end", goesOn.Instances[0].Until.UTC(), begun[0].Until.UTC())
}
