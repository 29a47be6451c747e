package e2e

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/e2e/device"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
)

const webCondition = `condition "services" { names = ["web"] }`

// listModule keeps all instances in one object, and ignores their status.
const listModule = deviceProvider + `
resource "device_object" "list" {
  name  = "list"
  value = join(",", sort([for s in var.services : s.id]))
}
`

func TestWaitEndsOnlyWhenTheDevicesAgree(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web", `labels = { team = "edge" }`), task("echo", "./echo", webCondition))
	d := s.inStep("a")
	contains(t, s.run(0, "wait", "-live", "10.0.0.1:80"), "10.0.0.1:80 is live in echo, web.")
	contains(t, s.run(13, "wait", "a"), "-live or -gone")
	contains(t, s.run(14, "wait", "-gone", "never"), "never is unknown")
	contains(t, s.run(14, "wait", "-live", "-task", "nosuch", "a"), "nosuch")
	contains(t, s.run(11, "wait", "-live", "-timeout", "0", "b"), "it is not registered")

	// The pause keeps b from one device, and is still there after the restart.
	s.run(0, "pause", "-label", "team=edge", "-reason", "a switch is replaced")
	waiter := s.spawn(s.lockstep("wait", "-live", "b"))
	s.consul.Register(testenv.Instance{Service: "web", ID: "b", Port: 81})
	contains(t, s.run(0, "wait", "-live", "-task", "echo", "b"), "b is live in echo.")
	var answer api.GateAnswer
	d.await("web", func(s api.TaskStatus) bool { return s.Standings[state.Gated] == 1 })
	must(t, json.Unmarshal([]byte(s.expect(11, s.lockstep("wait", "-live", "-json", "-label", "team=edge", "-timeout", "0", "b")).Stdout.String()), &answer))
	equal(t, "the tasks that have it", answer.Instances[0].Tasks, nil)
	contains(t, answer.Instances[0].Obstacles, `"task":"web"`, `"on_device":"absent"`, "a switch is replaced")
	d.stop()
	s.start()
	equal(t, "whether the wait has ended", waiter.Exited(), false)
	s.run(0, "resume", "-label", "team=edge")
	equal(t, "exit code", waiter.Wait(), 0)
	equal(t, "members", s.members(), []string{"a", "b"})

	contains(t, s.run(11, "wait", "-gone", "-timeout", "0", "a"), "Consul still has it")
	s.consul.Remove("a")
	contains(t, s.run(0, "wait", "-gone", "a"), "a is gone.")
	equal(t, "members", s.members(), []string{"b"})
}

func TestAnInstanceDrainsWhereAProvisionerIsAllThatActs(t *testing.T) {
	s := newSite(t)
	s.write("script/main.tf", `
variable "services" { type = map(object({ status = string })) }
resource "terraform_data" "pool" { triggers_replace = [for s in var.services : s.status] }`)
	s.configure(`instances { drain = "1h" }`, task("script", "./script", webCondition))
	s.consul.Add("web", "a", "b")
	d := s.start()
	s.run(0, "wait", "-live", "a", "b")
	s.consul.Remove("b")
	equal(t, "b", d.awaitStanding("script", "b", state.Draining).OnDevice, state.IsDraining)
}

func TestAnInstanceDrainsOnlyWhereTheModuleHeedsItsStatus(t *testing.T) {
	s := newSite(t)
	s.write("pool/main.tf", statusModule)
	s.write("list/main.tf", listModule)
	s.configure(`instances { drain = "1h" }`, pool("web"), task("list", "./list", `providers = ["device"]`, webCondition))
	s.consul.Add("web", "a", "b")
	d := s.start()
	s.run(0, "wait", "-live", "a", "b")
	s.consul.Remove("b")
	equal(t, "b, where its status counts", d.awaitStanding("web", "b", state.Draining).OnDevice, state.IsDraining)
	equal(t, "b, where it does not", d.awaitStanding("list", "b", state.Kept).OnDevice, state.Live)
	equal(t, "the device", s.device.Objects(), map[string]string{"a": "passing", "b": "draining", "list": "a,b"})
	contains(t, s.run(11, "wait", "-gone", "-timeout", "0", "b"), "task list: b.node.dc1 is live on the device", "task web: b.node.dc1 is draining on the device")
}

