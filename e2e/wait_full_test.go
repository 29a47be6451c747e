//go:build full

package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/lockstep-sync/lockstep/controller/placement"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

func TestTheGateSpeaksForAnotherMemberOnlyWhileThatAnswers(t *testing.T) {
	s := newSite(t)
	const check = "/v1/gate/live?instance=a"
	tasks := []string{pool("web"), pool("other")}
	s.consul.Add("web", "a")
	s.consul.Register(testenv.Instance{Service: "web", ID: "b", Port: 81})
	members := map[string]*daemon{"one": s.join("one", s.address, tasks...), "two": s.join("two", s.address, tasks...)}
	roles := func() (owner, stranger string) {
		owner = members["one"].awaitShares(map[string]int{"one": 1, "two": 1})["web"]
		return owner, map[string]string{"one": "two", "two": "one"}[owner]
	}
	owner, stranger := roles()
	members[stranger].ask(200, "GET", check+"&wait=2m", "")

	stopChecking := members[stranger].keepChecking(check)
	defer stopChecking()
	s.consul.Register(testenv.Instance{Service: "web", ID: "c", Port: 82})
	s.consul.Remove("b")
	members[stranger].run(0, "wait", "-live", "c")
	members[stranger].run(0, "wait", "-gone", "b")
	members[owner].stop()
	members[stranger].awaitShares(map[string]int{stranger: 2})
	stopChecking()

	members[owner] = members[owner].start()
	owner, stranger = roles()
	for _, silence := range []func(){func() { members[owner].freeze() }, func() { s.killTree(members[owner].Process) }} {
		silence()
		// On a slow machine, the owner's session may have ended by now.
		if status, answer := members[stranger].call("GET", check, ""); status == http.StatusOK {
			equal(t, "the member that has the task", members[stranger].status("web").Owner, stranger)
		} else {
			contains(t, answer, `"task":"web"`, `"result":"`+string(placement.Waiting))
		}
	}
}

func TestUntilGoneKeepsItsServerUpWhileTheAPIRefusesIt(t *testing.T) {
	s := newSite(t)
	s.write("token", "a-secret-of-the-api\n")
	s.configure(pool("web"), `api_token_file = "token"`)
	s.start()
	s.env = append(s.env, "PATH="+built+":"+os.Getenv("PATH"))
	stop := func() *testenv.Process {
		p := s.spawn(s.command(filepath.Join(testenv.Root(), "examples/deploy/until-gone"), "10.9.9.9:80", "sh", "-c", "echo serving; exec sleep 600"))
		eventually(t, func() error { return holds(strings.Contains(p.Output(), "serving"), "the server has not started") })
		p.Signal(syscall.SIGTERM)
		return p
	}

	refused := stop()
	eventually(t, func() error {
		return holds(strings.Count(refused.Output(), "Error") >= 2, "it has not asked again: %s", refused.Output())
	})
	equal(t, "whether it has ended", refused.Exited(), false)
	sigkill(s.tree(refused))

	s.env = append(s.env, "LOCKSTEP_TOKEN=a-secret-of-the-api")
	equal(t, "exit code", stop().Wait(), 0)
}
