package e2e

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

const (
	noDestroys = `guard { max_destroy = 0 }`
	// logRequests lets a test see that a request has reached its task.
	logRequests = `log_level = "debug"`
)

// pair starts two members, of which the first owns the pool "web".
func (s *site) pair(settings ...string) (owner, stranger *daemon) {
	s.t.Helper()
	settings = append(settings, logRequests, pool("web"))
	owner = s.join("one", s.consul.Address, settings...)
	owner.awaitShares(map[string]int{"one": 1})
	stranger = s.join("two", s.address, settings...)
	stranger.awaitShares(map[string]int{"one": 1})
	return owner, stranger
}

// lockState holds the state lock of "web", as a person's Terraform would.
func (s *site) lockState() (unlock func()) {
	s.t.Helper()
	lock, err := s.consul.LockKey(lockKey("web"))
	must(s.t, err)
	_, err = lock.Lock(nil)
	must(s.t, err)
	return func() { must(s.t, lock.Unlock()) }
}

func (d *daemon) awaitRequests(n int) {
	d.t.Helper()
	eventually(d.t, func() error { return differ(strings.Count(d.Output(), "a request is waiting"), n) })
}

// queueApproval approves "web" behind a run that waits for the lock until unlock is called.
func (d *daemon) queueApproval(owner *daemon) (answer func() (int, string), unlock func()) {
	d.t.Helper()
	unlock = d.lockState()
	d.ask(202, "POST", "/v1/tasks/web/run", "")
	d.awaitOutput(owner.Process, "waiting for the lock")
	answer = d.begin("POST", "/v1/tasks/web/approve?wait=true", "")
	owner.awaitRequests(2)
	return answer, unlock
}

// beginStop returns once the daemon is waiting for its runs to end.
func (d *daemon) beginStop() {
	d.t.Helper()
	d.Signal(syscall.SIGTERM)
	eventually(d.t, func() error {
		for _, member := range get[api.Cluster](d, "/v1/status/cluster").Members {
			if !member.Healthy {
				return nil
			}
		}
		return errors.New("no member is draining")
	})
}

// dropTasks takes the tasks out of the files of the first of a pair.
func (d *daemon) dropTasks() {
	d.t.Helper()
	d.configure(inCluster, `id = "one"`, logRequests)
	d.run(0, "reload")
}

// records lists a task's keys in the cluster's store.
func (s *site) records(task string) string {
	s.t.Helper()
	keys, _, err := s.consul.KV().Keys("", "", nil)
	must(s.t, err)
	return strings.Join(slices.DeleteFunc(keys, func(key string) bool { return !strings.Contains(key, "/store/tasks/"+task+"/") }), " ")
}

func (s *site) awaitForgotten(task string) {
	s.t.Helper()
	eventually(s.t, func() error { return differ(s.records(task), "") })
}

func TestAnApprovalOutlivesAMove(t *testing.T) {
	s := newSite(t)
	s.consul.Add("web", "a", "b")
	owner, stranger := s.pair(noDestroys)
	s.consul.Remove("a")
	stranger.awaitHold("web", failure.GuardTripped)

	approval, unlock := stranger.queueApproval(owner)
	owner.stop()
	_, answer := approval()
	contains(t, answer, string(failure.Interrupted), "the approval stands")

	unlock()
	s.awaitMembers("b")
	contains(t, stranger.awaitRuns("web", 3).ApprovedBy, "127.0.0.1")
}

func TestAnApprovalDoesNotPassToAnotherPlanOnAMove(t *testing.T) {
	t.Parallel()
	for name, leave := range map[string]func(*daemon){"stop": (*daemon).beginStop, "reload": (*daemon).dropTasks} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.consul.Add("web", "a", "b", "c")
			owner, stranger := s.pair(noDestroys)
			first := owner.runs("web")[0].ID
			s.consul.Remove("a")
			stranger.awaitHold("web", failure.GuardTripped)

			reached, open := s.gate("read", "c")
			s.consul.Remove("b")
			reached()
			approval := stranger.begin("POST", "/v1/tasks/web/approve?wait=true", "")
			owner.awaitRequests(1)
			leave(owner)
			open()
			status, answer := approval()
			equal(t, "status", status, 400)
			contains(t, answer, "no longer held for what was approved")

			s.awaitOutput(stranger.Process, "run held")
			equal(t, "members", s.members(), []string{"a", "b", "c"})
			contains(t, s.records("web"), first)
		})
	}
}

