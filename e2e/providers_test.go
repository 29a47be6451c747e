package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/internal/testenv"
)

const (
	platform      = runtime.GOOS + "_" + runtime.GOARCH
	deviceAddress = "lockstep.test/test/device"
)

// publish puts a provider into a mirror of the site's own, which from then on is its only one.
func (s *site) publish(address, version, executable string) (file string) {
	s.t.Helper()
	file = s.path(filepath.Join("mirror", address, version, platform, fmt.Sprintf("terraform-provider-%s_v%s", filepath.Base(address), version)))
	must(s.t, os.MkdirAll(filepath.Dir(file), 0o755))
	must(s.t, os.Symlink(executable, file))
	s.write("terraformrc", fmt.Sprintf("provider_installation {\n  filesystem_mirror { path = %q }\n}\n", s.path("mirror")))
	s.env = append(s.env, "TF_CLI_CONFIG_FILE="+s.path("terraformrc"))
	return file
}

func builtDevice() string {
	return filepath.Join(built, "mirror", deviceAddress, "1.0.0", platform, "terraform-provider-device_v1.0.0")
}

// publishReal publishes one of HashiCorp's providers, for both engines.
func (s *site) publishReal(name, version string) {
	s.t.Helper()
	executable, err := filepath.EvalSymlinks(testenv.Program(s.t, fmt.Sprintf("terraform-provider-%s_v%s", name, version)))
	must(s.t, err)
	for _, registry := range []string{"registry.terraform.io", "registry.opentofu.org"} {
		s.publish(registry+"/hashicorp/"+name, version, executable)
	}
}

// realProvider is a module for one, with its target.
type realProvider struct {
	name, version string
	engines       []string
	module        string
	// start returns the provider's settings, and a function that lists what is on the target.
	start func(*site) (settings string, members func() []string)
}

var realProviders = []realProvider{
	{
		name: "local", version: "2.9.0", engines: []string{"terraform", "tofu", "terraform-0.13.7"},
		module: `resource "local_file" "member" {
  for_each = var.services
  filename = "members/${each.value.address}"
  content  = each.value.id
}`,
		start: func(s *site) (string, func() []string) {
			return "", func() (names []string) {
				entries, err := os.ReadDir(s.path("sync-tasks/web/members"))
				must(s.t, err)
				for _, entry := range entries {
					names = append(names, entry.Name())
				}
				return names
			}
		},
	},
	{
		name: "dns", version: "3.5.0", engines: []string{"terraform", "tofu"},
		module: fmt.Sprintf(`resource "dns_a_record_set" "pool" {
  zone      = %q
  name      = "web"
  addresses = [for s in var.services : s.address]
}`, testenv.Zone),
		start: func(s *site) (string, func() []string) {
			bind := testenv.StartBind(s.t)
			return fmt.Sprintf("update {\nserver = \"127.0.0.1\"\nport = %d\n}", bind.Port), func() []string { return bind.Addresses("web") }
		},
	},
	{
		name: "consul", version: "2.23.0", engines: []string{"terraform", "tofu"},
		module: `resource "consul_key_prefix" "pool" {
  path_prefix = "members/"
  subkeys     = { for s in var.services : s.address => s.id }
}`,
		start: func(s *site) (string, func() []string) {
			return fmt.Sprintf("address = %q", s.address), func() []string {
				keys, _, err := s.consul.KV().Keys("members/", "", nil)
				must(s.t, err)
				return strings.Fields(strings.ReplaceAll(strings.Join(keys, " "), "members/", ""))
			}
		},
	},
}

// statesWith applies two inputs in turn, checks the target after each, and returns the states.
func (s *site) statesWith(p realProvider, hosted bool) (states []any) {
	s.publishReal(p.name, p.version)
	settings, members := p.start(s)
	s.write("real/main.tf", `variable "services" { type = any }`+"\n"+p.module)
	s.unhosted = !hosted
	s.configure(fmt.Sprintf("terraform_provider %q {\n%s\n}", p.name, settings),
		task("web", "./real", fmt.Sprintf("providers = [%q]", p.name), `condition "services" { names = ["web"] }`))

	apply := func(want ...string) {
		report := s.once(0)
		equal(s.t, "members", members(), want)
		equal(s.t, "hosted", report.ProviderUse[0].Hosted && report.ProviderUse[0].Calls > 0, hosted)
		var state struct{ Resources []any }
		must(s.t, json.Unmarshal(s.rawState("web"), &state))
		states = append(states, state.Resources)
	}
	add := func(id, address string) {
		s.consul.Register(testenv.Instance{Service: "web", ID: id, Address: address, Port: 80})
	}
	add("a", "10.0.0.1")
	add("b", "10.0.0.2")
	apply("10.0.0.1", "10.0.0.2")
	s.consul.Remove("a")
	add("c", "10.0.0.3")
	apply("10.0.0.2", "10.0.0.3")
	return states
}

