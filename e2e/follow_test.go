package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

func TestDaemonFollowsConsul(t *testing.T) {
	onEngines(t, func(s *site) {
		t := s.t
		s.configure(pool("web"), `driver "terraform" { plugin_tls = true }`)
		d := s.inStep("a", "b")

		s.consul.Register(testenv.Instance{Service: "web", ID: "b", Port: 80, Status: "warning"})
		s.awaitMembers("a")
		run := d.awaitRuns("web", 2)
		equal(t, "trigger", run.Trigger.Kind, state.TriggerChange)
		equal(t, "changes", d.runs("web")[0].Changes, []state.Change{{Address: `module.web.device_object.member["b"]`, Action: state.Delete}})
		s.awaitOutput(d.Process, `changes="web: -1"`)

		// Neither of these is visible to the module.
		s.consul.Register(testenv.Instance{Service: "web", ID: "b", Port: 81, Status: "critical"})
		s.consul.Add("other", "x")
		s.consul.Register(testenv.Instance{Service: "web", ID: "a", Address: "10.9.9.9", Port: 8080})
		d.awaitRuns("web", 3)
		equal(t, "device", s.device.Objects(), map[string]string{"a": "10.9.9.9:8080"})
		equal(t, "runs", len(d.runs("web")), 3)

		contains(t, s.run(15, "start", "-config-dir=conf", "-once"), "another Lockstep is using this working folder")
		d.stop()
		d = s.start()
		equal(t, "changes after a restart", d.awaitRuns("web", 4).Counts, state.Counts{})
		for _, name := range []string{"main.tf", "terraform.tfvars", "providers.auto.tfvars"} {
			info, err := os.Stat(s.path("sync-tasks/web/" + name))
			must(t, err)
			equal(t, name, info.Mode().Perm(), 0o600)
		}
	}, "terraform-0.13.7")
}

func TestConditionsAndInputs(t *testing.T) {
	s := newSite(t)
	s.consul.Register(testenv.Instance{Service: "shop-cart", ID: "c1", Port: 80, Tags: []string{"z", "a"}, Status: "passing"})
	s.consul.Put("app/a", "1")
	s.consul.Put("apple", "2")
	s.configure(
		task("byregexp", "./echo", `condition "services" { regexp = "^shop-", cts_user_defined_meta = { team = "x" } }`),
		task("catalog", "./echo", `condition "catalog-services" { regexp = "^shop-" }`, `module_input "consul-kv" { path = "absent" }`),
		task("keys", "./echo", `condition "consul-kv" { path = "app", recurse = true }`, `module_input "services" { names = ["shop-cart"] }`),
		task("failing", "./echo", `condition "services" { regexp = "^shop-", filter = "Checks.Status == critical" }`))
	d := s.start()
	for _, name := range []string{"byregexp", "catalog", "keys", "failing"} {
		d.awaitRuns(name, 1)
	}
	none := map[string]any{}
	equal(t, "services", s.echoed("byregexp").Services, map[string]map[string]any{"c1.node.dc1": {
		"id": "c1", "name": "shop-cart", "kind": "", "address": "10.0.0.1", "port": 80.0, "meta": none, "tags": []any{"a", "z"},
		"namespace": "", "status": "passing", "node": "node", "node_id": "", "node_address": "10.0.0.1", "node_datacenter": "dc1",
		"node_tagged_addresses": none, "node_meta": none, "cts_user_defined_meta": map[string]any{"team": "x"},
	}})
	equal(t, "catalog", s.echoed("catalog"), echoed{
		Services: map[string]map[string]any{}, Catalog: map[string][]string{"shop-cart": {"a", "z"}}, KV: map[string]string{},
	})
	equal(t, "keys", s.echoed("keys").KV, map[string]string{"app/a": "1", "apple": "2"})

	// Tags don't trigger a catalog condition, and an input triggers nothing.
	s.consul.Register(testenv.Instance{Service: "shop-cart", ID: "c1", Port: 80, Tags: []string{"new"}, Status: "critical"})
	d.awaitRuns("byregexp", 2)
	d.awaitRuns("failing", 2)
	equal(t, "passing", len(s.echoed("byregexp").Services), 0)
	equal(t, "critical", s.echoed("failing").Services["c1.node.dc1"]["status"], "critical")
	equal(t, "runs", len(d.runs("catalog"))+len(d.runs("keys")), 2)

	s.consul.Add("shop-pay", "p1")
	s.consul.Delete("apple")
	d.awaitRuns("catalog", 2)
	d.awaitRuns("keys", 2)
	equal(t, "catalog", s.echoed("catalog").Catalog, map[string][]string{"shop-cart": {"new"}, "shop-pay": {}})
	equal(t, "keys", s.echoed("keys"), echoed{Services: map[string]map[string]any{}, KV: map[string]string{"app/a": "1"}})
}

