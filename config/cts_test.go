package config

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func taskWatching(condition string) string {
	return `task { name = "t", module = "./m", condition "services" { ` + condition + ` } }`
}

func TestBackslashesDoubledForCTS(t *testing.T) {
	for _, c := range []struct {
		written, regexp, filter string
		warns                   bool
	}{
		{written: `regexp = "^web-\\d$"`, regexp: `^web-\d$`},
		{written: `regexp = "^web-\\\\d\\\\.x$"`, regexp: `^web-\d\.x$`, warns: true},
		{written: `regexp = "a\\\\\\\\b"`, regexp: `a\\\\b`},
		{written: "names = \"w\", filter = \"Service.ID matches `\\\\\\\\d`\"", filter: "Service.ID matches `\\d`", warns: true},
		{written: `names = "w", filter = "Node.Node matches \"\\\\\\\\d\""`, filter: `Node.Node matches "\\d"`, warns: true},
		{written: `names = "w", filter = "Node.Node matches \"\\\\d\""`, filter: `Node.Node matches "\\d"`},
		{written: "names = \"w\", filter = \"Service.Meta.path matches `C:\\\\\\\\d`\"", filter: "Service.Meta.path matches `C:\\\\d`", warns: true},
	} {
		cfg := mustLoad(t, "a.hcl", taskWatching(c.written))
		stored, _ := json.Marshal(cfg.Tasks[0])
		again, err := cfg.DecodeTask(stored)
		if err != nil {
			t.Fatal(err)
		}
		for _, services := range []*Services{cfg.Tasks[0].Condition.Services, again.Condition.Services} {
			if services.Regexp != nil {
				same(t, c.written, *services.Regexp, c.regexp)
			}
			same(t, c.written, services.Filter, c.filter)
		}
		same(t, c.written+": a warning", strings.Contains(strings.Join(cfg.Warnings, ""), "backslash"), c.warns)
	}
}

func TestStatePaths(t *testing.T) {
	for kvPath, want := range map[string][2]string{
		"consul-terraform-sync/": {"consul-terraform-sync/terraform", ""},
		"team/terraform":         {"team/terraform", ""},
		"/team":                  {"team/terraform", ""},
		"team/terraform/":        {"team/terraform/terraform", "team/terraform"},
		"":                       {"consul-terraform-sync/terraform", "terraform"},
	} {
		backend := mustLoad(t, "a.hcl", `consul { kv_path = "`+kvPath+`" }`).Driver.Backend.Consul
		same(t, kvPath, [2]string{backend.Path, backend.FormerPath}, want)
	}
}

func TestEmptyStringsAreUnsetAndAListOfOneIsAString(t *testing.T) {
	t.Setenv("CONSUL_CACERT", "/ca.pem")
	got := mustLoad(t, "a.hcl", `
log_level = "", working_dir = "", port = "", tls { cert = "", key = "" }, syslog { name = "" }
consul { address = ["http://consul:8500"], token = "", tls { ca_cert = "" } }
driver "terraform" { version = "", backend "consul" { path = "" } }
task {
  name = ["t"], module = "./m", providers = "", terraform_version = "", buffer_period { min = "", max = "" }
  condition "services" { names = ["web"], regexp = "", datacenter = [] }
}`)
	same(t, "configuration", got, mustLoad(t, "a.hcl", `consul { address = "http://consul:8500" }`+"\n"+taskWatching(`names = "web"`)))
	same(t, "TLS", got.Consul.TLS.Enabled, false)
}

func TestWhatCTSReadsDifferentlyIsWarnedOf(t *testing.T) {
	file := filepath.Join(t.TempDir(), "a.tfvars")
	if err := os.WriteFile(file, []byte("size = 10"), 0o600); err != nil {
		t.Fatal(err)
	}
	const east = `terraform_provider "aws" { alias = "east" }` + "\n"
	for text, want := range map[string]string{
		east + taskWith(`providers = "aws"`):                                         `means the terraform_provider "aws.east"`,
		east + `terraform_provider "aws" {}` + "\n" + taskWith(`providers = "aws"`):  "CTS would take the first",
		`terraform_provider "azurerm" {}` + "\n" + taskWith(`providers = "azuread"`): `did you mean "azurerm"`,
		taskWith(`variables = { size = 1 }, variable_files = "` + file + `"`):        "CTS would use the file's",
		taskWith(`buffer_period { min = "30s", max = "20s" }`):                       "below its min",
		`task { name = "t", module = "./m" }`:                                        "has no condition",
	} {
		if warnings := strings.Join(mustLoad(t, "a.hcl", text).Warnings, "\n"); !strings.Contains(warnings, want) {
			t.Errorf("%s\nwarns %q, want %q", text, warnings, want)
		}
	}
	cfg := mustLoad(t, "a.hcl", east+taskWith(`providers = "aws", buffer_period { min = "10s", max = "0s" }`))
	same(t, "alias", cfg.ProvidersOf(cfg.Tasks[0])[0].Alias, "east")
	same(t, "max", cfg.Tasks[0].BufferPeriod.Max, 40*time.Second)
}

func TestAModulesPathKeepsItsPackage(t *testing.T) {
	for module, want := range map[string]string{
		"/srv/modules//pool": "/srv/modules//pool", "/srv/./pool/": "/srv/pool", "git::https://host/repo//pool": "git::https://host/repo//pool",
	} {
		same(t, module, Task{Module: module}.ModuleSource(), want)
	}
}
