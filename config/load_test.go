package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/zclconf/go-cty/cty"

	"github.com/lockstep-sync/lockstep/internal/testenv"
)

var alike = []cmp.Option{
	cmpopts.IgnoreFields(Config{}, "Warnings", "secrets"), cmpopts.IgnoreFields(Task{}, "BlockDigest"), cmp.Comparer(cty.Value.RawEquals),
}

// load takes pairs of a file's name and its content.
func load(t testing.TB, files ...string) (*Config, error) {
	t.Helper()
	dir := t.TempDir()
	for i := 0; i < len(files); i += 2 {
		if err := os.WriteFile(filepath.Join(dir, files[i]), []byte(files[i+1]), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return Load([]Source{{Path: dir, Dir: true}})
}

func mustLoad(t testing.TB, files ...string) *Config {
	t.Helper()
	cfg, err := load(t, files...)
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, alike...); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func taskWith(settings string) string {
	return "task {\nname = \"t\"\nmodule = \"./m\"\ncondition \"services\" { names = [\"web\"] }\n" + settings + "\n}\n"
}

// forms all mean the same.
var forms = map[string]string{
	"plain.hcl": `
history = 7
task {
  name    = "dns"
  module  = "./dns"
  version = "2.0"
  condition "consul-kv" {
    path    = "zones/"
    recurse = true
  }
  module_input "services" {
    names                 = ["bind"]
    cts_user_defined_meta = { "a.b" = "1" }
  }
}`,
	"attributes.hcl": `
history = 7
task = [{ name = "dns", module = "./dns", version = 2.0, condition = { consul-kv = { path = "zones/", recurse = true } },
  module_input = [{ services = { names = "bind", cts_user_defined_meta = { a.b = 1 } } }] }]`,
	"older-syntax.hcl": `
"HISTORY" = "7" task
{
  name = "dns", module = "./dns", version = 2.0, // a comment
  condition consul-kv { path = "zones/" recurse = "1" }
  module_input "services" { names = ["bind",], cts_user_defined_meta { "a.b" = "1" } },
}`,
	"older-names.hcl": `
history = 7
task {
  name    = "dns"
  source  = "./dns"
  version = "2.0"
  condition "consul-kv" {
    path                = "zones/"
    recurse             = true
    source_includes_var = true
  }
  source_input "services" {
    names = ["bind"]
    cts_user_defined_meta = { "a.b" = "1" }
  }
}`,
	"object.json": `{"history": 7, "//": "a comment", "task": [{"name": "dns", "module": "./dns", "version": 2.0, "description": null,
"condition": {"consul_kv": {"path": "zones/", "recurse": true}},
"module_input": {"services": [{"names": ["bind"], "cts_user_defined_meta": {"a.b": "1"}}]}}]}`,
}

func TestEveryFormAndEncodingMeansTheSame(t *testing.T) {
	want := mustLoad(t, "a.hcl", forms["plain.hcl"])
	same(t, "the task", want.Tasks[0], Task{
		Name: "dns", Module: "./dns", Version: "2.0", Enabled: true, WorkingDir: absolute("sync-tasks/dns"), Policy: defaultPolicy(),
		Condition:   Condition{ConsulKV: &ConsulKV{Path: "zones/", Recurse: true}, UseAsModuleInput: true},
		ModuleInput: ModuleInput{Services: &Services{Names: []string{"bind"}, ServiceScope: ServiceScope{UserDefinedMeta: map[string]string{"a.b": "1"}}}},
	})
	for name, text := range forms {
		for form, saved := range testenv.SavedForms(text) {
			same(t, name+", "+form, mustLoad(t, name, saved), want)
		}
	}
}

func TestStringsNeverInterpolate(t *testing.T) {
	t.Setenv("LOCKSTEP_TEST", "from ${env}")
	for written, want := range map[string]string{
		`"team ${project}"`:        "team ${project}",
		`"%{x} $${y} ${"`:          "%{x} $${y} ${",
		`"${lookup("a")}"`:         `${lookup("a")}`,
		"<<EOT\n${a} \"b\"\nEOT":   "${a} \"b\"\n",
		"<<-EOT\n    a\n    EOT\n": "a\n",
		`env("LOCKSTEP_TEST")`:     "from ${env}",
	} {
		same(t, written, mustLoad(t, "a.hcl", taskWith("description = "+written)).Tasks[0].Description, want)
	}
}

func TestFilesMergeOverTheEnvironment(t *testing.T) {
	t.Setenv("CONSUL_HTTP_ADDR", "from-env:8500")
	t.Setenv("CONSUL_TOKEN", "first")
	t.Setenv("CONSUL_HTTP_TOKEN", "second")
	t.Setenv("VAULT_ADDR", "")
	cfg := mustLoad(t,
		"1.hcl", "port = 1\nport = 2\nid = env(\"CONSUL_TOKEN\")\nsyslog {}\nvault {}\nconsul { kv_path = \"x/terraform\" }\nbuffer_period { min = \"2s\" }\nguard { max_destroy = 0 }\n"+taskWith(`guard { min_instances = 3 }`),
		"2.json", `{"consul": {"tls": {"server_name": "c"}}, "driver": {"terraform": {"backend": {"consul": {"gzip": false}}}}}`,
		"notes.txt", "not read")
	same(t, "port", cfg.Port, 2)
	same(t, "warnings", len(cfg.Warnings), 1)
	same(t, "switches", []bool{cfg.Syslog.Enabled, cfg.Vault.Enabled, cfg.Consul.TLS.Enabled, cfg.Consul.TLS.Verify}, []bool{false, false, true, true})
	same(t, "token", cfg.Consul.Token, "first")
	same(t, "backend", cfg.Driver.Backend.Args, map[string]cty.Value{
		"address": cty.StringVal("from-env:8500"), "path": cty.StringVal("x/terraform"), "gzip": cty.False, "scheme": cty.StringVal("https"),
	})
	same(t, "buffer", cfg.Tasks[0].BufferPeriod, BufferPeriod{Enabled: true, Min: 2 * time.Second, Max: 8 * time.Second})
	same(t, "guard", cfg.Tasks[0].Guard, Guard{MinInstances: 3, MaxDestroy: new(0)})
}

func TestServiceBlocks(t *testing.T) {
	cfg := mustLoad(t, "a.hcl", `
service { id = "east", name = "web", datacenter = "dc2" }
task { name = "t", module = "./m", services = ["east", "db"] }`)
	same(t, "services", cfg.Tasks[0].Condition.Services.Named(), []NamedService{{"web", ServiceScope{Datacenter: "dc2"}}, {Name: "db"}})
}

const limited = `
terraform_provider "panos" { alias = "edge" }
terraform_provider "panos" { alias = "core" }
`

func TestALimitCoversAnAliasOrAllOfThem(t *testing.T) {
	cfg := mustLoad(t, "a.hcl", limited+`
provider_limit "panos.edge" { calls = 2 }
provider_limit "panos" { per_second = 0.5 }`)
	all, edge := ProviderLimit{Provider: "panos", PerSecond: 0.5}, ProviderLimit{Provider: "panos.edge", Tasks: 2, Calls: 2}
	same(t, "edge", cfg.ProvidersOf(Task{Providers: []string{"panos.edge"}})[0].Limits, []ProviderLimit{all, edge})
	same(t, "core", cfg.ProvidersOf(Task{Providers: []string{"panos.core"}})[0].Limits, []ProviderLimit{all})
}

func TestErrorsNameThePlaceAndTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"\nbuffer_period { min = 5 }":                            `a.hcl:2: min needs a unit, as in "5s"`,
		`provider "x" {}`:                                        "terraform_provider",
		`license { path = "x" }`:                                 "not supported",
		`driver "terraform-cloud" {}`:                            "not supported",
		`terraform_provider "x" { a = "{{ env "X" }}" }`:         `"{{ env \"NAME\" }}"`,
		`task { condition "services" { nmaes = ["a"] } }`:        `did you mean "names"?`,
		`task { condition "services" { regexp = "(" } }`:         "not a valid regular expression",
		`task { condition "schedule" { cron = "often" } }`:       "can't be read",
		`task { name = "1st" }`:                                  "starts with a letter",
		`api_token "a" { role = "admin", labels = { a = "b" } }`: "an admin can run any code",
		`api_token "a" { role = "read", labels = {} }`:           "would be for every task",
		`port = 1 + 1`:        "a value is",
		`port = 70000`:        "from 0 to 65535",
		`consul = 5`:          "must be a block",
		`id = file("absent")`: "no such file",
		"id = \"caf\xe9\"":    "line 1 is not UTF-8",
		`tls { cert = "c", verify_incoming = true }`:                                                          "needs ca_cert",
		limited + `provider_limit "pano" { tasks = 1 }`:                                                       `did you mean "panos"?`,
		limited + `provider_limit "panos" {}`:                                                                 "needs tasks, calls or per_second",
		limited + `provider_limit "panos" { calls = 0 }`:                                                      "from 1 to 1000",
		limited + `provider_limit "panos" { per_second = "NaN" }`:                                             "per_second is a number",
		`driver "terraform" { warm_provider_memory = "lots" }`:                                                "warm_provider_memory",
		taskWith(`adopt "a.b" { id = "${name}" }`):                                                            "adopt takes a resource's type",
		taskWith(`adopt "a" { id = "name" }`):                                                                 "made from the resource's attributes",
		taskWith(`adopt "a" { id = "${name + }" }`):                                                           "not a valid template",
		taskWith(`adopt "a" { id = "${upper(name)}" }`):                                                       "can't call a function",
		`task { name = "t", module = "./t", working_dir = "t", condition "schedule" { cron = "* * * * *" } }`: "would replace its module's",
		taskWith("") + taskWith(""):                                                                           `already a task "t"`,
		taskWith(`providers = ["aws.east"]`):                                                                  `no terraform_provider "aws.east"`,
		taskWith(`refresh = "drift"`):                                                                         "needs a drift interval",
		taskWith(`variables = { services = "1" }`):                                                            "can't be called",
		taskWith(`variables = { a = "[1e999999999]" }`):                                                       "expected an HCL value",
		taskWith(`module_input "services" { names = "a" }`):                                                   "each variable has only one",
		taskWith(`condition "schedule" { cron = "0 5-1 * * *" }`):                                             "only one condition",
	} {
		if _, err := load(t, "a.hcl", text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\ngot %v, want %q", text, err, want)
		}
	}
}