func TestEveryTickOfAScheduleRuns(t *testing.T) {
	s := newSite(t)
	s.configure(task("clock", "./echo", `condition "schedule" { cron = "* * * * * * *" }`))
	d := s.start()
	d.await("clock", func(s api.TaskStatus) bool { return len(s.Events) >= 3 })
	runs := d.runs("clock")
	equal(t, "triggers", []state.TriggerKind{runs[len(runs)-1].Trigger.Kind, runs[0].Trigger.Kind}, []state.TriggerKind{"start", "schedule"})
}

func TestTextArrivesAsWritten(t *testing.T) {
	onEngines(t, func(s *site) {
		t := s.t
		want := map[string]string{}
		for i, text := range []string{`{"a": "b\n"}`, "${1+1}", "$${x}", "%{if true}", `back\slash"`, "two\r\nlines\n", "EOT\n\x00\x1b", "日本 🙂", "for"} {
			want[fmt.Sprint("k/", i)], want["k/"+strings.Map(printable, text)] = text, "key"
		}
		for key, value := range want {
			s.consul.Put(key, value)
		}
		s.consul.Register(testenv.Instance{Service: "web", ID: `a"${b}`, Tags: []string{"%{x}"}})
		s.configure(task("text", "./echo", `condition "consul-kv" { path = "k/", recurse = true }`, `module_input "services" { names = ["web"] }`,
			`description = "${nothing}\n}"`, `variables = { extra = "[\"$${a}\", 1]" }`))
		s.once(0)
		got := s.echoed("text")
		equal(t, "keys", got.KV, want)
		equal[any](t, "tags", got.Services[`a"${b}.node.dc1`]["tags"], []any{"%{x}"})
		equal[any](t, "variable", got.Extra, []any{"${a}", 1.0})

		s.consul.Put("k/binary", "\xff\xfe")
		report := s.once(11)
		contains(t, report.Error, "input_invalid", "k/binary")
	})
}

// printable drops what Consul does not take in a key.
func printable(r rune) rune {
	if unicode.IsPrint(r) {
		return r
	}
	return -1
}

func TestLargeServicesArriveTheSameInParts(t *testing.T) {
	onEngines(t, func(s *site) {
		s.write("pool/main.tf", deviceProvider+`
resource "device_object" "first" {
  name  = "first"
  value = sha256(jsonencode({ for k, s in var.services : k => s if s.port < 200 }))
}
resource "device_object" "count" {
  name  = "count"
  value = length(var.services)
}`)
		add := func(from, to int) {
			for i := from; i < to; i++ {
				s.consul.Register(testenv.Instance{Service: "web", ID: fmt.Sprint("${i}", i), Port: i, Tags: []string{"t"}[:i%2]})
			}
		}
		add(0, 250)
		s.configure(pool("web"))
		s.once(0)
		lacks(s.t, s.read("sync-tasks/web/main.tf"), "merge(")
		add(250, 300)
		equal(s.t, "changes", s.once(0).Changes, []state.Change{{Address: "module.web.device_object.count", Action: state.Update}})
		contains(s.t, s.read("sync-tasks/web/main.tf"), "merge(")
		equal(s.t, "count", s.device.Objects()["count"], "300")
	}, "terraform-0.13.7")
}

