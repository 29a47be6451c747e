package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/internal/failure"
)

const firewallModule = deviceProvider + `
resource "device_object" "rule" {
  for_each = { for s in var.services : s.id => s }
  name     = "rule-${each.key}"
  value    = each.value.address
}
`

// orderedTasks are a firewall, which asks for web in its own way, and the pool that depends on it.
func (s *site) orderedTasks() []string {
	s.write("firewall/main.tf", firewallModule)
	return []string{
		task("firewall", s.path("firewall"), `providers = ["device"]`, `condition "services" { regexp = "^web$" }`),
		pool("web", `depends_on = ["firewall"]`),
	}
}

// checkOrder replays the device's calls: no member whose name has a prefix may ever have been without its rule.
func (s *site) checkOrder(prefix string) {
	s.t.Helper()
	present := map[string]bool{}
	for _, call := range s.device.Calls("create", "delete") {
		if call.Done {
			present[call.Name] = call.Op == "create"
		}
		if id := strings.TrimPrefix(call.Name, "rule-"); strings.HasPrefix(id, prefix) && present[id] && !present["rule-"+id] {
			s.t.Errorf("after the %s of %s, the member has no rule", call.Op, call.Name)
		}
	}
}

func TestADependencyAddsFirstAndRemovesLast(t *testing.T) {
	s := newSite(t)
	tasks := s.orderedTasks()
	s.consul.Add("web", "a", "b")
	d := s.join("first", s.address, tasks...)
	s.join("second", s.address, tasks...)
	d.awaitShares(map[string]int{"first": 1, "second": 1})
	s.awaitMembers("a", "b", "rule-a", "rule-b")
	for i := range 12 {
		s.consul.Add("web", fmt.Sprint("churn-", i%3))
		time.Sleep(300 * time.Millisecond)
		s.consul.Remove(fmt.Sprint("churn-", (i+2)%3))
	}
	s.consul.Remove("churn-0", "churn-1", "churn-2")
	s.consul.Add("web", "last") // once it has come and gone, no run has older data
	d.run(0, "wait", "-live", "last")
	s.consul.Remove("last")
	d.run(0, "wait", "-gone", "last")
	s.awaitMembers("a", "b", "rule-a", "rule-b")

	d.run(0, "task", "disable", "firewall")
	d.await("firewall", func(s api.TaskStatus) bool { return s.Phase == controller.Disabled })
	s.consul.Add("web", "c")
	s.consul.Remove("b")
	s.awaitMembers("a", "rule-a", "rule-b")
	d.await("web", func(s api.TaskStatus) bool { return strings.Contains(s.Detail, `task "firewall" has yet to add it`) })
	contains(t, d.run(11, "task", "delete", "-auto-approve", "firewall"), `"web" depends on`)
	d.run(0, "task", "enable", "-auto-approve", "firewall")
	s.awaitMembers("a", "c", "rule-a", "rule-c")

	s.refuse("create", "rule-bad")
	s.consul.Add("web", "bad", "d")
	s.awaitMembers("a", "c", "d", "rule-a", "rule-c", "rule-d")
	s.checkOrder("")
}

func TestACycleOfTheFilesAndTheAPIHangsNoJobAndCanBeMended(t *testing.T) {
	s := newSite(t)
	echo := func(settings ...string) string {
		return task("echo", "./echo", append(settings, `condition "services" { names = ["web"] }`)...)
	}
	s.configure(pool("web"), echo())
	d := s.inStep("a")
	plain := d.ask(200, "GET", "/v1/tasks/web", "")
	d.ask(200, "PUT", "/v1/tasks/web", strings.Replace(plain, `"name":"web"`, `"name":"web","depends_on":["echo"]`, 1))
	d.stop()

	s.configure(pool("web"), echo(`depends_on = ["web"]`))
	for _, job := range []string{"-once", "-inspect"} {
		contains(t, s.run(11, "start", "-config-dir=conf", job), "echo -> web -> echo")
	}
	s.start().ask(200, "PUT", "/v1/tasks/web", plain)
	s.consul.Add("web", "b")
	s.awaitMembers("a", "b")
}

