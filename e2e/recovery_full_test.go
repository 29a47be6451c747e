//go:build full

package e2e

import (
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

func TestADoubtStandsOnEveryRunnerUntilItIsSettled(t *testing.T) {
	s := newSite(t)
	s.unhosted = true
	s.device.NameIDs(true)
	s.write("pool/main.tf", strings.Replace(poolModule, "= each.key", `= "${each.key}:${each.value.port}"`, 1))
	s.configure(pool("web", adoptByName))
	s.consul.Add("web", "a")
	reached, open := s.gate("create", "a:80")
	p := s.startOnce()
	reached()
	s.awaitJournal(`"step":"started"`)
	s.loseHost("web", p)
	open()
	apply := []string{"terraform", "-config-dir=conf", "web", "apply", "-auto-approve"}
	contains(t, s.run(11, apply...), "was cut short", "start -once")

	s.consul.Register(testenv.Instance{Service: "web", ID: "a", Port: 81}) // so the rule gives another ID
	equal(t, "with other input", s.once(11).Error.Code, failure.CreateInDoubt)
	s.consul.Remove("a")
	s.replaceHost("web", nil)
	equal(t, "once it has left", s.once(11).Error.Code, failure.CreateInDoubt)
	contains(t, s.run(11, apply...), "lockstep state settle -config-dir conf web")
	equal(t, "members", s.members(), []string{"a:80"})

	s.device.Remove("a:80")
	contains(t, s.run(0, "state", "settle", "-config-dir=conf", "-auto-approve", "web"), memberA)
	s.once(0)
}
