package config

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// These two set every setting of Policy, each to another value. The second turns off all that can be.
const (
	policyOn = `
buffer_period { min = "2s", max = "3s", eager = true }
lock { timeout = "1m", session_ttl = "20s" }
retry { timeout = "1m", min = "2s", max = "3s", on = ["busy"], never = ["denied"] }
checkpoint = "resource", on_tainted = "hold", timeout = "1h", refresh = "drift", provider_host = true, parallelism = 3
instances { stable_for = "1m", drain = "1h", on_error = "quarantine" }
guard { min_instances = 2, max_destroy = 3, max_destroy_percent = 40, require_approval = true, on_trip = "apply_additions", command = ["judge"] }
drift { interval = "1h", action = "report" }
`
	policyOff = `
buffer_period { enabled = false, min = "0s" }
lock { timeout = "0s", session_ttl = "10s" }
retry { timeout = "0s", min = "1ms", max = "1ms", on = [], never = [] }
checkpoint = "auto", on_tainted = "auto", timeout = "0s", refresh = "always", provider_host = false, parallelism = 1
instances { stable_for = "0s", drain = "0s", on_error = "fail" }
guard { min_instances = 0, max_destroy = 0, max_destroy_percent = 0, require_approval = false, on_trip = "hold", command = [] }
drift { interval = "0s", action = "repair" }
`
)

// everyTask has, in one task or another, every setting that is not of Policy.
const everyTask = `
terraform_provider "p" {}
service { id = "east", name = "web", datacenter = "east", filter = "Service.Port == 80" }
service { id = "west", name = "web", namespace = "n", cts_user_defined_meta = { a = "b" } }
task {
  name = "all", description = "<d>", enabled = false, module = "a/b/c", version = "1.0", providers = ["p"], working_dir = "elsewhere"
  labels = { team = "edge", empty = "" }, variables = { a = "[1]" }, variable_files = ["VARIABLES"], depends_on = ["key"], renamed_from = "old"
  after_apply { command = ["commit", ""] }
  adopt "user" { id = "${name}" }
  condition "services" { names = ["web"], filter = "Service.Port == 80", peer = "p", datacenter = "d", namespace = "n", cts_user_defined_meta = { a = "" } }
  module_input "consul-kv" { path = "a", recurse = true, datacenter = "d", namespace = "n" }
  module_input "nodes" { filter = "Node == a", datacenter = "d" }
  module_input "intentions" { source_regexp = "a", destination_regexp = "b", datacenter = "d", namespace = "n" }
  POLICY
}
task { name = "key", module = "./m", condition "consul-kv" { path = "a", use_as_module_input = false }, module_input "nodes" {}, POLICY }
task { name = "catalog", module = "./m", condition "catalog-services" { regexp = "a", datacenter = "d", namespace = "n", node_meta = { a = "b" } } }
task { name = "nodes", module = "./m", condition "nodes" {}, module_input "services" { regexp = "" } }
task { name = "intentions", module = "./m", condition "intentions" {}, module_input "services" { regexp = "a", datacenters = ["a", "b"] } }
task { name = "blocks", module = "./m", services = ["east", "api", "west"] }
task { name = "block", module = "./m", services = ["east"], condition "schedule" { cron = "@daily" } }
task { name = "unconditional", module = "./m" }
task { name = "nested", module = "./sync-tasks/nested", working_dir = "beside", condition "nodes" {} }
`

// watched compares services by what is asked of Consul, however that was written.
var watched = cmp.Transformer("watched", func(s Services) []any {
	if s.Regexp != nil {
		return []any{*s.Regexp, s.ServiceScope, s.Datacenters}
	}
	return []any{s.Named(), s.Datacenters}
})

func loadEveryTask(t *testing.T, defaults, policy string) *Config {
	t.Helper()
	variables := filepath.Join(t.TempDir(), "a.tfvars")
	if err := os.WriteFile(variables, []byte(`b = 2`), 0o600); err != nil {
		t.Fatal(err)
	}
	return mustLoad(t, "a.hcl", defaults+strings.NewReplacer("POLICY", policy, "VARIABLES", variables).Replace(everyTask))
}

func TestATaskSurvivesTheAPIsFormWhateverTheDefaults(t *testing.T) {
	for _, defaults := range []string{"", policyOn, policyOff} {
		for _, policy := range []string{"", policyOn, policyOff} {
			cfg := loadEveryTask(t, defaults, policy)
			for _, task := range cfg.Tasks {
				again, err := cfg.DecodeTask(task.APIForm())
				if diff := cmp.Diff(task, again, cmp.Options(alike), watched); err != nil || diff != "" {
					t.Errorf("task %q, with the defaults %s: %v (-read +sent back):\n%s", task.Name, defaults, err, diff)
				}
			}
		}
	}
}

// A new field fails this test until the one above covers it.
func TestEveryFieldOfATaskIsSentThroughTheAPIsForm(t *testing.T) {
	on, off := loadEveryTask(t, policyOn, ""), loadEveryTask(t, policyOff, "")
	offFields := map[string]reflect.Value{}
	walkFields(reflect.ValueOf(off.Defaults), func(name string, v reflect.Value) { offFields[name] = v })
	walkFields(reflect.ValueOf(on.Defaults), func(name string, v reflect.Value) {
		if reflect.DeepEqual(v.Interface(), offFields[name].Interface()) {
			t.Errorf("policyOn and policyOff must differ in %s", name)
		}
	})

	isSet := map[string]bool{"Task.Set": true, "Task.Service": true, "Task.MemberFilter": true} // a set's task can't be replaced
	isSet["Task.SecretValues"] = true                                                           // no task in a file has any; the API's tests send them back
	for _, task := range append(on.Tasks, off.Tasks...) {
		walkFields(reflect.ValueOf(task), func(name string, v reflect.Value) { isSet[name] = isSet[name] || !v.IsZero() })
	}
	for name, set := range isSet {
		if !set {
			t.Errorf("no task in everyTask sets %s", name)
		}
	}
}

// walkFields visits each exported field below a struct, as TYPE.FIELD.
func walkFields(v reflect.Value, visit func(name string, field reflect.Value)) {
	for field, value := range v.Fields() {
		if !field.IsExported() {
			continue
		}
		visit(v.Type().Name()+"."+field.Name, value)
		if inner := reflect.Indirect(value); inner.Kind() == reflect.Struct {
			walkFields(inner, visit)
		}
	}
}

func TestWhatTheAPIsFormCannotMeanIsRefused(t *testing.T) {
	cfg := loadEveryTask(t, "", "")
	for body, want := range map[string]string{
		`"name": "key", "condition": {}`: "needs a condition",
		`"name": "new", "condition": {}`: "needs a condition",
		`"name": "new", "condition": {"services": {"names": ["a"], "service": [{"name": "b"}]}}`:                     `no entry for the service "b"`,
		`"name": "new", "condition": {"services": {"names": ["a"], "service": [{"name": "a"}], "datacenter": "dc"}}`: "has its own filter",
	} {
		if _, err := cfg.DecodeTask([]byte(`{"module": "./m", ` + body + `}`)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", body, err, want)
		}
	}
}
