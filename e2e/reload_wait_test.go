package e2e

import "testing"

func TestReloadWaitsForTheTasksThatItChanges(t *testing.T) {
	s := newSite(t)
	s.consul.Add("app", "a")
	s.configure(pool("off", "enabled = false"))
	d := s.start()
	const set = "task_set \"p\" {\nmodule = \"./pool\"\nproviders = [\"device\"]\nfor_each \"service\" { regexp = \"^app$\" }\n}"
	s.configure(set)
	contains(t, d.ask(200, "POST", "/v1/reload?wait=true", ""), `"task":"p-app"`)
	equal(t, "members", s.members(), []string{"a"})

	s.write("broken/main.tf", "[[[")
	s.configure(set, moduleTask("./broken"))
	contains(t, s.run(11, "reload", "-wait"), "is reloaded, but", `task "web": module_invalid`)

	s.run(0, "pause", "-reason=work")
	s.configure(set, pool("web"))
	contains(t, s.run(11, "reload", "-wait"), `task "web": paused`)
	equal(t, "runs of the task that did not change", len(d.runs("p-app")), 1)
}
