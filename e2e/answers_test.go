package e2e

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/e2e/device"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

// These are about a world that has moved on between a kill and its recovery.

const noRetries = `retry { timeout = "0s" }`

func hostedSite(t *testing.T) *site {
	s := newSite(t)
	s.unhosted = false
	s.device.NameIDs(true)
	return s
}

// loseHostAt ends a -once run and its host, while the device makes an object.
func (s *site) loseHostAt(name string) {
	reached, open := s.gate("create", name)
	p := s.startOnce()
	reached()
	eventually(s.t, func() error {
		kept, _, err := s.consul.KV().Keys("consul-terraform-sync/terraform-env:web/.answers/", "", nil)
		return holds(err == nil && len(kept) > 0, "the create is not noted")
	})
	s.loseHost("web", p)
	open()
	eventually(s.t, func() error { return holds(s.device.ID(name) != "", "%s is not made yet", name) })
	s.device.Inject(nil)
}

// killEngineAt kills the Terraform of a -once that makes no retry, while the device makes an object. The provider goes on.
func (s *site) killEngineAt(name string) {
	reached, open := s.gate("create", name)
	p := s.startOnce()
	reached()
	engine := s.processesOf(p, theEngine)
	sigkill(engine)
	s.awaitGone(engine)
	open()
	p.Wait()
}

// objectsAsStored has all that a state says of its resources, but for what the next refresh adds.
func (s *site) objectsAsStored() (resources []any) {
	var file struct{ Resources []any }
	must(s.t, json.Unmarshal(regexp.MustCompile(`"identity_schema_version": 0,`).ReplaceAll(s.rawState("web"), nil), &file))
	return file.Resources
}

func TestTheStateIsAsTerraformWouldHaveLeftItThoughTheModuleHasChanged(t *testing.T) {
	const (
		first = `
resource "device_object" "before" {
  for_each = toset(["a"])
  name     = each.key
  value    = "v"
  lifecycle { create_before_destroy = true }
}`
		second = `
variable "psk" { sensitive = true }
provider "device" {
  alias = "own"
  url   = "URL"
}
moved {
  from = device_object.before
  to   = device_object.after
}
resource "device_object" "after" {
  for_each = toset(["a", "b"])
  name     = each.key
  value    = "v"
}
locals { first = device_object.after["b"].id }
resource "device_rule" "last" {
  provider = device.own
  name     = "${local.first}-rule"
  value    = "key ${var.psk}"
  lifecycle { create_before_destroy = true }
}`
	)
	onEngines(t, func(s *site) {
		s.unhosted = false
		prepare := func(s *site) {
			s.device.NameIDs(true)
			s.write("pool/main.tf", deviceProvider+first)
			s.configure(pool("web", noRetries, `checkpoint = "interval"`))
			s.once(0)
			s.write("pool/main.tf", deviceProvider+strings.Replace(second, "URL", s.device.URL, 1))
			s.configure(pool("web", noRetries, `checkpoint = "interval"`, `variables = { psk = "hush-variable" }`))
		}
		unharmed := siteOn(s.t, testenv.StartConsul(s.t), device.Start(s.t))
		unharmed.engine = s.engine
		prepare(unharmed)
		unharmed.once(0)
		prepare(s)
		s.killEngineAt("b-rule")

		// Today's module can't be planned, so only the repair writes the state.
		s.write("pool/main.tf", deviceProvider+"variable \"psk\" { sensitive = true }\noutput \"broken\" { value = local.none }")
		equal(s.t, "code", s.once(11).Error.Code, failure.ModuleInvalid)
		equal(s.t, "the state", s.objectsAsStored(), unharmed.objectsAsStored())
	})
}

func TestTheAnswersThatAReleaseKeptReachTheState(t *testing.T) {
	s := hostedSite(t)
	var dump testenv.Dump
	testenv.Recording("testdata").Decode(t, "answers-426ecca.json", &dump)
	s.consul.Restore(dump)
	for _, name := range []string{"a", "b", "c"} { // the journal has the IDs of a and b, and only an answer that of c
		s.device.Put(name, "10.0.0.1:80")
	}
	s.consul.Remove("a")
	s.configure(pool("web"))
	p := s.startOnce()
	report := s.reports(p, 0)[0]
	lacks(t, p.Stderr.String(), "adopted")
	equal(t, "in doubt, and creates", fmt.Sprint(report.InDoubt, s.device.Calls("create")), "[] []")
	equal(t, "members", s.members(), []string{"b", "c"})
}

func TestAnUpdateWithoutAnAnswerIsReadBack(t *testing.T) {
	s := hostedSite(t)
	s.write("pool/main.tf", deviceProvider+"resource \"device_object\" \"m\" {\nname = \"m\"\nvalue = join(\",\", [for s in var.services : s.id])\n}")
	s.configure(pool("web", `retry { min = "2s" }`))
	s.consul.Add("web", "a")
	d := s.start()
	d.awaitRuns("web", 1)
	reached, open := s.gate("update", "m")
	s.consul.Add("web", "b")
	reached()
	sigkill(s.processesOf(d.Process, theProvider))
	open()
	s.consul.Remove("b") // so the data is again what the state has
	eventually(t, func() error {
		return holds(s.device.Done("update") == 2 && s.device.Objects()["m"] == "a", "the device has %v", s.device.Objects())
	})
}
