package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

type inspection struct {
	Tasks      []controller.Report
	LeftBehind []controller.LeftBehind `json:"left_behind"`
}

func (s *site) inspect(code int, args ...string) (found inspection) {
	s.t.Helper()
	s.skipProbe()
	p := s.expect(code, s.lockstep(append([]string{"start", "-config-dir=conf", "-inspect", "-detailed-exitcode", "-json"}, args...)...))
	must(s.t, json.Unmarshal([]byte(p.Stdout.String()), &found))
	return found
}

func (i inspection) of(task string) controller.Report {
	return i.Tasks[slices.IndexFunc(i.Tasks, func(r controller.Report) bool { return r.Task == task })]
}

func TestADependentIsPreviewedWithPlannedOutputs(t *testing.T) {
	onEngines(t, func(s *site) {
		const secret = "a-key-that-stays-secret"
		source := func(prefix string) {
			s.write("source/main.tf", `
variable "services" { type = any }
resource "terraform_data" "made" { for_each = { for s in var.services : s.id => s } }
output "prefix" { value = "`+prefix+`" }
output "names" { value = toset([for s in var.services : s.id]) }
output "made" { value = { for id, made in terraform_data.made : id => made.id } }
output "session" { value = { ids = values(terraform_data.made)[*].id, key = sensitive("unmarked-${"and"}-secret") } }
output "key" {
  value     = "a-key-that-${"stays"}-secret"
  sensitive = true
}`)
		}
		source("old")
		s.write("user/main.tf", deviceProvider+`
variable "dependencies" { type = any }
resource "device_object" "copy" {
  for_each = var.dependencies.source.names
  name     = "${var.dependencies.source.prefix}-${each.key}"
  value    = var.dependencies.source.made[each.key]
}
resource "terraform_data" "key" { triggers_replace = [var.dependencies.source.key, var.dependencies.source.session.key] }`)
		s.write("late/main.tf", `
variable "services" { type = any }
variable "dependencies" { type = any }
resource "terraform_data" "by_id" { for_each = toset(values(var.dependencies.source.made)) }`)
		const web, after = `condition "services" { names = ["web"] }`, `depends_on = ["source"]`
		configure := func(guard string) {
			s.configure(task("user", "./user", web, after, `providers = ["device"]`), task("late", "./late", web, after), task("source", "./source", web, guard))
		}
		configure("")
		s.consul.Add("web", "a")

		first := s.inspect(2, "-markdown=summary.md")
		contains(s.t, first.of("user").Plan.Text, `"old-a"`, "value = (known after apply)")
		contains(s.t, first.of("late").Plan.Text, "can't be planned yet", `"made" of task "source"`)
		contains(s.t, s.read("summary.md"), "3 tasks would change", `+ prefix = "old"`)
		lacks(s.t, spell(first)+s.read("summary.md"), secret, "unmarked-and-secret", "lockstep_outputs")
		s.once(0)
		s.inspect(0)

		source("new")
		configure("guard { require_approval = true }")
		edited := s.inspect(2)
		contains(s.t, edited.of("source").Plan.Text, `~ prefix = "old" -> "new"`)
		equal(s.t, "the hold of a change of outputs", edited.of("source").Plan.WouldHold.Code, failure.ApprovalRequired)
		equal(s.t, "the dependent's changes", edited.of("user").Counts, state.Counts{Add: 1, Destroy: 1})
		equal(s.t, "the run", s.once(11, "-task=source").Error.Code, failure.ApprovalRequired)

		// Recorded inputs need no Consul. Outputs that are recorded keep their types, and no secret.
		s.write("all.json", s.expect(0, s.lockstep("inputs", "-config-dir=conf")).Stdout.String())
		s.write("user.json", s.expect(0, s.lockstep("inputs", "-config-dir=conf", "-task=user")).Stdout.String())
		lacks(s.t, s.read("user.json"), secret)
		s.consul.Remove("a")
		contains(s.t, s.inspect(2, "-inputs=all.json", "-task=source", "-task=user").of("user").Plan.Text, `"new-a"`)
		contains(s.t, s.inspect(2, "-inputs=user.json", "-task=user").of("user").Plan.Text, `"old-a"`)
	})
}

func TestAPreviewReadsAgainWhatAMendedPolicyShows(t *testing.T) {
	s := newSite(t, testenv.WithACLs)
	token, setRules := s.consul.Token(ownRules + webRule + nodeRule)
	s.configure(pool("web"), fmt.Sprintf(`consul { token = %q }`, token))
	d := s.inStep("a", "b")
	s.run(0, "pause", "-reason", "so that no run reads again")
	setRules(ownRules + webRule)
	s.consul.Remove("b")
	time.Sleep(time.Second) // for the watch to show no instance, and block again

	setRules(ownRules + webRule + nodeRule) // which wakes no watch
	contains(t, d.ask(200, "POST", "/v1/tasks/web/preview", "{}"), `"destroy":1`)
}