// compareStates requires the same states of a provider whether it is hosted or not.
func (p realProvider) compareStates(t *testing.T, engine string) {
	hosted := newSite(t)
	plain := siteOn(t, testenv.StartConsul(t), hosted.device)
	hosted.engine, plain.engine = engine, engine
	equal(t, "states", hosted.statesWith(p, true), plain.statesWith(p, false))
}

func TestATaskKeepsItsProviderVersionsOnANewHost(t *testing.T) {
	onEngines(t, func(s *site) {
		t := s.t
		version := func() string { return s.once(0).ProviderUse[0].Version }
		newHost := func() { must(t, os.RemoveAll(s.path("sync-tasks"))) }
		first := s.publish(deviceAddress, "1.0.0", builtDevice())
		s.consul.Add("web", "a")
		s.configure(pool("web", `retry { timeout = "0s" }`))
		equal(t, "version", version(), "1.0.0")

		s.publish(deviceAddress, "2.0.0", builtDevice())
		newHost()
		equal(t, "version on a new host", version(), "1.0.0")

		must(t, os.RemoveAll(filepath.Dir(filepath.Dir(first))))
		newHost()
		contains(t, s.once(11).Error.Advice, "web init -upgrade")
		s.run(0, "terraform", "-config-dir=conf", "web", "init", "-upgrade")
		s.publish(deviceAddress, "3.0.0", builtDevice())
		newHost()
		equal(t, "version after an upgrade", version(), "2.0.0")

		s.write("pool/main.tf", strings.Replace(poolModule, `source =`, `version = ">= 3", source =`, 1))
		contains(t, s.run(0, "start", "-config-dir=conf", "-once"), "moves from 2.0.0 to 3.0.0")
		equal(t, "members", s.members(), []string{"a"})
	}, "terraform-0.13.7")
}

func TestAConstraintInAModuleOutsideTheTasksMovesTheVersion(t *testing.T) {
	s := newSite(t)
	s.publish(deviceAddress, "1.0.0", builtDevice())
	s.write("inner/main.tf", poolModule)
	s.write("pool/main.tf", fmt.Sprintf("variable \"services\" { type = any }\nmodule \"inner\" {\nsource = %q\nservices = var.services\n}", s.path("inner")))
	s.consul.Add("web", "a")
	s.configure(pool("web", `retry { timeout = "0s" }`))
	equal(t, "version", s.once(0).ProviderUse[0].Version, "1.0.0")

	s.publish(deviceAddress, "2.0.0", builtDevice())
	s.write("inner/main.tf", strings.Replace(poolModule, `source =`, `version = ">= 2", source =`, 1))
	equal(t, "version under the new constraint", s.once(0).ProviderUse[0].Version, "2.0.0")
}

func TestAVersionThatAHostCouldNotGetIsNotTakenForAPersonsChoice(t *testing.T) {
	s := newSite(t)
	swapHosts := func() {
		must(t, os.MkdirAll(s.path("other-host"), 0o750))
		must(t, os.Rename(s.path("sync-tasks"), s.path("swap")))
		must(t, os.Rename(s.path("other-host"), s.path("sync-tasks")))
		must(t, os.Rename(s.path("swap"), s.path("other-host")))
	}
	upgrade := func(version string) (file string) {
		file = s.publish(deviceAddress, version, builtDevice())
		s.run(0, "terraform", "-config-dir=conf", "web", "init", "-upgrade")
		return file
	}
	s.publish(deviceAddress, "1.0.0", builtDevice())
	s.consul.Add("web", "a")
	s.configure(pool("web", `retry { timeout = "0s" }`))
	s.once(0)
	swapHosts()
	must(t, os.RemoveAll(filepath.Dir(filepath.Dir(upgrade("2.0.0")))))
	must(t, os.RemoveAll(s.path("sync-tasks/.lockstep/plugins")))
	swapHosts()
	s.once(11)
	swapHosts()
	upgrade("3.0.0")
	swapHosts()
	equal(t, "version", s.once(0).ProviderUse[0].Version, "3.0.0")
}
