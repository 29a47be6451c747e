//go:build full

package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/api"
)

func TestChangesThroughTheAPILastUntilTheFileChanges(t *testing.T) {
	s := newSite(t)
	s.consul.Add("api", "x")
	s.configure(pool("web"), pool("gone"), pool("off"))
	d := s.inStep("a")
	s.write("extra.tfvars", `extra = { list = [1, "two"] }`)
	s.write("task.hcl", task("api", "./echo", `condition "services" { names = ["api"] }`, `variable_files = ["extra.tfvars"]`))

	declined := s.lockstep("task", "create", "-task-file=task.hcl")
	declined.Stdin = strings.NewReader("no\n")
	contains(t, s.expect(0, declined).Output(), "will be created", "Cancelled")
	s.run(13, "task", "create")
	s.run(0, "task", "create", "-task-file=task.hcl", "-auto-approve")
	equal[any](t, "variable", s.echoed("api").Extra, map[string]any{"list": []any{1.0, "two"}})
	s.write("task.hcl", pool("web", `description = "updated"`))
	s.run(0, "task", "update", "-task-file=task.hcl", "-auto-approve")
	s.run(0, "task", "disable", "off")
	s.run(0, "task", "delete", "-auto-approve", "gone")
	d.Kill()

	summary := func() map[string]string {
		var tasks map[string]api.TaskStatus
		must(t, json.Unmarshal([]byte(s.run(0, "task", "list", "-json")), &tasks))
		lines := map[string]string{}
		for name, task := range tasks {
			lines[name] = strings.TrimSpace(fmt.Sprintln(task.Origin, task.Enabled, task.Description))
		}
		return lines
	}
	d = s.start()
	equal(t, "after a kill", summary(), map[string]string{"api": "api true", "off": "file+api false", "web": "file+api true updated"})
	contains(t, s.run(0, "terraform", "-config-dir=conf", "api", "state", "list"), "terraform_data.echo")

	s.configure(pool("web", "# only a comment"), pool("gone", `description = "back"`), pool("off"))
	s.run(0, "reload")
	equal(t, "after a reload", summary(), map[string]string{"api": "api true", "gone": "file true back", "off": "file+api false", "web": "file+api true updated"})
	s.run(0, "task", "enable", "-auto-approve", "off")
	contains(t, s.run(0, "status"), "Consul is healthy", "file+api")
	contains(t, s.run(0, "task", "show", "web"), "updated", "succeeded")
	d.awaitRuns("web", 3)
	contains(t, s.run(0, "task", "logs", "-ssl-verify", "false", "web"), "Apply complete")

	// A stored task whose provider has gone is refused at a reload, and shown after a restart.
	s.configure(`terraform_provider "device" { alias = "b" }`)
	s.run(0, "reload")
	d.ask(201, "POST", "/v1/tasks", strings.Replace(poolRequest("needy", ""), `"device"`, `"device.b"`, 1))
	s.configure()
	contains(t, s.run(11, "reload"), "needy", "device.b")
	d.stop()
	d = s.start()
	d.await("needy", func(s api.TaskStatus) bool { return s.Error != nil && strings.Contains(s.Error.Message, "device.b") })
	d.ask(202, "DELETE", "/v1/tasks/needy", "")
}
