//go:build full

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

const localBackend = `driver "terraform" { backend "local" {} }`

func pgBackend(url string) string {
	return fmt.Sprintf(`driver "terraform" { backend "pg" { conn_str = %q } }`, url)
}

// changeBackend keeps the configuration as it is in the folder old, and writes another.
func (s *site) changeBackend(parts ...string) {
	for _, name := range []string{"0-current.hcl", "1-base.hcl", "2-test.hcl"} {
		s.write("old/"+name, s.read("conf/"+name))
	}
	s.configure(parts...)
}

var migrate = []string{"state", "migrate", "-config-dir=conf", "-from=old", "-auto-approve"}

func TestStatesMoveBetweenAllKindsOfBackend(t *testing.T) {
	t.Parallel()
	for _, engine := range []string{"terraform", "tofu"} {
		t.Run(engine, func(t *testing.T) {
			s := newSite(t)
			s.engine, s.env = engine, []string{"AWS_EC2_METADATA_DISABLED=true"}
			postgres, web := testenv.StartPostgres(t, "one", "two"), pool("web", noRetries, longDrain)
			backends := []string{pgBackend(postgres.URL("one")), pgBackend(postgres.URL("two")), s3Backend(testenv.StartS3(t)), localBackend, ""}
			if engine == "tofu" {
				s.env, backends = append(s.env, `TF_ENCRYPTION=key_provider "pbkdf2" "k" {
  passphrase = "correct horse battery staple"
  iterations = 200000
}
method "aes_gcm" "m" { keys = key_provider.pbkdf2.k }
state { method = method.aes_gcm.m }`), []string{backends[0], ""}
			}
			s.configure(web)
			s.consul.Add("web", "a", "b")
			s.once(0)
			s.consul.Remove("b")

			wasLocal := false // such a task's state and memory stay on its host
			for _, backend := range backends {
				s.changeBackend(web, backend)
				if !wasLocal && backend != localBackend {
					s.moveToNewHost()
				}
				contains(t, s.once(11).Error.Advice, "state migrate")
				contains(t, s.run(0, migrate...), "web", "moved")
				contains(t, s.run(11, "start", "-config-dir=old", "-once", "-on-state-conflict=fresh"), "has moved")
				wasLocal = backend == localBackend
				equal(t, "changes", s.once(0).Counts, state.Counts{}) // b drains on, so the memory has moved too
				contains(t, s.run(0, migrate...), "moved earlier")
				if backend != "" || engine == "tofu" {
					lacks(t, s.keysButStates(), "node_datacenter")
				}
			}
		})
	}
}

func TestNoTerraformRunsOnAStateThatHasMoved(t *testing.T) {
	onEngines(t, func(s *site) {
		s.configure(pool("web"))
		s.consul.Add("web", "a")
		s.once(0)
		s.changeBackend(pool("web"), `driver "terraform" { backend "consul" { path = "elsewhere" } }`)
		s.run(0, migrate...)
		contains(s.t, s.expect(1, s.terraform("sync-tasks/web", "apply", "-auto-approve")).Output(), "lockstep_state_was_moved")

		s.run(0, "terraform", "-config-dir=old", "web", "state", "rm", "lockstep_state_was_moved.mark")
		equal(s.t, "objects", len(s.state("web")), 1)
	}, "terraform-0.13.7")
}

func TestAMoveThatIsKilledIsRepeatedAndADeadRunGoesAlong(t *testing.T) {
	s := newSite(t)
	s.unhosted = false
	proxy, backend := s.behindProxy()
	web := pool("web", noRetries, `checkpoint = "interval"`, `lock { session_ttl = "10s" }`)
	s.configure(web)
	s.consul.Add("web", "a")
	s.once(0)
	s.consul.Add("web", "b")
	s.killEngineAt("b")
	s.changeBackend(web, backend)

	isMarked := func() bool { return strings.Contains(string(s.rawState("web")), "was_moved") }
	s.killCommandAfter(proxy, func(r *http.Request) bool { return isPut(r, ".tflock") && isMarked() }, migrate...)
	equal(t, "half way", s.once(11).Error.Code, failure.StateConflict)
	s.killCommandAfter(proxy, func(r *http.Request) bool { return isPut(r, "") }, migrate...)
	s.run(0, migrate...)
	lacks(t, s.keysButStates(), "attributes")

	s.moveToNewHost()
	equal(t, "changes", s.once(0).Counts, state.Counts{})
	equal(t, "creates", len(s.device.Calls("create")), 2)
}

