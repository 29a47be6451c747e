package e2e

import (
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/internal/testenv"
)

// setModule has a pool for the service, and a member for each instance.
const setModule = poolModule + `
variable "service_name" { type = string }
resource "device_object" "pool" {
  name  = "pool ${var.service_name}"
  value = "pool"
}
`

func taskSet(settings ...string) string {
	return "task_set \"pool\" {\nmodule = \"./pool\"\nproviders = [\"device\"]\nfor_each \"service\" { tag = \"lb\" }\n" + strings.Join(settings, "\n") + "\n}\n"
}

func (s *site) tagged(service, id string) {
	s.consul.Register(testenv.Instance{Service: service, ID: id, Tags: []string{"lb"}})
}

func (d *daemon) awaitTasks(names ...string) {
	d.t.Helper()
	eventually(d.t, func() error { return differ(slices.Sorted(maps.Keys(d.statuses())), names) })
}

func TestASetFollowsTheCatalog(t *testing.T) {
	s := newSite(t)
	s.write("pool/main.tf", setModule)
	set := taskSet(`on_remove = "destroy"`, `remove_after = "1s"`)
	s.tagged("web", "a")
	s.consul.Add("api.v2", "b")
	d := s.join("first", s.address, set)
	s.join("second", s.address, set)
	s.awaitMembers("a", "pool web")
	s.tagged("api.v2", "b")
	s.awaitMembers("a", "b", "pool api.v2", "pool web")
	contains(t, d.run(11, "task", "delete", "-auto-approve", "pool-web"), "disable it instead")
	asRead := d.ask(200, "GET", "/v1/tasks/pool-web", "")
	d.ask(200, "PUT", "/v1/tasks/pool-web", asRead)
	contains(t, d.ask(200, "PUT", "/v1/tasks/pool-web?run=inspect", asRead), `"changes_present":false`)

	s.consul.Remove("b")
	s.awaitMembers("a", "pool web")
	d.awaitTasks("pool-web")
	s.tagged("api.v2", "c")
	s.awaitMembers("a", "c", "pool api.v2", "pool web")
	equal(t, "creates", s.device.Done("create"), 6)
}

func TestTheGateWaitsForTheSetsOfADaemonThatIsStarting(t *testing.T) {
	s := newSite(t)
	proxy := s.proxied()
	s.write("pool/main.tf", setModule)
	s.configure(strings.Replace(taskSet(), `tag = "lb"`, `regexp = "^web$"`, 1), pool("other"))
	s.consul.Add("web", "a")
	d := s.start()
	d.ask(200, "GET", "/v1/gate/live?instance=a&wait=1m", "")
	d.stop()

	proxy.Stall()
	contains(t, s.start().ask(503, "GET", "/v1/gate/gone?instance=a", ""), `"task":"pool"`)
}

func TestTheGateWaitsForNoSetWhoseTaskIsWrittenByHand(t *testing.T) {
	s := newSite(t)
	s.configure(taskSet(), task("pool-web", "./echo", `condition "services" { names = ["web"] }`))
	s.tagged("web", "a")
	contains(t, s.start().ask(200, "GET", "/v1/gate/live?instance=a&wait=1m", ""), `"tasks":["pool-web"]`)
}

func TestASetInCIRemembersItsServices(t *testing.T) {
	s := newSite(t)
	s.write("pool/main.tf", setModule)
	s.configure(taskSet(`on_remove = "destroy"`, `remove_after = "0s"`))
	s.tagged("web", "a")
	s.tagged("api", "b")
	contains(t, s.run(0, "start", "-config-dir=conf", "-inspect", "-task=pool"), "pool-api", "pool-web")
	s.once(0)
	must(t, os.RemoveAll(s.path("sync-tasks")))
	s.consul.Remove("b")
	s.once(0)
	equal(t, "members", s.members(), []string{"a", "pool web"})
	equal(t, "tasks", len(s.reports(s.startOnce(), 0)), 1)
}

func TestASetTakesEachServiceOnceAndNoProxy(t *testing.T) {
	s := newSite(t)
	s.write("pool/main.tf", setModule)
	selection := `for_each "service" { tag = "lb", filter = "Service.Port != 9 and Checks.Status != critical" }`
	s.configure(`task_set "pool" { module = "./pool", providers = ["device"], on_remove = "destroy", remove_after = "0s", ` + selection + ` }`)
	s.tagged("Web", "a")
	s.consul.Register(testenv.Instance{Service: "sick", ID: "s", Tags: []string{"lb"}, Status: "critical"})
	s.consul.Register(testenv.Instance{Service: "other", ID: "o", Tags: []string{"lb"}, Port: 9})
	s.sidecar("Web")
	s.once(0)
	equal(t, "members", s.members(), []string{"a", "pool Web", "pool sick"})

	must(t, os.RemoveAll(s.path("sync-tasks")))
	s.consul.Register(testenv.Instance{Service: "web", ID: "b", Tags: []string{"lb"}, Status: "warning"})
	s.consul.Register(testenv.Instance{Service: "sick", ID: "s", Tags: []string{"lb"}, Port: 9})
	s.consul.Remove("a")
	s.once(0)
	equal(t, "members", s.members(), []string{"b", "pool Web"})
}

func (s *site) sidecar(service string) {
	s.consul.Write("/v1/catalog/register", map[string]any{"Node": "node", "Address": "10.0.0.1", "Service": map[string]any{
		"Kind": "connect-proxy", "ID": "proxy", "Service": service + "-sidecar-proxy", "Port": 21000, "Tags": []string{"lb"},
		"Proxy": map[string]any{"DestinationServiceName": service},
	}})
}
