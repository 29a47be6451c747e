//go:build full

package e2e

import (
	"os"
	"testing"

	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

func TestAPreviewCoversTheWholeChange(t *testing.T) {
	s := newSite(t)
	s.write("set/main.tf", setModule)
	const web = `condition "services" { names = ["web"] }`
	rules := func(settings ...string) string { return task("rules", "./echo", append(settings, web)...) }
	web2 := pool("web", `depends_on = ["rules"]`)
	set := `task_set "set" {
module = "./set"
providers = ["device"]
on_remove = "destroy"
remove_after = "0s"
for_each "service" { regexp = "^db$" }
}`
	s.configure(rules(), web2, pool("old"), pool("former"), set)
	for service, id := range map[string]string{"web": "a", "old": "o", "former": "f", "db": "d"} {
		s.consul.Add(service, id)
	}
	s.once(0)

	s.consul.Add("web", "b")
	s.consul.Remove("d")
	renamed := task("latter", "./pool", `renamed_from = "former"`, `providers = ["device"]`, `condition "services" { names = ["former"] }`)
	s.configure(rules(`labels = { frozen = "yes" }`), web2, renamed, set, `freeze "always" {
cron = "* * * * *"
duration = "2m"
labels = { frozen = "yes" }
}`)
	shown := s.inspect(2, "-markdown=summary.md")
	equal(t, "what keeps the dependency back", shown.of("rules").KeptBack.Code, failure.Frozen)
	equal(t, "the dependent's changes", shown.of("web").Counts, state.Counts{})
	contains(t, spell(shown.of("web").Instances), `task "rules" has yet to add it`)
	contains(t, spell(shown.of("latter").Also), `takes over the state of task "former"`)
	equal(t, "the retirement", shown.of("set-db").Counts, state.Counts{Destroy: 2})
	left := controller.LeftBehind{State: "old", Resources: []string{`module.old.device_object.member["o"]`}, Removed: true}
	equal(t, "left behind", shown.LeftBehind, []controller.LeftBehind{left})
	contains(t, s.read("summary.md"), "1 task would be removed, 2 resources would be destroyed", "kept back: frozen", left.Resources[0])
	s.once(11)
	equal(t, "members", s.members(), []string{"a", "f", "o"})

	// A new runner still names what has no task, and that is no change any more.
	must(t, os.RemoveAll(s.path("sync-tasks")))
	s.configure(renamed)
	equal(t, "states with no task", len(s.inspect(0).LeftBehind), 3)
}

func TestRecordedInputsLeaveOutKeysThatTheModuleMarksAsSensitive(t *testing.T) {
	s := newSite(t)
	s.write("keys/main.tf", `
variable "services" { type = any }
variable "consul_kv" { sensitive = true }`)
	s.consul.Put("app/password", "a-key-that-stays-secret")
	s.configure(task("keys", "./keys", `condition "consul-kv" { path = "app/password" }`))
	recorded := s.run(0, "inputs", "-config-dir=conf")
	contains(t, recorded, `"app/password": "(redacted)"`)
	lacks(t, recorded, "stays-secret")
}