func TestProviderArgumentsTakeTheSchemasShape(t *testing.T) {
	onEngines(t, func(s *site) {
		s.consul.Add("web", "a")
		s.configure(fmt.Sprintf(`terraform_provider "device" {
  alias = "loose"
  url   = [%q]
  zones = "one"
  labels { rack = 1 }
  login = { user = "ann", roles = "admin" }
  login { user = "bob" }
  task_env { DEVICE_ENV = "set" }
}`, s.device.URL), task("web", "./pool", `providers = ["device.loose"]`, `condition "services" { names = "web" }`))
		s.once(0)
		equal(s.t, "arguments", s.device.Calls("configure")[0].Value,
			`{"zones":["one"],"labels":{"rack":"1"},"login":[{"user":"ann","roles":["admin"]},{"user":"bob"}],"env":"set"}`)
	}, "terraform-0.13.7")
}

func TestChangesDuringARunCauseOneMore(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web"))
	d := s.inStep("a")
	open := s.holdRunAt("create", "b")
	s.consul.Add("web", "c", "d", "e")
	eventually(t, func() error { return differ(len(get[api.Reply](d, "/v1/tasks/web/inputs").Inputs.Services), 5) })
	open()
	equal(t, "the last run", d.awaitRuns("web", 3).Counts, state.Counts{Add: 3})
	equal(t, "runs", len(d.runs("web")), 3)
}

func TestBufferPeriodGathersChanges(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web", `buffer_period { min = "3s" }`))
	d := s.inStep("a")
	changed := time.Now()
	s.consul.Add("web", "b")
	d.await("web", func(s api.TaskStatus) bool { return s.Phase == controller.Buffering || len(s.Events) > 1 })
	s.consul.Add("web", "c")
	s.awaitMembers("a", "b", "c")
	if waited := d.awaitRuns("web", 2).Start.Sub(changed); waited < 3*time.Second {
		t.Errorf("the run began after %s", waited)
	}
}

func TestABrokenTaskStopsNoOther(t *testing.T) {
	s := newSite(t)
	s.write("syntax/main.tf", `resource "x" {`)
	s.write("bare/main.tf", `output "x" { value = 1 }`)
	s.consul.Add("web", "a")
	watch := `condition "consul-kv" { path = "k" }`
	s.configure("max_parallel_tasks = 1", task("bare", "./bare", watch), task("missing", "./nowhere", watch),
		task("off", "./syntax", watch, "enabled = false"), task("syntax", "./syntax", watch), pool("web"))

	reports := s.reports(s.startOnce(), 11)
	for _, r := range []controller.Report{reports[0], reports[1], reports[3]} {
		equal(t, r.Task, r.Codes, []failure.Code{failure.ModuleInvalid})
		equal(t, "attempts", len(r.Attempts), 1)
	}
	contains(t, reports[0].Error.Advice, `variable "services" {`, `variable "consul_kv" {`, "map(string)")
	equal(t, "members", s.members(), []string{"a"})
	contains(t, s.run(0, "-config-dir", "conf", "--once", "-task", "web", "-task=off"), "TASK", "web   succeeded", "off   disabled")
	s.run(14, "-config-dir", "conf", "-once", "-task", "nope")
}

func TestConsulComesAndGoes(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web"), `driver "terraform" { backend "local" {} }`)
	s.consul.Kill()
	d := s.start()
	eventually(t, func() error {
		status, body := d.call("GET", "/v1/health", "")
		return holds(status == http.StatusServiceUnavailable && strings.Contains(body, "consul_unreachable"), "health is %d %s", status, body)
	})
	equal(t, "status", d.status("web").Status, controller.Unknown)

	s.consul.Start()
	s.consul.AwaitReady()
	for i := range 30 {
		s.consul.Put("index", fmt.Sprint(i))
	}
	s.consul.Add("web", "a")
	s.awaitMembers("a")
	d.awaitRuns("web", 1)
	eventually(t, func() error { // the probe of Consul has its own pace
		status, body := d.call("GET", "/v1/health", "")
		return holds(status == http.StatusOK, "health is %d %s", status, body)
	})

	// It comes back without its data, and at a lower index.
	s.consul.Kill()
	s.consul.Start()
	s.consul.AwaitReady()
	s.consul.Add("web", "a", "b")
	s.awaitMembers("a", "b")
	d.awaitRuns("web", 2)
	equal(t, "deletes", s.device.Done("delete"), 0)
	contains(t, s.read("sync-tasks/web/terraform.tfstate.d/web/terraform.tfstate"), `"name": "a"`)

	d.stop()
	s.write("pool/more.tf", "# needs another init, beside a local state")
	equal(t, "changes", s.once(0).Counts, state.Counts{})
}

