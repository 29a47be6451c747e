package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	consulapi "github.com/hashicorp/consul/api"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/daemon/doctor"
	"github.com/lockstep-sync/lockstep/e2e/device"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

func lockKey(task string) string { return stateKey(task) + "/.lock" }

func (s *site) destroyLockSession(task string) string {
	s.t.Helper()
	session := s.consul.Get(lockKey(task)).Session
	_, err := s.consul.Session().Destroy(session, nil)
	must(s.t, err)
	return session
}

func (s *site) doctor(code int) map[string]doctor.Check {
	s.t.Helper()
	var document struct{ Checks []doctor.Check }
	must(s.t, json.Unmarshal([]byte(s.expect(code, s.lockstep("doctor", "-config-dir=conf", "-json")).Stdout.String()), &document))
	checks := map[string]doctor.Check{}
	for _, check := range document.Checks {
		checks[check.Name] = check
	}
	return checks
}

func TestAPersonAndLockstepExcludeEachOther(t *testing.T) {
	onEngines(t, func(s *site) {
		t := s.t
		s.consul.Add("other", "x")
		s.configure("max_parallel_tasks = 1", pool("web"), pool("other"))
		s.consul.Add("web", "a")
		d := s.start()
		d.awaitRuns("web", 1)
		d.awaitRuns("other", 1)

		open := s.holdRunAt("create", "b")
		refused := s.expect(1, s.terraform("sync-tasks/web", "plan", "-no-color")).Output()
		contains(t, refused, "Lockstep: task web, run "+d.status("web").CurrentRun)
		contains(t, s.doctor(0)["task web: lock"], "lock_held", "task web")
		open()
		d.awaitRuns("web", 2)

		reached, open := s.gate("read", "a")
		person := s.spawn(s.terraform("sync-tasks/web", "apply", "-auto-approve"))
		reached()
		s.consul.Add("web", "c")
		d.await("web", func(s api.TaskStatus) bool {
			return s.Phase == controller.Waiting && strings.Contains(s.Detail, "locked by")
		})
		s.consul.Add("other", "y") // the only slot must be free for this
		s.awaitMembers("a", "b", "x", "y")
		open()
		equal(t, "the person's exit code", person.Wait(), 0)
		if run := d.awaitRuns("web", 3); len(run.Attempts) != 1 || run.Attempts[0].LockWait == 0 {
			t.Errorf("attempts: %s", spell(run.Attempts))
		}

		contains(t, s.run(0, "terraform", "-config-dir=conf", "web", "state", "list"), `member["c"]`)
		s.run(1, "terraform", "-config-dir=conf", "web", "state", "rm", "nothing.here")
		d.stop()
		sessions, _, err := s.consul.Session().List(nil)
		must(t, err)
		lacks(t, sessions, "lockstep")
	})
}

func TestASessionDestroyedInMidApply(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web"))
	d := s.inStep("a")
	open := s.holdRunAt("wait", "b")
	session := s.destroyLockSession("web")
	s.awaitOutput(d.Process, "lock_delay")
	open()

	run := d.awaitRuns("web", 2)
	contains(t, run.Attempts[0].Error, "session_invalidated", session, "last renewed", "a new session works", s.consul.Raft)
	equal(t, "adopted", run.Adopted, []string{`module.web.device_object.member["b"]`})
	equal(t, "creates", s.device.Done("create"), 2)
}

func TestAStallOfTenSecondsFailsNoRun(t *testing.T) {
	s := newSite(t)
	proxy := s.proxied()
	s.configure(pool("web"))
	d := s.inStep("a")
	open := s.holdRunAt("create", "b")
	proxy.Stall()
	open()
	time.Sleep(10 * time.Second) // the fault itself
	proxy.Restore()
	equal(t, "attempts", len(d.awaitRuns("web", 2).Attempts), 1)
}

func TestAnElectionIsNeitherAFailureNorASplit(t *testing.T) {
	t.Parallel()
	servers := testenv.StartCluster(t, 3)
	s := siteOn(t, servers[0], device.Start(t))
	s.address = testenv.StartProxy(t, servers[0].Address, servers[1].Address).Address
	s.configure(pool("web"))
	d := s.inStep("a")
	equal(t, "behind a balancer", s.doctor(0)["cluster"].Status, doctor.OK)

	open := s.holdRunAt("create", "b")
	servers[2].Kill()
	open()
	equal(t, "result", d.awaitRuns("web", 2).Counts, state.Counts{Add: 1})
	equal(t, "runs", len(d.runs("web")), 2)
	lacks(t, d.Output(), "consul_split_cluster")

	servers[1].Kill()
	s.address = servers[0].Address
	s.configure(pool("web"))
	eventually(t, func() error { return holds(s.consul.Exited() || leaderless(s.consul), "there is still a leader") })
	equal(t, "with no quorum", s.doctor(11)["consul"].Code, failure.ConsulNoLeader)
}