func TestARejectionWithdrawsAnApprovalThatIsWaiting(t *testing.T) {
	s := newSite(t)
	s.configure(logRequests, pool("web", noDestroys))
	d := s.inStep("a", "b")
	s.consul.Remove("a")
	d.awaitHold("web", failure.GuardTripped)

	approval, unlock := d.queueApproval(d)
	rejection := d.begin("POST", "/v1/tasks/web/reject", "")
	d.awaitRequests(3)
	unlock()

	status, _ := rejection()
	equal(t, "the rejection's status", status, 200)
	_, answer := approval()
	contains(t, answer, "was rejected by")
	equal(t, "members", s.members(), []string{"a", "b"})
}

func TestADestroyPassesOverAnOwnerThatIsStopping(t *testing.T) {
	s := newSite(t)
	s.consul.Add("web", "a")
	owner, stranger := s.pair()
	open := s.holdRunAt("create", "b")
	owner.beginStop()
	destroy := stranger.begin("DELETE", "/v1/tasks/web?destroy=true", "")
	owner.awaitRequests(1)
	open()
	status, _ := destroy()
	equal(t, "status", status, 202)
	s.awaitMembers()
	s.awaitForgotten("web")
}

func TestADestroyThatIsCalledOffIsOnRecord(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web"))
	d := s.inStep("a")
	unlock := s.lockState()
	d.ask(202, "DELETE", "/v1/tasks/web?destroy=true", "")
	s.awaitOutput(d.Process, "waiting for the lock")
	d.stop()
	unlock()

	d = s.start()
	d.awaitRuns("web", 3)
	destroy := d.runs("web")[1]
	equal(t, "trigger", destroy.Trigger.Kind, state.TriggerDestroy)
	equal(t, "result", destroy.Result, state.Interrupted)
	equal(t, "members", s.members(), []string{"a"})
}

func TestAMemberThatIsBehindBringsNoTaskBack(t *testing.T) {
	s := newSite(t)
	s.consul.Add("web", "a")
	s.proxied().Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		if query := r.URL.Query(); strings.HasSuffix(r.URL.Path, "/overrides/") && query.Has("keys") {
			<-r.Context().Done()
		}
		return r.Context().Err() != nil
	})
	owner, behind := s.pair()

	owner.ask(200, "DELETE", "/v1/tasks/web?destroy=true&wait=true", "")
	eventually(t, func() error { return differ(len(behind.statuses()), 0) })
	s.awaitForgotten("web")
	equal(t, "creates", s.device.Done("create"), 1)

	owner.ask(201, "POST", "/v1/tasks?run=now", poolRequest("new", ""))
	behind.ask(202, "DELETE", "/v1/tasks/new", "")
	s.awaitForgotten("new")
}

func TestATaskThatIsDeletedWhileItsOwnerIsDeadLeavesNoRecords(t *testing.T) {
	s := newSite(t)
	owner, stranger := s.pair()
	owner.killTree(owner.Process)
	stranger.ask(202, "DELETE", "/v1/tasks/web", "")
	equal(t, "records", s.records("web"), "")
}

func TestANewTaskInheritsNoApproval(t *testing.T) {
	s := newSite(t)
	s.consul.Add("web", "a")
	const guard = `guard { require_approval = true }`
	s.configure(guard, pool("web"))
	d := s.start()
	d.awaitHold("web", failure.ApprovalRequired)
	unlock := s.lockState()
	d.ask(202, "POST", "/v1/tasks/web/approve", "")
	s.awaitOutput(d.Process, "waiting for the lock")
	d.stop()
	unlock()

	s.configure(guard)
	d = s.start()
	d.ask(201, "POST", "/v1/tasks?run=now", poolRequest("web", ""))
	d.awaitHold("web", failure.ApprovalRequired)
	equal(t, "creates", s.device.Done("create"), 0)
}