func TestOutputsThatCannotBeFoundAreNotEmpty(t *testing.T) {
	s := newSite(t)
	s.write("source/main.tf", echoModule+`output "ids" { value = [for s in var.services : s.id] }`)
	s.write("user/main.tf", deviceProvider+`
variable "dependencies" { type = any }
resource "device_object" "copy" {
  for_each = toset(flatten([for d in var.dependencies : try(d.ids, [])]))
  name     = each.key
  value    = length(var.services)
}`)
	configure := func(source string, settings ...string) {
		s.configure(task(source, "./source", append(settings, `condition "services" { names = ["web"] }`)...),
			task("user", "./user", `providers = ["device"]`, fmt.Sprintf(`depends_on = [%q]`, source), `condition "services" { names = ["api"] }`))
	}
	configure("source")
	s.consul.Add("web", "a")
	d := s.start()
	d.awaitRuns("user", 1)
	configure("origin", `renamed_from = "source"`)
	contains(t, s.run(0, "start", "-config-dir=conf", "-inspect", "-task=user"), "No changes")
	s.run(0, "reload")
	d.awaitRuns("origin", 2)
	d.awaitRuns("user", 2)

	s.consul.Delete(stateKey("origin"))
	s.consul.Add("api", "x")
	d.awaitHold("user", failure.AwaitsDependency)
	equal(t, "deletes", s.device.Done("delete"), 0)
}

func TestOnceGoesInOrder(t *testing.T) {
	s := newSite(t)
	s.configure(s.orderedTasks()...)
	s.consul.Add("web", "a")
	s.once(0)
	s.consul.Add("web", "b")
	s.consul.Remove("a")
	s.once(0)
	equal(t, "members", s.members(), []string{"b", "rule-b"})
	s.consul.Add("web", "c")
	equal(t, "the dependent alone", s.once(11, "-task=web").Error.Code, failure.AwaitsDependency)
	s.checkOrder("")
}

func TestOutputsReachADependent(t *testing.T) {
	onEngines(t, func(s *site) {
		const secret = "a-key-that-stays-secret"
		s.write("source/main.tf", `
variable "services" { type = any }
locals { key = sensitive("a-key-that-${"stays"}-secret") }
output "ids" { value = sort([for s in var.services : s.id]) }
output "unmarked" { value = { key = local.key } }`)
		s.write("user/main.tf", deviceProvider+`
variable "dependencies" { type = any }
resource "device_object" "copy" {
  for_each = toset(var.dependencies.source.ids)
  name     = each.key
  value    = var.dependencies.source.unmarked.key
}`)
		s.configure(task("source", "./source", `condition "services" { names = ["web"] }`),
			task("user", "./user", `providers = ["device"]`, `depends_on = ["source"]`, `condition "consul-kv" { path = "x", use_as_module_input = false }`))
		s.consul.Add("web", "a")
		d := s.start()
		s.awaitDevice(map[string]string{"a": secret})
		s.consul.Add("web", "b")
		s.awaitDevice(map[string]string{"a": secret, "b": secret})
		run := d.awaitRuns("user", 2)
		contains(s.t, s.run(0, "task", "output", "source"), `ids = ["a","b"]`, "unmarked = (sensitive)")
		contains(s.t, s.run(0, "start", "-config-dir=conf", "-inspect"), "No changes")
		for _, text := range []string{
			d.Output(), d.ask(200, "GET", "/v1/tasks/source/outputs", ""), d.ask(200, "GET", "/v1/tasks/user/runs/"+run.ID+"/log", ""),
			s.read("sync-tasks/.lockstep/store.db"), s.read("sync-tasks/user/main.tf"),
		} {
			lacks(s.t, text, secret)
		}
	}, "terraform-1.5.7")
}

func TestOutputsThatADependencyTakesBackLeaveItsDependent(t *testing.T) {
	s := newSite(t)
	s.write("source/main.tf", echoModule+`output "ids" { value = [for s in var.services : s.id] }`)
	s.write("user/main.tf", deviceProvider+`
variable "dependencies" { type = any }
resource "device_object" "copy" {
  for_each = toset(var.dependencies.source.ids)
  name     = each.key
  value    = "x"
}`)
	s.configure(task("source", "./source", `condition "services" { names = ["web"] }`, fmt.Sprintf(`after_apply { command = ["test", "!", "-e", %q] }`, s.path("blocked"))),
		task("user", "./user", `providers = ["device"]`, `depends_on = ["source"]`, `condition "services" { names = ["api"] }`))
	s.consul.Add("web", "a")
	d := s.start()
	s.awaitMembers("a")

	s.write("blocked", "")
	s.consul.Add("web", "b")
	d.awaitError("source", failure.AfterApplyFailed)
	s.run(0, "task", "run", "user")
	equal(t, "members", s.members(), []string{"a", "b"})

	s.consul.Remove("b")
	d.await("source", func(api.TaskStatus) bool {
		return !strings.Contains(d.ask(200, "GET", "/v1/tasks/source/outputs", ""), `"b"`)
	})
	must(t, os.Remove(s.path("blocked")))
	s.run(0, "task", "run", "source")
	s.awaitMembers("a")
}
