package e2e

import (
	"fmt"
	"testing"

	"github.com/lockstep-sync/lockstep/internal/failure"
)

func TestAModuleGetsWhatItsEngineAndItsTypesAskFor(t *testing.T) {
	onEngines(t, func(s *site) {
		s.write("typed/main.tf", objectModule(`"m"`, `jsonencode([var.release, var.count_of, var.policy, var.site, local.engine])`)+`
variable "release" { type = number }
variable "count_of" { type = number }
variable "policy" { type = string }
variable "site" {}`)
		s.write("typed/a_override.tf", `variable "release" { type = string }`)
		s.write("typed/engine.tf", "locals { engine = \"terraform\" }\noutput \"of_terraform\" { value = 1 }")
		s.write("typed/engine.tofu", "locals { engine = \"tofu\" }\noutput \"of_tofu\" { value = 1 }")
		s.write("shared.tfvars", "site = \"north\"\ndns_zone = \"example.test\"\nversion = 2")
		s.configure(moduleTask("./typed", `variable_files = ["shared.tfvars"]`, `variables = { release = "1.10", count_of = "007", policy = "[1,2]" }`))
		contains(s.t, s.run(0, "start", "-config-dir=conf", "-once"), "does not declare dns_zone")
		equal(s.t, "values", s.device.Objects()["m"], fmt.Sprintf(`["1.10",7,"[1,2]","north",%q]`, s.engine))
		s.write("shared.tfvars", "site = \"north\"\nsiet = \"south\"")
		contains(s.t, s.run(0, "start", "-config-dir=conf", "-once"), "does not declare siet")
	})
}

func TestAValueThatUsedToBeRetypedIsHeld(t *testing.T) {
	s := newSite(t)
	s.write("typed/main.tf", objectModule(`"m"`, "var.release")+"\nvariable \"release\" { type = string }")
	s.configure(moduleTask("./typed", `variables = { release = "1.1" }`))
	s.once(0)
	_, err := s.consul.KV().DeleteTree("consul-terraform-sync/lockstep/", nil) // as if CTS had made the state
	must(t, err)
	s.moveToNewHost()

	s.configure(moduleTask("./typed", `variables = { release = "1.10" }`))
	contains(t, s.run(0, "start", "-config-dir=conf", "-inspect"), "gets the text of release")
	equal(t, "-once", s.once(11).Error.Code, failure.ApprovalRequired)
	d := s.start()
	d.awaitHold("web", failure.ApprovalRequired)
	equal(t, "while it is held", s.device.Objects()["m"], "1.1")
	s.run(0, "task", "approve", "-auto-approve", "web")
	equal(t, "once it is approved", s.device.Objects()["m"], "1.10")
	d.stop()

	s.configure(moduleTask("./typed", `variables = { release = "1.20" }`))
	s.once(0)
	equal(t, "after a later edit", s.device.Objects()["m"], "1.20")
}

func TestAnOutputKeepsItsTypeInADependent(t *testing.T) {
	const values = `{
  set     = toset(["b", "a"])
  empty   = tolist([for x in toset(["a"]) : x if false])
  none    = tostring(null)
  map     = tomap({ "for" = 1 })
  nested  = { "a.n1.dc1" = toset([80]), "for" = [tolist(["x"]), "$${y}"] }
  records = toset([{ "a b" = tolist([true]) }])
}`
	onEngines(t, func(s *site) {
		s.write("first/main.tf", "variable \"services\" {}\noutput \"plain\" { value = "+values+" }\noutput \"secret\" {\nsensitive = true\nvalue = "+values+"\n}")
		s.write("second/main.tf", objectModule(`"m"`, "jsonencode([for given in var.dependencies.first : given == "+values+"])")+`
variable "dependencies" {}
resource "device_object" "each" {
  for_each = var.dependencies.first.plain.set
  name     = each.key
  value    = "v"
}`)
		s.configure(task("first", "./first"), moduleTask("./second", `depends_on = ["first"]`))
		s.once(0)
		equal(s.t, "objects", s.device.Objects(), map[string]string{"a": "v", "b": "v", "m": "[true,true]"})
	})
}