func leaderless(c *testenv.Consul) bool {
	leader, err := c.Status().Leader()
	return err == nil && leader == ""
}

func TestSplitClustersAreRefused(t *testing.T) {
	s := newSite(t)
	other := testenv.StartConsul(t)
	s.consul.Add("web", "a")
	other.Add("web", "a")
	s.address = testenv.StartProxy(t, s.consul.Address, other.Address).Address
	s.configure(pool("web"))
	contains(t, s.once(11).Error, "consul_split_cluster", s.consul.Raft, other.Raft)
	equal(t, "doctor", s.doctor(11)["cluster"].Code, failure.ConsulSplitCluster)
	equal(t, "members", s.members(), nil)
}

func TestTheLeastPolicyIsEnoughAndEachMissingRuleIsNamed(t *testing.T) {
	s := newSite(t, testenv.WithACLs)
	s.consul.Add("web", "a")
	s.configure(pool("web"))
	policy := s.expect(0, s.lockstep("doctor", "-config-dir=conf", "-policy")).Stdout.String()
	token, setRules := s.consul.Token(policy)
	s.write("token", token+"\n")
	s.configure(pool("web"), `consul { token_file = "token" }`)
	s.doctor(0)
	s.once(0)

	without := func(rule string) {
		setRules(strings.Join(slices.DeleteFunc(strings.Split(policy, "\n"), func(line string) bool { return strings.Contains(line, rule) }), "\n"))
	}
	for _, rule := range []string{`session_prefix ""`, `key_prefix "consul-terraform-sync/terraform`} {
		without(rule)
		contains(t, s.once(11).Error, "acl_denied", rule)
		contains(t, s.doctor(11)["lock"], "acl_denied", rule)
	}

	without("consul-terraform-sync/lockstep")
	s.consul.Add("web", "b")
	p := s.startOnce()
	s.reports(p, 0)
	contains(t, p.Output(), "the token may not keep journals in Consul")
	lacks(t, p.Output()+s.read("sync-tasks/web/main.tf"), token)
}

func TestObstaclesToTheLockAreNamed(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web", `lock { timeout = "0s" }`, `retry { timeout = "0s" }`))

	s.consul.Put(lockKey("web"), "not a lock")
	contains(t, s.once(11).Error, "lock_key_invalid", lockKey("web"))
	s.consul.Delete(lockKey("web"))

	node, err := s.consul.Agent().NodeName()
	must(t, err)
	eventually(t, func() error { // the agent may register itself again at any time
		_, err := s.consul.Catalog().Deregister(&consulapi.CatalogDeregistration{Node: node}, nil)
		must(t, err)
		p := s.startOnce()
		p.Wait()
		return holds(strings.Contains(p.Stdout.String(), `"code": "node_unhealthy"`), "%s", p.Stdout.String())
	})
	s.consul.Kill()
	s.consul.Start()
	s.consul.AwaitReady()

	session, _, err := s.consul.Session().Create(&consulapi.SessionEntry{LockDelay: time.Minute}, nil)
	must(t, err)
	_, _, err = s.consul.KV().Acquire(&consulapi.KVPair{Key: lockKey("web"), Session: session, Flags: consulapi.LockFlagValue}, nil)
	must(t, err)
	contains(t, s.once(11).Error, "lock_held", session)
	s.destroyLockSession("web")
	equal(t, "code", s.once(11).Error.Code, failure.LockDelay)

	s.configure(pool("web"), `driver "terraform" { backend "consul" { lock = false } }`)
	s.once(0)
}

func TestTheBackendMayBeAnotherConsul(t *testing.T) {
	s := newSite(t)
	states := testenv.StartConsul(t, testenv.WithACLs)
	s.consul.Add("web", "a")
	s.configure(pool("web"), fmt.Sprintf(`driver "terraform" { backend "consul" { address = %q, path = "tf", access_token = %q } }`, states.Address, testenv.RootToken))
	reached, open := s.gate("create", "a")
	p := s.startOnce()
	reached()
	contains(t, string(states.Get("tf-env:web/.lockinfo").Value), "task web")
	open()
	s.reports(p, 0)
	equal(t, "the state is in the backend alone", []bool{states.Get("tf-env:web") != nil, s.consul.Get("tf-env:web") != nil}, []bool{true, false})
}

func TestARestartReclaimsItsOwnLockAtOnce(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web", `lock { session_ttl = "10m" }`))
	d := s.inStep("a")
	reached, open := s.gate("read", "a")
	s.consul.Add("web", "b")
	reached()
	children := s.tree(d.Process)[1:]
	d.Kill()
	s.awaitGone(children)
	open()

	d = s.start()
	s.awaitMembers("a", "b")
	d.awaitRuns("web", 3)
	equal(t, "results", d.status("web").RecentResults, []state.Result{state.Succeeded, state.Interrupted, state.Succeeded})
}