func TestErrorsComeAllAtOnceAndQuoteNoSecret(t *testing.T) {
	_, err := load(t, "a.hcl", "prot = 1\nconsul { tokne = 1, token = \"hunter2-hunter2\" }\nvault = [1, 2]", "b.json", `{"port": }`)
	for _, want := range []string{"4 problems", "a.hcl:1", "   1 | prot = 1", "a.hcl:2", "b.json:1"} {
		if !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("want %q and no secret in:\n%v", want, err)
		}
	}
}

func TestLimits(t *testing.T) {
	nested := func(depth int) string {
		return `terraform_provider "x" { a = ` + strings.Repeat("[", depth-1) + strings.Repeat("]", depth-1) + " }"
	}
	nestedJSON := func(depth int) string {
		return `{"terraform_provider":{"x":{"a":` + strings.Repeat("[", depth-3) + strings.Repeat("]", depth-3) + "}}}"
	}
	tasks := func(n int) string {
		var list []string
		for i := range n {
			list = append(list, fmt.Sprintf(`{"name":"t%d","module":"m","services":"a"}`, i))
		}
		return `{"task":[` + strings.Join(list, ",") + "]}"
	}
	for _, c := range []struct{ name, within, beyond string }{
		{"a.hcl", nested(maxDepth), nested(maxDepth + 1)},
		{"a.json", nestedJSON(maxDepth), nestedJSON(maxDepth + 1)},
		{"a.hcl", "", "a = " + strings.Repeat("!", 1<<20) + "true"},
		{"a.json", "", strings.Repeat("[", 1<<20)},
		{"a.json", strings.Repeat(" ", maxFileSize), strings.Repeat(" ", maxFileSize+1)},
		{"a.json", tasks(MaxTasks), tasks(MaxTasks + 1)},
	} {
		mustLoad(t, c.name, c.within)
		if _, err := load(t, c.name, c.beyond); err == nil || !strings.Contains(err.Error(), "limit") {
			t.Errorf("%.40s: %.200v", c.beyond, err)
		}
	}
}