func TestAMemberThatTheDeviceRefusesIsLeftOutOfOneList(t *testing.T) {
	s := newSite(t)
	const site = "the-private-site"
	s.write("pool/main.tf", listModule+`variable "site" { type = string }`)
	s.configure(pool("web", `instances { on_error = "quarantine" }`, `variables = { site = "`+site+`" }`))
	s.consul.Add("web", "a")
	d := s.start()
	s.run(0, "wait", "-live", "a")
	s.device.Inject(func(r device.Request) (fault device.Fault) {
		if r.Op == "update" && strings.Contains(r.Value, "bad") {
			fault.Error = "that member is reserved in " + site
		}
		return fault
	})
	s.consul.Add("web", "bad", "c")
	s.run(0, "wait", "-live", "a", "c")
	equal(t, "the device", s.device.Objects(), map[string]string{"list": "a,c"})
	awaitReason := func(want string) (answer string) {
		eventually(t, func() error {
			answer = d.ask(503, "GET", "/v1/gate/live?instance=bad", "")
			return holds(strings.Contains(answer, want), "the answer is %s", answer)
		})
		return answer
	}
	d.awaitStanding("web", "bad", state.Quarantined)
	awaitReason("reserved in " + site)

	// A caller who gets only the status has the gate too, without the task's variables.
	d.header.Set("X-Lockstep-Status-Only", "true")
	d.ask(403, "GET", "/v1/tasks/web/placements", "")
	lacks(t, awaitReason("reserved in"), site)
	lacks(t, d.ask(503, "GET", "/v1/gate/gone?instance=bad", ""), site)
	s.consul.Remove("bad")
	d.ask(200, "GET", "/v1/gate/live?instance=c&wait=2m", "")
}

// freeze returns once the daemon has stopped in its tracks.
func (d *daemon) freeze() {
	d.Signal(syscall.SIGSTOP)
	eventually(d.t, func() error {
		state := d.expect(0, d.command("ps", "-o", "stat=", "-p", spell(d.Cmd.Process.Pid))).Output()
		return holds(strings.Contains(state, "T"), "its state is %s", state)
	})
}

// keepChecking polls a gate as a health check would. It may be shut only after the 3 s for which it holds a check.
func (d *daemon) keepChecking(path string) (stop func()) {
	ctx, cancel := context.WithCancel(d.t.Context())
	check := func() error {
		begun := time.Now()
		req, err := http.NewRequestWithContext(d.t.Context(), http.MethodGet, d.url+path, nil)
		if err != nil {
			return err
		}
		resp, err := d.client.Do(req)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		answer, _ := io.ReadAll(resp.Body) // it is only shown
		return holds(resp.StatusCode == http.StatusOK || time.Since(begun) >= 3*time.Second, "after %s: %s", time.Since(begun), answer)
	}
	var checking sync.WaitGroup
	checking.Go(func() {
		for wait.Sleep(ctx, 10*time.Millisecond) {
			if err := check(); err != nil {
				d.t.Errorf("the check has failed: %v", err)
				return
			}
		}
	})
	return func() {
		cancel()
		checking.Wait()
	}
}

// withDeafTask has the instance b live in the task web, whose watch hears nothing more, and waiting in the task slow.
// onReread is called as Consul answers a consistent read for web.
func withDeafTask(t *testing.T, onReread func(*site, *http.Response)) (*site, *daemon) {
	s := newSite(t)
	proxy := s.proxied()
	s.configure(pool("web"), task("slow", "./echo", `instances { stable_for = "1h" }`, `condition "services" { names = ["web"], filter = "Service.Port == 80" }`))
	d := s.inStep("a")
	d.awaitRuns("slow", 1)
	s.consul.Add("web", "b")
	d.ask(200, "GET", "/v1/gate/live?instance=b&task=web&wait=1m", "")
	d.awaitInAnswer("/v1/gate/live?instance=b&task=slow", `"key"`)

	proxy.Modify(func(answer *http.Response) {
		switch query := answer.Request.URL.Query(); {
		case answer.Request.URL.Path != "/v1/health/service/web", query.Has("filter"):
		case query.Has("consistent"):
			onReread(s, answer)
		default:
			<-answer.Request.Context().Done()
		}
	})
	return s, d
}

