//go:build full

package e2e

import (
	"testing"

	"github.com/lockstep-sync/lockstep/api"
)

func TestManyTasksAreDestroyedAfterThoseThatDependOnThem(t *testing.T) {
	s := newSite(t)
	const edge = `labels = { team = "edge" }`
	s.configure(pool("db", edge), pool("web", edge, `depends_on = ["db"]`), pool("mail"))
	s.consul.Add("db", "a")
	s.consul.Add("web", "b")
	s.consul.Add("mail", "c")
	d := s.start()
	s.awaitMembers("a", "b", "c")
	d.awaitRuns("web", 1)
	s.run(0, "pause", "-reason", "a switch is replaced")
	d.await("db", func(s api.TaskStatus) bool { return s.Gate != nil })

	shown := s.run(11, "task", "delete", "-destroy", "-override", "-label", "team=edge") // and nobody says yes
	contains(t, shown, `member["a"] will be destroyed`, `member["b"] will be destroyed`, "a switch is replaced", "This covers 2 tasks: db, web.")
	equal(t, "members", s.members(), []string{"a", "b", "c"})
	s.run(0, "task", "delete", "-destroy", "-override", "-label", "team=edge", "-auto-approve")
	equal(t, "members", s.members(), []string{"c"})
}