func TestAMoveThatIsKilledAtAKeyIsRepeated(t *testing.T) {
	s := newSite(t)
	s.unhosted = false
	proxy, backend := s.behindProxy()
	s.configure(pool("web"), pgBackend(testenv.StartPostgres(t, "states").URL("states")))
	s.consul.Add("web", "a")
	s.once(0)
	s.changeBackend(pool("web"), backend)
	contains(t, s.run(0, "start", "-config-dir=conf", "-inspect"), "state migrate")
	s.killCommandAfter(proxy, func(r *http.Request) bool {
		return r.Method == http.MethodPut && strings.Contains(r.URL.Path, "lockstep-key-answers-") && strings.HasSuffix(r.URL.Path, ".tflock")
	}, migrate...)
	contains(t, s.run(0, migrate...), " moved\n")
}

func TestAClustersKeysAndTheStatesOfItsSetsAndOfNoTaskMoveToo(t *testing.T) {
	s := newSite(t)
	postgres := testenv.StartPostgres(t, "states")
	s.write("keyed/main.tf", keyedModule)
	s.tagged("api", "a")
	s.consul.Add("left", "b")
	s.configure(inCluster, taskSet(), pool("left"))
	d := s.start()
	s.awaitMembers("a", "b")
	d.ask(201, "POST", "/v1/tasks?run=now", keyedRequest("keyed"))
	d.stop()
	s.configure(inCluster, taskSet())

	for _, backend := range []string{pgBackend(postgres.URL("states")), `driver "terraform" { backend "consul" { path = "elsewhere" } }`} {
		s.changeBackend(inCluster, taskSet(), backend)
		equal(t, "states moved", strings.Count(s.run(0, migrate...), " moved\n"), 3)
		s.moveToNewHost()
		for _, report := range s.reports(s.startOnce(), 0) {
			equal(t, report.Task, report.Counts, state.Counts{})
			must(t, holds(report.Result != controller.Skipped, "%s was skipped", report.Task))
		}
	}
	s.changeBackend(inCluster, taskSet(), pgBackend(postgres.URL("states")))
	equal(t, "without a move", s.once(11).Error.Code, failure.StateConflict)
}

func TestAMoveLeavesAnotherDeploymentsStatesAlone(t *testing.T) {
	s := newSite(t)
	const elsewhere = `driver "terraform" { backend "consul" { path = "elsewhere" } }`
	s.consul.Add("web", "a")
	s.configure(pool("web"))
	s.once(0)
	s.consul.Put(stateKey("foreign"), string(s.consul.Get(stateKey("web")).Value)) // as CTS or a person would have written it
	other := siteOn(t, s.consul, s.device)
	other.configure(pool("theirs"))
	s.consul.Add("theirs", "b")
	other.start()
	s.awaitMembers("a", "b")

	s.changeBackend(pool("web"), elsewhere)
	said := s.run(0, migrate...)
	contains(t, said, "left alone: foreign, theirs")
	equal(t, "states moved", strings.Count(said, " moved\n"), 1)
	lacks(t, string(s.rawState("foreign"))+string(s.rawState("theirs")), "was_moved")
}

func TestADaemonIsHeldOnceItsStateHasMovedAndAlsoAfterAWipe(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web"))
	d := s.inStep("a")
	mover := siteOn(t, s.consul, s.device)
	mover.configure(pool("web"))
	mover.changeBackend(pool("web"), localBackend)
	mover.run(0, migrate...)
	d.awaitHold("web", failure.StateConflict)

	s.consul.Wipe()
	eventually(t, func() error { return holds(strings.Contains(d.Output(), "written back"), "nothing is written back") })
	contains(t, string(s.rawState("web")), "was_moved")
}