func TestATaskFileKeepsTheDaemonsDefaults(t *testing.T) {
	file := filepath.Join(t.TempDir(), "task.hcl")
	if err := os.WriteFile(file, []byte(taskWith(`retry { max = "1m" }`)), 0o600); err != nil {
		t.Fatal(err)
	}
	_, body, err := ReadTaskFile(file)
	if err != nil {
		t.Fatal(err)
	}
	task, err := mustLoad(t, "a.hcl", `retry { min = "3s" }`).DecodeTask(body)
	if err != nil {
		t.Fatal(err)
	}
	same(t, "retry", task.Retry, Retry{Timeout: 5 * time.Minute, Min: 3 * time.Second, Max: time.Minute})
}

func TestReloadedKeepsWhatNeedsARestart(t *testing.T) {
	merged, names := mustLoad(t, "a.hcl", "").Reloaded(mustLoad(t, "a.hcl", "port = 1\nworking_dir = \"x\"\nlog_level = \"err\"\n"+taskWith("")))
	same(t, "names", names, []string{"port", "working_dir"})
	same(t, "settings", []any{merged.Port, merged.LogLevel, merged.Tasks[0].WorkingDir}, []any{8558, "ERROR", absolute("sync-tasks/t")})
}

// FuzzLoad checks that no text crashes the decoder, and that a task which is
// accepted survives the API's form.
func FuzzLoad(f *testing.F) {
	for name, text := range forms {
		f.Add(text, isJSON(name))
	}
	f.Add(taskWith(`variables = { a = "{ b = [1, -2.5] }" }`)+`terraform_provider "p" { a { b = <<X`+"\nc\nX\n} }", false)
	f.Add(`task { name = "t", module = "m", condition "schedule" { cron = "*/5 1-3 * * *" } }`, false)
	f.Fuzz(func(t *testing.T, text string, asJSON bool) {
		src, err := DecodeText([]byte(text))
		if err != nil || checkUTF8(src) != nil || strings.Contains(strings.ToLower(text), "file") { // it would read this machine's
			return
		}
		r := newReport()
		r.sources["f"] = src
		parse := r.parseHCL
		if asJSON {
			parse = r.parseJSON
		}
		root := parse("f", src)
		if root == nil {
			if r.err() == nil {
				t.Fatal("refused without a reason")
			}
			return
		}
		cfg := decodeConfig(r.newBlock("top", root.at, root))
		if r.err() != nil {
			return
		}
		cfg.Digest()
		for _, task := range cfg.Tasks {
			first := task.APIForm()
			again, err := cfg.DecodeTask(first)
			if second := again.APIForm(); err != nil || string(second) != string(first) {
				t.Fatalf("%s\ncame back as\n%s\n%v", first, second, err)
			}
		}
	})
}

func TestAReloadNeverDropsTheOnlyAuthentication(t *testing.T) {
	merged, _ := mustLoad(t, "a.hcl", `api_token_file = "t"`).Reloaded(mustLoad(t, "a.hcl", `tls { cert = "c", ca_cert = "c", verify_incoming = true }`))
	same(t, "it authenticates", merged.Authenticates(), true)
}

func TestARotatedSecretLeavesTheBlockUnchanged(t *testing.T) {
	digests := map[string]bool{}
	for _, value := range []string{"first", "second"} {
		t.Setenv("LOCKSTEP_TEST", value)
		digests[mustLoad(t, "a.hcl", taskWith(`variables = { a = env("LOCKSTEP_TEST") }`)).Tasks[0].BlockDigest] = true
	}
	same(t, "digests", len(digests), 1)
}

func TestCredentialsInAModulesSource(t *testing.T) {
	for source, want := range map[string][]string{
		"git::https://ann:secret@git.test/m?ref=v1": {"secret"},
		"git::https://a-token@git.test/m":           {"a-token"},
		"git@git.test:m.git?sshkey=a%2Bb":           {"a%2Bb", "a+b"},
	} {
		same(t, source, Task{Module: source}.Secrets(), want)
	}
}
