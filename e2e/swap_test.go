package e2e

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// forgetLockstep leaves a state as if another program had written it.
func (s *site) forgetLockstep() {
	_, err := s.consul.KV().DeleteTree("consul-terraform-sync/lockstep/", nil)
	must(s.t, err)
	must(s.t, os.RemoveAll(s.path("sync-tasks")))
}

func TestTheFirstRunOnAnothersStateCannotEmptyIt(t *testing.T) {
	s := newSite(t)
	s.consul.Add("web", "a", "b", "c")
	s.configure(pool("web"))
	s.once(0)
	s.forgetLockstep()
	s.consul.Remove("a", "b")

	contains(t, s.run(0, "start", "-config-dir=conf", "-inspect"), "first run on the state")
	for range 2 { // a second try is no approval
		equal(t, "code", s.once(11).Error.Code, failure.ApprovalRequired)
	}
	equal(t, "members", s.members(), []string{"a", "b", "c"})
	s.start().awaitHold("web", failure.ApprovalRequired)
	s.run(0, "task", "approve", "-auto-approve", "web")
	s.awaitMembers("c")
	s.consul.Remove("c")
	s.awaitMembers()
}

func TestAStateThatIsPushedToTheWrongTaskIsNotEmptiedUnasked(t *testing.T) {
	s := newSite(t)
	s.consul.Add("db", "x")
	s.configure(pool("web"), pool("db"))
	s.once(0)
	s.write("db.tfstate", string(s.rawState("db")))
	s.run(0, "terraform", "-config-dir=conf", "web", "state", "push", "-force", s.path("db.tfstate"))

	contains(t, s.run(0, "start", "-config-dir=conf", "-inspect", "-task=web"), "first run on the state")
	for range 2 {
		equal(t, "code", s.once(11, "-task=web").Error.Code, failure.ApprovalRequired)
	}
	equal(t, "members", s.members(), []string{"x"})
}

func TestAStateIsFoundUnderEitherKeyAndANeighbourIsNamed(t *testing.T) {
	s := newSite(t)
	s.consul.Add("web", "a")
	s.configure(pool("web"), `consul { kv_path = "team/terraform" }`)
	s.once(0)

	// The first release read this form as the one above, and CTS does not.
	s.configure(pool("web"), pool("db"), `consul { kv_path = "team/terraform/" }`)
	equal(t, "changes", s.once(0, "-task=web").Counts, state.Counts{})
	s.once(0, "-task=db")
	keys, _, err := s.consul.KV().Keys("team/terraform/terraform", "", nil)
	must(t, err)
	keys = slices.DeleteFunc(keys, func(key string) bool { return strings.Contains(key, "/.memory/") })
	equal(t, "states under CTS's key", keys, []string{"team/terraform/terraform-env:db"})

	s.configure(pool("web"), `consul { kv_path = "team/sync" }`, `working_dir = "elsewhere"`)
	contains(t, s.run(0, "start", "-config-dir=conf", "-inspect"), "HAS NO STATE", "team/terraform-env:web")
}

func TestTheAPIRefusesAModuleThatDoesNotExist(t *testing.T) {
	s := newSite(t)
	s.configure()
	d := s.start()
	for _, module := range []string{"./absent", "git::file://" + s.path("absent")} {
		body := `{"task": {"name": "web", "module": "` + module + `", "condition": {"services": {"names": ["web"]}}}}`
		contains(t, d.ask(400, "POST", "/v1/tasks", body), "absent")
	}
}
