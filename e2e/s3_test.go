//go:build full

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/process"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

func TestADeadRunsS3LockIsReleasedAndAPersonsIsNot(t *testing.T) {
	s := newSite(t)
	s.engine = "tofu" // every version of it that has use_lockfile is new enough
	s.consul.Add("web", "a")
	backend := s3Backend(testenv.StartS3(t))
	s.env = []string{"AWS_EC2_METADATA_DISABLED=true"}
	s.configure(pool("web", `lock { session_ttl = "10s" }`), backend)
	s.once(0)

	reached, open := s.gate("read", "a")
	p := s.startOnce()
	reached()
	s.killTree(p)
	open()
	must(t, os.RemoveAll(s.path("sync-tasks")))
	s.consul.Add("web", "b")
	p = s.startOnce()
	equal(t, "changes", s.reports(p, 0)[0].Counts, state.Counts{Add: 1})
	contains(t, p.Stderr.String(), "releasing the s3 lock")
	contains(t, s.run(0, "start", "-config-dir=conf", "-inspect"), "No changes")

	reached, open = s.gate("read", "a")
	person := s.spawn(s.terraform("sync-tasks/web", "apply", "-auto-approve"))
	reached()
	s.killTree(person)
	open()
	s.configure(pool("web", `lock { timeout = "1s" }`, `retry { timeout = "0s" }`), backend)
	held := s.once(11).Error
	equal(t, "code", held.Code, failure.LockHeld)
	_, command, _ := strings.Cut(held.Advice, "run: lockstep ")
	s.run(0, strings.Fields(command)...)
	equal(t, "result", s.once(0).Result, state.Succeeded)
}

func TestAnS3LockWhoseAnswerWasLostIsReleased(t *testing.T) {
	s := newSite(t)
	proxy, backend := s.behindProxy()
	s.configure(pool("web"), backend)
	for _, id := range []string{"a", "b"} { // as the workspace is created, and then in a plan
		var isLost atomic.Bool
		proxy.Modify(func(resp *http.Response) {
			if isPut(resp.Request, ".tflock") && isLost.CompareAndSwap(false, true) {
				panic(http.ErrAbortHandler)
			}
		})
		s.consul.Add("web", id)
		if _, err := process.Strangers(); err != nil { // on such a host, that is left to a person
			s.configure(pool("web", `lock { timeout = "1s" }`, noRetries), backend)
			equal(t, "code", s.once(11).Error.Code, failure.LockHeld)
			return
		}
		contains(t, s.run(0, "start", "-config-dir=conf", "-once"), "releasing the s3 lock")
	}
	equal(t, "members", s.members(), []string{"a", "b"})
}

func TestAnS3LockThatAPersonTookAsARunBeganIsKept(t *testing.T) {
	s := newSite(t)
	proxy, backend := s.behindProxy()
	s.configure(pool("web"), backend)
	s.consul.Add("web", "a")
	s.once(0)

	var asked atomic.Int32
	overtaken := make(chan struct{})
	proxy.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		if isPut(r, ".tflock") && asked.Add(1) == 1 {
			<-overtaken
		}
		return false
	})
	reached, open := s.gate("read", "a")
	run := s.startOnce()
	eventually(t, func() error { return holds(asked.Load() > 0, "the run has not asked for the lock") })
	person := s.spawn(s.terraform("sync-tasks/web", "plan"))
	reached()
	close(overtaken)
	eventually(t, func() error { return holds(asked.Load() >= 4, "the run has not tried the lock twice more") })
	open()
	equal(t, "the person's exit code", person.Wait(), 0)
	equal(t, "result", s.reports(run, 0)[0].Result, state.Succeeded)
	lacks(t, run.Output(), "releasing the s3 lock")
}

func TestTheCopyOfAStateInS3IsEncryptedToo(t *testing.T) {
	s := encryptedSite(t)
	s.configure(pool("web"), s3Backend(testenv.StartS3(t)))
	s.once(0)
	s.consul.Add("web", "b")
	s.once(0)
	s.lacksPlainState()

	kept := s.stateHistory("web")
	s.run(0, "state", "rollback", "-config-dir=conf", "-auto-approve", "web", fmt.Sprint(kept[1].Serial))
	s.device.Remove("b")
	equal(t, "changes", s.once(0).Counts, state.Counts{Add: 1})
	s.lacksPlainState()
}

func TestAClusterSealsTasksWithAKeyInS3(t *testing.T) {
	s := newSite(t)
	s.checkSealing(s3Backend(testenv.StartS3(t)), false)
}

func TestAnswersOutliveTheHostOnAnyBackendAndConsulCannotReadThem(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"s3", "local"} {
		t.Run(kind, func(t *testing.T) {
			s := newSite(t)
			s.unhosted = false
			backend := fmt.Sprintf(`driver "terraform" { backend "local" { workspace_dir = %q } }`, s.path("volume"))
			if kind == "s3" {
				backend, s.env = s3Backend(testenv.StartS3(t)), []string{"AWS_EC2_METADATA_DISABLED=true"}
			}
			s.write("pool/main.tf", strings.Replace(poolModule, `value    = "`, `value    = "hush`, 1))
			s.configure(pool("web", noRetries, `checkpoint = "interval"`, `lock { session_ttl = "10s" }`), backend)
			s.consul.Add("web", "a")
			s.killEngineAt("a")
			lacks(t, s.keysButStates(), "hush", "attributes")

			must(t, os.RemoveAll(s.path("sync-tasks")))
			equal(t, "changes", s.once(0).Counts, state.Counts{})
			equal(t, "creates", len(s.device.Calls("create")), 1)
			lacks(t, s.keysButStates(), "/answers/")
		})
	}
}
