//go:build full

package e2e

import (
	"fmt"
	"strings"
	"testing"
)

func TestAnActionThatFailedIsRunUntilItSucceedsUnderAnyName(t *testing.T) {
	s := newSite(t)
	s.engine = "terraform-1.14.3"
	s.publishReal("local", "2.9.0")
	module := fmt.Sprintf(`variable "services" {}
action "local_command" "commit" {
  config {
    command   = "sh"
    arguments = ["-c", "test -e %[1]s/ready && echo x >> %[1]s/commits"]
  }
}
resource "local_file" "rule" {
  filename = "%[1]s/rule"
  content  = "x"
  lifecycle {
    action_trigger {
      events  = [after_create]
      actions = [action.local_command.commit]
    }
  }
}`, s.dir)
	s.write("fw/main.tf", module)
	s.configure(task("web", "./fw", `condition "services" { names = ["web"] }`, `guard { max_destroy = 5 }`))
	s.once(11)
	s.configure(task("edge", "./fw", `renamed_from = "web"`, `condition "services" { names = ["web"] }`, `guard { max_destroy = 5 }`))
	s.once(11)
	s.write("ready", "")
	s.once(0)
	s.once(0)
	equal(t, "commits", s.read("commits"), "x\n")

	s.write("fw/main.tf", strings.NewReplacer(`content  = "x"`, `content = "y"`, "/ready", "/never").Replace(module))
	s.once(11)
	s.write("fw/main.tf", `variable "services" {}`)
	s.once(0) // which shows that one that has left the module is given up
}
