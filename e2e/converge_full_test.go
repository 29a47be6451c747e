//go:build full

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/internal/testenv"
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

func TestHundredsOfServicesConvergeBehindABalancer(t *testing.T) {
	s := newSite(t)
	current := s.behindCurrentConsul()
	for i := range 300 {
		s.consul.Add(fmt.Sprint("s", i), fmt.Sprint("s", i))
	}
	s.configure(task("all", "./echo", `condition "services" { regexp = "^s[0-9]+$" }`))
	d := s.start()
	awaitInstances := func(n int) {
		eventually(t, func() error { return differ(len(s.echoed("all").Services), n) })
	}
	awaitInstances(300)
	s.consul.Add("s299", "late")
	awaitInstances(301)

	current.Rotate(testenv.NewCertificate(t, s.dir, "consul"))
	s.run(0, "reload")
	s.consul.Remove("late")
	awaitInstances(300)

	current.LimitRate.Store(true)
	s.consul.Add("s0", "limited")
	eventually(t, func() error {
		return holds(strings.Contains(d.Output(), "limits.request_limits"), "no advice on the rate limit")
	})
}

func TestAnObjectThatADestroyTookAlongIsMadeAgain(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web"))
	s.consul.Add("web", "old")
	s.once(0)
	s.consul.Remove("old")
	s.consul.Add("web", "new")
	reached, open := s.gate("delete", "old")
	p := s.startOnce()
	reached()
	eventually(t, func() error { return differ(s.device.Done("wait"), 2) }) // or else it is the create that fails
	s.device.Remove("new")
	open()
	s.reports(p, 0)
	equal(t, "members", s.members(), []string{"new"})
}
