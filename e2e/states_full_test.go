//go:build full

package e2e

import (
	"crypto/rand"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

func TestADamagedStateIsAnErrorAndCanBeRestored(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		backend string
		damage  func(*site)
	}{
		"a lost chunk": {damage: func(s *site) {
			chunks, _, err := s.consul.KV().Keys(stateKey("web")+"/tfstate.", "", nil)
			must(s.t, err)
			s.consul.Delete(chunks[0])
		}},
		"a full disk": {backend: `driver "terraform" { backend "local" {} }`, damage: func(s *site) {
			must(s.t, os.Truncate(s.path("sync-tasks/web/terraform.tfstate.d/web/terraform.tfstate"), 4096))
			s.write("sync-tasks/web/errored.tfstate", "")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			var ballast strings.Builder
			for range 40_000 {
				ballast.WriteString(rand.Text())
			}
			s.write("ballast", ballast.String())
			s.write("pool/main.tf", poolModule+fmt.Sprintf(`resource "terraform_data" "large" { triggers_replace = file(%q) }`, s.path("ballast")))
			s.consul.Add("web", "a")
			s.configure(pool("web"), c.backend)
			s.once(0)
			c.damage(s)
			s.consul.Add("web", "b")
			contains(t, s.once(11).Error, "state_conflict", "is not a Terraform state")
			equal(t, "changes", s.once(0, "-on-state-conflict=restore").Counts, state.Counts{Add: 1})
		})
	}
}

func TestEveryMemberGoesOnFromAStateThatAnOperatorChose(t *testing.T) {
	s := newSite(t)
	s.consul.Add("web", "a")
	one := s.join("one", s.address, pool("web"))
	one.awaitRuns("web", 1)
	older := s.consul.Get(stateKey("web")).Value
	for i := range 3 {
		s.consul.Register(testenv.Instance{Service: "web", ID: "a", Port: 81 + i})
		one.awaitRuns("web", 2+i)
	}
	one.stop()
	s.consul.Put(stateKey("web"), string(older))
	two := s.join("two", s.address, pool("web"))
	two.awaitHold("web", failure.StateConflict)
	two.ask(200, "POST", "/v1/tasks/web/approve?wait=true", `{"state":"fresh"}`)
	two.stop()
	one = one.start()
	s.consul.Add("web", "b")
	s.awaitMembers("a", "b")

	// A fresh start in error is taken back.
	one.ask(200, "POST", "/v1/tasks/web/run?wait=true", "")
	good := one.stateHistory("web")[0]
	s.consul.Delete(stateKey("web"))
	one.ask(200, "POST", "/v1/tasks/web/run?wait=true", "")
	s.device.Remove("a")
	s.device.Remove("b")
	one.ask(200, "POST", "/v1/tasks/web/approve?wait=true", `{"state":"fresh"}`)
	one.run(0, "state", "rollback", "-config-dir=conf", "-auto-approve", "-lineage", good.Lineage, "web", fmt.Sprint(good.Serial))
	lacks(t, one.ask(200, "POST", "/v1/tasks/web/run?wait=true", ""), "state_conflict")
}

func TestTenStatesAreKept(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web"))
	d := s.inStep("a")
	for i := range 11 {
		s.consul.Add("web", fmt.Sprint("b", i))
		d.awaitRuns("web", i+2)
	}
	kept := s.stateHistory("web")
	equal(t, "states, and the resources in the newest and the oldest", []int{len(kept), kept[0].Resources, kept[9].Resources}, []int{10, 12, 3})
}

func TestTheRunAfterARollbackReadsTheDevice(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web", `refresh = "drift"`, `drift { interval = "1h" }`))
	d := s.inStep("a", "b")
	withB := s.stateHistory("web")[0]
	s.consul.Remove("b")
	d.awaitRuns("web", 2)
	s.run(0, "state", "rollback", "-config-dir=conf", "-auto-approve", "web", fmt.Sprint(withB.Serial))
	s.consul.Add("web", "b")
	d.awaitRuns("web", 3)
	equal(t, "members", s.members(), []string{"a", "b"})
}
