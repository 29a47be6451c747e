package e2e

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/controller"
)

// keyedModule puts into its state a variable that only the module calls sensitive.
const keyedModule = `
variable "services" { type = any }
variable "psk" { sensitive = true }
resource "terraform_data" "echo" {
  input = jsonencode({ extra = var.psk })
}
`

// keyedRequest is a task of keyedModule. Each of its secrets starts with "hush".
func keyedRequest(name string) string {
	return fmt.Sprintf(`{"task": {"name": %q, "module": "./keyed", "condition": {"services": {"names": ["web"]}},
		"variables": {"psk": "hush-variable"}, "after_apply": {"command": ["true", "hush-argument"]}}}`, name)
}

var stateKeyPattern = regexp.MustCompile("^" + stateKey("[^/]*$"))

// keysButStates returns the names and the unpacked values of all keys in Consul but the states themselves.
func (s *site) keysButStates() string {
	var all strings.Builder
	for _, key := range s.consul.Dump().Keys {
		value := key.Value()
		if zip, err := gzip.NewReader(bytes.NewReader(value)); err == nil {
			value, _ = io.ReadAll(zip) // a part of a record ends early
		}
		if !stateKeyPattern.MatchString(key.Key) {
			fmt.Fprintf(&all, "%s %s\n", key.Key, value)
		}
	}
	return all.String()
}

// checkSealing has a cluster seal a task, and a member on a new host open it.
func (s *site) checkSealing(backend string, keyInConsul bool) {
	t := s.t
	s.write("keyed/main.tf", keyedModule+`output "length" { value = nonsensitive(length(var.psk)) }`)
	s.configure(inCluster, backend)
	d := s.start()
	s.awaitOutput(d.Process, "joined the cluster")
	d.ask(201, "POST", "/v1/tasks", strings.Replace(keyedRequest("keyed"), `"module"`, `"enabled": false, "module"`, 1))
	d.stop()

	must(t, os.RemoveAll(s.path("sync-tasks"))) // the next member is on a new host
	d = s.start()
	eventually(t, func() error { return differ(d.statuses()["keyed"].Phase, controller.Disabled) })
	d.ask(200, "PATCH", "/v1/tasks/keyed?run=now", `{"enabled": true}`)
	contains(t, d.ask(200, "GET", "/v1/tasks/keyed/outputs", ""), fmt.Sprintf(`"value":%d`, len("hush-variable")))

	keys := s.keysButStates()
	lacks(t, keys, "hush")
	equal(t, "a key is under the task's state", strings.Contains(keys, stateKey("keyed")+"/.keys/"), keyInConsul)
	listed := s.run(0, "state", "list", "-config-dir=conf")
	contains(t, listed, "keyed", "api")
	lacks(t, listed, "lockstep-key")
}

func TestAClusterSealsTasksWithAKeyThatIsWhereTheStatesAre(t *testing.T) {
	newSite(t).checkSealing("", true)
}

func TestNeitherAnotherMemberNorAnotherUserSeesADownloadedModulesSecret(t *testing.T) {
	s := newSite(t)
	s.newHost = true
	s.write("repo/main.tf", keyedModule+`variable "zone" {}`)
	keyed := task("keyed", s.commit("repo"), `condition "services" { names = ["web"] }`, `variables = { psk = "hush-variable", zone = "public-zone" }`)
	s.configure(inCluster, `id = "one"`, keyed)
	must(t, os.MkdirAll(s.path("sync-tasks/keyed"), 0o755)) // as an earlier program may have left it
	owner := s.start()
	owner.awaitRuns("keyed", 1)
	other := s.join("two", s.address, keyed)
	other.awaitShares(map[string]int{"one": 1})

	for _, route := range []string{"/v1/tasks", "/v1/tasks/keyed"} {
		for _, member := range []*daemon{owner, other} {
			shown := member.ask(200, "GET", route, "")
			contains(t, shown, "public-zone")
			lacks(t, shown, "hush")
		}
	}
	for _, dir := range []string{s.path("sync-tasks/keyed"), s.path("sync-tasks/.lockstep"), other.path("sync-tasks")} {
		info, err := os.Stat(dir)
		must(t, err)
		equal(t, "the mode of "+dir, info.Mode().Perm(), fs.FileMode(0o700))
	}
}
