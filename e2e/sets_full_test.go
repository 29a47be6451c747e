//go:build full

package e2e

import (
	"slices"
	"testing"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

func TestASetEndsATaskWhoseServiceWentWhileItHadNoOwner(t *testing.T) {
	s := newSite(t)
	s.write("pool/main.tf", setModule)
	s.configure(inCluster, taskSet(`on_remove = "destroy"`, `remove_after = "0s"`))
	s.tagged("web", "a")
	s.tagged("api", "b")
	d := s.start()
	d.awaitTasks("pool-api", "pool-web")
	d.awaitRuns("pool-web", 1)
	d.awaitRuns("pool-api", 1)
	d.stop()

	s.consul.Remove("b")
	d = s.start()
	s.awaitMembers("a", "pool web")
	d.awaitTasks("pool-web")
}

func TestNeitherANarrowTokenNorAGuardLetsASetDestroy(t *testing.T) {
	s := newSite(t, testenv.WithACLs)
	s.write("pool/main.tf", setModule)
	settings := []string{`on_remove = "destroy"`, `remove_after = "0s"`, "guard { max_destroy = 0 }"}
	s.configure(taskSet(settings...), `consul { token_file = "token" }`)
	policy := s.expect(0, s.lockstep("doctor", "-config-dir=conf", "-policy")).Stdout.String()
	token, setRules := s.consul.Token(policy)
	s.write("token", token)
	s.consul.Register(testenv.Instance{Service: "sick", ID: "a", Tags: []string{"lb"}, Status: "critical"})
	d := s.start()
	s.awaitMembers("pool sick")

	setRules(policy + `service "sick" { policy = "deny" }`)
	s.tagged("web", "b")
	eventually(t, func() error {
		sets := get[api.Overall](d, "/v1/status").Sets
		return holds(sets[0].Error != nil && sets[0].Error.Code == failure.InputsUntrusted, "the set is %s", spell(sets))
	})
	setRules(policy)
	s.consul.Remove("a")
	contains(t, d.awaitError("pool-sick", failure.GuardTripped).Error.Advice, "task delete -destroy")
	s.awaitMembers("b", "pool sick", "pool web")
	s.run(0, "task", "delete", "-destroy", "-auto-approve", "pool-sick")
	d.awaitTasks("pool-web")
}

func TestASetEndsATaskWhoseServiceGoesAfterALossIsOver(t *testing.T) {
	s := newSite(t)
	s.write("pool/main.tf", setModule)
	s.configure(taskSet(`on_remove = "destroy"`, `remove_after = "1s"`))
	s.tagged("other", "o")
	d := s.start()
	d.ask(200, "GET", "/v1/gate/live?instance=o&wait=1m", "")
	restore := s.consul.BackUp()
	s.tagged("web", "a")
	d.ask(200, "GET", "/v1/gate/live?instance=a&wait=1m", "")

	restore()
	d.awaitInAnswer("/v1/status/tasks/pool-web", `"missing"`)
	s.tagged("web", "a")
	s.tagged("web", "b")
	d.ask(200, "GET", "/v1/gate/live?instance=b&wait=1m", "")
	s.consul.Remove("a", "b")
	s.awaitMembers("o", "pool other")
}

func TestASetRepeatsADestroyThatHasFailed(t *testing.T) {
	s := newSite(t)
	s.write("pool/main.tf", setModule)
	s.configure(taskSet(`on_remove = "destroy"`, `remove_after = "0s"`, `retry { max = "1s" }`))
	s.tagged("web", "a")
	s.tagged("api", "b")
	d := s.start()
	s.awaitMembers("a", "b", "pool api", "pool web")
	s.refuse("delete", "pool api")
	s.consul.Remove("b")
	d.await("pool-api", func(s api.TaskStatus) bool { return slices.Contains(s.RecentResults, state.Failed) })
	s.refuse("delete", "nothing")
	s.awaitMembers("a", "pool web")
}

func TestASetKeepsAReleasesTaskForASidecarUntilItIsDeleted(t *testing.T) {
	s := newSite(t)
	s.write("pool/main.tf", setModule)
	s.configure(taskSet(`on_remove = "destroy"`, `remove_after = "0s"`))
	s.sidecar("web")
	s.consul.Put("consul-terraform-sync/lockstep/sets/pool-web-sidecar-proxy/member",
		`{"version": 1, "value": {"set": "pool", "service": "web-sidecar-proxy", "task": "pool-web-sidecar-proxy", "index": 1}}`)
	d := s.start()
	s.awaitMembers("pool web-sidecar-proxy", "proxy")
	d.awaitRuns("pool-web-sidecar-proxy", 1) // or else the plan that is shown is of half a state
	contains(t, d.Output(), "its service is a proxy")
	s.run(0, "task", "delete", "-destroy", "-auto-approve", "pool-web-sidecar-proxy")
	s.tagged("web", "a")
	s.awaitMembers("a", "pool web")
	d.awaitTasks("pool-web")
}