func TestTheGateStaysShutForAnInstanceThatOneTaskHasSeenLeave(t *testing.T) {
	leave := func(s *site, d *daemon) {
		s.consul.Remove("b")
		d.awaitInAnswer("/v1/gate/live?instance=b&task=slow", "no selected task sees it")
	}
	t.Run("between two reads", func(t *testing.T) {
		var first sync.Once
		var d *daemon
		_, d = withDeafTask(t, func(s *site, _ *http.Response) { first.Do(func() { leave(s, d) }) })
		d.ask(503, "GET", "/v1/gate/live?instance=b&wait=3s", "")
	})
	t.Run("to a check that does not wait", func(t *testing.T) {
		s, d := withDeafTask(t, func(*site, *http.Response) {})
		leave(s, d)
		d.ask(503, "GET", "/v1/gate/live?instance=b", "")
	})
	t.Run("while Consul can't be asked", func(t *testing.T) {
		s, d := withDeafTask(t, func(_ *site, answer *http.Response) { answer.StatusCode = http.StatusInternalServerError })
		leave(s, d)
		d.awaitInAnswer("/v1/gate/live?instance=b&wait=1s", "could not ask Consul again")
	})
}

func TestTheGateAsksForTheTasksThatHaveYetToHearOfAnInstance(t *testing.T) {
	for name, deaf := range map[string]struct{ block, path, task string }{
		"a task": {task("deaf", "./echo", `condition "services" { names = ["web"], filter = "Service.Port != 1" }`), "/v1/health/service/web", "deaf"},
		"a set":  {"task_set \"deaf\" {\nmodule = \"./echo\"\nfor_each \"service\" { tag = \"lb\" }\n}", "/v1/catalog/services", "deaf-web"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			proxy := s.proxied()
			s.configure(pool("web"), deaf.block)
			d := s.inStep("a")
			d.ask(200, "GET", "/v1/gate/live?instance=a&wait=1m", "")
			proxy.Modify(func(answer *http.Response) {
				isTheDeafOnes := deaf.task != "deaf" || answer.Request.URL.Query().Has("filter")
				if url := answer.Request.URL; url.Path == deaf.path && isTheDeafOnes && !url.Query().Has("consistent") {
					<-answer.Request.Context().Done()
				}
			})
			s.tagged("web", "b")
			d.ask(200, "GET", "/v1/gate/live?instance=b&task=web&wait=1m", "")
			eventually(t, func() error {
				status, answer := d.call("GET", "/v1/gate/live?instance=b", "")
				if status == http.StatusOK {
					contains(t, answer, `"tasks":["`+deaf.task+`","web"]`)
				}
				return holds(status == http.StatusOK, "%s", answer)
			})
		})
	}
}

func TestPlainChecksOfAFilteredInstanceAskConsulOnce(t *testing.T) {
	s := newSite(t)
	proxy := s.proxied()
	s.configure(pool("web"), task("other", "./echo", `condition "services" { names = ["web"], filter = "Service.Port == 1" }`))
	d := s.inStep("a")
	d.ask(200, "GET", "/v1/gate/live?instance=a&wait=1m", "")
	proxy.Modify(func(answer *http.Response) {
		if url := answer.Request.URL; url.Path == "/v1/health/service/web" && url.Query().Has("consistent") {
			answer.StatusCode = http.StatusInternalServerError
		}
	})
	d.ask(200, "GET", "/v1/gate/live?instance=a", "")
}

func (d *daemon) awaitInAnswer(path, text string) {
	d.t.Helper()
	eventually(d.t, func() error {
		_, answer := d.call("GET", path, "")
		return holds(strings.Contains(answer, text), "GET %s: %s, want %q", path, answer, text)
	})
}