func TestExitCodes(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web"))
	s.run(0, "validate", "-config-dir=conf")
	s.run(11, "task", "list")

	s.configure(pool("web"), `driver "terraform" { binary = "./nothing" }`)
	s.run(16, "start", "-config-dir=conf", "-once")
	s.configure(pool("web", `nmae = "x"`), `prot = 1`)
	contains(t, s.run(15, "validate", "-config-dir=conf"), "2-test.hcl:4", `nmae = "x"`, `did you mean "name"`, `did you mean "port"`)
}

func TestInspectChangesNothing(t *testing.T) {
	s := newSite(t)
	s.consul.Add("web", "a")
	s.configure(pool("web", `buffer_period { min = "1h" }`))
	contains(t, s.run(0, "start", "-config-dir=conf", "-inspect"), `member["a"] will be created`)
	keys, _, err := s.consul.KV().Keys("", "", nil)
	must(t, err)
	equal(t, "keys", len(keys), 0)
	if _, err := os.Stat(s.path("sync-tasks")); err == nil {
		t.Error("it made the working folder")
	}

	s.inStep("a")
	s.run(0, "start", "-config-dir=conf", "-inspect-task=web", "-detailed-exitcode")
	s.consul.Add("web", "b")
	before, rendered := s.consul.Get(stateKey("web")).ModifyIndex, s.read("sync-tasks/web/terraform.tfvars")
	report := s.reports(s.spawn(s.lockstep("start", "-config-dir=conf", "-inspect", "-json", "-detailed-exitcode")), 2)[0]
	equal(t, "plan", report.Counts, state.Counts{Add: 1})
	equal(t, "state", s.consul.Get(stateKey("web")).ModifyIndex, before)
	equal(t, "folder", s.read("sync-tasks/web/terraform.tfvars"), rendered)
	equal(t, "members", s.members(), []string{"a"})
}

// The folder here is laid out as CTS's interface describes it, and initialised by plain Terraform.
func TestTakesOverAnExistingFolderAndState(t *testing.T) {
	onEngines(t, func(s *site) {
		s.write("pool/path.tf", `resource "device_object" "path" {
  name  = "path"
  value = "${path.module} ${terraform.workspace}"
}`)
		s.write("sync-tasks/web/main.tf", fmt.Sprintf(`
terraform {
  required_providers {
    device = { source = "lockstep.test/test/device" }
  }
  backend "consul" {
    address = %q
    gzip    = true
    path    = "consul-terraform-sync/terraform"
  }
}
provider "device" { url = %q }
module "web" {
  source   = %q
  services = { "a.node.dc1" = { id = "a", address = "10.0.0.1", port = 80 } }
}`, s.address, s.device.URL, s.path("pool")))
		for _, args := range [][]string{{"init"}, {"workspace", "new", "web"}, {"apply", "-auto-approve"}} {
			s.expect(0, s.terraform("sync-tasks/web", args...))
		}
		s.consul.Add("web", "a")
		s.configure(pool("web"))
		equal(s.t, "changes", s.once(0).Counts, state.Counts{})
		equal(s.t, "state", slices.Sorted(maps.Keys(s.state("web"))), []string{"a", "path"})
		s.expect(0, s.terraform("sync-tasks/web", "plan", "-detailed-exitcode"))
	}, "terraform-0.13.7")
}

func TestInitIsSkippedUntilItIsNeeded(t *testing.T) {
	s := newSite(t)
	s.consul.Add("web", "a")
	s.configure(pool("web"), `log_level = "debug"`)
	inits := func() int {
		p := s.startOnce()
		s.reports(p, 0)
		return strings.Count(p.Stderr.String(), `task=web args=["init"`)
	}
	equal(t, "at first", inits(), 1)
	equal(t, "again", inits(), 0)
	s.write("pool/inner/main.tf", `output "x" { value = 1 }`)
	s.write("pool/more.tf", `module "inner" { source = "./inner" }`)
	equal(t, "after a change to the module", inits(), 1)
	must(t, os.RemoveAll(s.path("sync-tasks/web/.terraform/providers/lockstep.test")))
	equal(t, "after the provider went missing", inits(), 1)
}
