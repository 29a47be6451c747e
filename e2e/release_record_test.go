//go:build pin

package e2e

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/e2e/device"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

var (
	pinBinary = flag.String("pin.binary", "", "the release's program")
	pinInto   = flag.String("pin.into", "", "the folder for its recordings")
)

// neutralDir is where a release runs, since it writes its paths into what it stores.
const neutralDir = "/tmp/lockstep-release"

// TestRecordRelease records what release_test.go opens. Run it through .ci/pin.
func TestRecordRelease(t *testing.T) {
	host, _ := os.Hostname()
	if host != "example" || *pinBinary == "" || *pinInto == "" {
		t.Fatal("run .ci/pin")
	}
	must(t, os.Rename(*pinBinary, filepath.Join(built, "lockstep")))
	t.Run("daemon", recordDaemon)
	t.Run("cluster", recordCluster)
}

// recordDaemon leaves a task in each condition that is remembered, and is then killed in a run.
func recordDaemon(t *testing.T) {
	s := recordingSite(t)
	s.consul.Register(testenv.Instance{Service: "db", ID: "db-1", Node: "db-host", Address: "10.0.1.1", Port: 5432,
		Tags: []string{"primary", "eu"}, Meta: map[string]string{"owner": "R&D <é>"}})
	s.consul.Put("app/limit", "10")
	s.consul.Put("app/motd", `say "hello"`)
	s.consul.Add("killed", "killed-1")
	d := s.startRecording(pool("killed"), pool("off"), pool("gone"),
		task("catalog", "./echo",
			`condition "catalog-services" { regexp = "^db", datacenter = "dc1" }`,
			`module_input "consul-kv" { path = "app/", recurse = true }`),
		task("key", "./echo",
			`condition "consul-kv" { path = "app/limit" }`,
			`module_input "services" { regexp = "^db", filter = "\"primary\" in Service.Tags", cts_user_defined_meta = { zone = "a" } }`))
	for _, name := range []string{"killed", "off", "gone", "catalog", "key"} {
		d.awaitRuns(name, 1)
	}
	d.ask(200, "PATCH", "/v1/tasks/off", `{"enabled": false}`)
	d.ask(202, "DELETE", "/v1/tasks/gone", "")
	eventually(t, func() error { return differ(d.statuses()["gone"].TaskName, "") })
	answers := d.answers()

	reached, _ := s.gate("create", "killed-2")
	s.consul.Add("killed", "killed-2")
	reached()
	eventually(t, func() error {
		return holds(strings.Contains(spell(s.consul.Dump()), `"step":"started"`), "the journal does not have the create")
	})
	answers.KilledRun = d.status("killed").CurrentRun
	s.killTree(d.Process)
	sessions, _, err := s.consul.Session().List(nil)
	must(t, err)
	for _, session := range sessions {
		_, err := s.consul.Session().Destroy(session.ID, nil) // as their TTL would
		must(t, err)
	}
	s.saveRecording(s.consul.Dump(), answers)
}

// recordCluster records the keys of a cluster while its one member is alive.
func recordCluster(t *testing.T) {
	s := recordingSite(t)
	d := s.startRecording(inCluster)
	s.write("keyed/main.tf", keyedModule)
	d.ask(201, "POST", "/v1/tasks?run=now", keyedRequest("keyed"))
	answers, dump := d.answers(), s.consul.Dump()
	d.stop()
	must(t, os.RemoveAll(s.path("sync-tasks"))) // the member that follows is on another host
	s.saveRecording(dump, answers)
}

func recordingSite(t *testing.T) *site {
	s := siteOn(t, testenv.StartConsul(t), device.Start(t))
	s.newHost = true
	must(t, os.Mkdir(neutralDir, 0o755))
	t.Cleanup(func() { must(t, os.RemoveAll(neutralDir)) })
	must(t, os.CopyFS(neutralDir, os.DirFS(s.dir)))
	s.dir = neutralDir
	return s
}

// startRecording starts the release with the tasks that both sites have: web has
// run and failed and run again, held has a plan that waits, and made came through the API.
func (s *site) startRecording(more ...string) *daemon {
	s.configureHost("release")
	s.write("conf/2-site.hcl", strings.Join(append(more, `
buffer_period { enabled = false }
retry { min = "1h", max = "1h", never = ["has expired"] }
driver "terraform" {
  required_providers { device = { source = "lockstep.test/test/device" } }
}
terraform_provider "device" { url = "{{ env \"DEVICE_URL\" }}" }`,
		pool("web"), pool("held", `guard { max_destroy = 0 }`)), "\n"))
	s.consul.Add("web", "web-1")
	s.consul.Add("held", "held-1", "held-2")
	s.consul.Add("made", "made-1")
	d := s.start()
	d.awaitRuns("web", 1)
	d.awaitRuns("held", 1)
	d.ask(201, "POST", "/v1/tasks?run=now", poolRequest("made", `, "description": "through the API", "guard": {"max_destroy": 5}`))

	s.failing("create", 1, "403 Forbidden: the API key has expired")
	s.consul.Add("web", "web-2")
	d.await("web", func(status api.TaskStatus) bool { return status.Error != nil && status.CurrentRun == "" })
	d.ask(200, "POST", "/v1/tasks/web/run?wait=true", "")
	d.awaitRuns("web", 3)

	s.consul.Remove("held-2")
	d.awaitHold("held", failure.GuardTripped)
	return d
}

func (d *daemon) answers() releaseAnswers {
	answers := releaseAnswers{
		Tasks: map[string]json.RawMessage{}, Runs: map[string]json.RawMessage{}, Logs: map[string]string{},
		HeldPlan: d.status("held").Hold.Plan.ID, ConfigDigest: get[api.Cluster](d, "/v1/status/cluster").Members[0].ConfigDigest,
	}
	for name := range d.statuses() {
		answers.Tasks[name] = get[api.Reply](d, "/v1/tasks/"+name).Task
		for _, run := range d.runs(name) {
			path := "/v1/tasks/" + name + "/runs/" + run.ID
			answers.Runs[path], answers.Logs[path] = get[json.RawMessage](d, path), d.ask(200, "GET", path+"/log", "")
		}
	}
	return answers
}

func (s *site) saveRecording(dump testenv.Dump, answers releaseAnswers) {
	for name, value := range s.device.Objects() {
		object := deviceObject{Name: name, Value: value}
		_, err := fmt.Sscanf(s.device.ID(name), "obj-%d", &object.Call)
		must(s.t, err)
		answers.Device = append(answers.Device, object)
	}
	into := testenv.Recording(filepath.Join(*pinInto, filepath.Base(s.t.Name())))
	must(s.t, os.MkdirAll(string(into), 0o755))
	for name, value := range map[string]any{testenv.RecordedConsul: dump, testenv.RecordedAnswers: answers} {
		encoded, err := json.MarshalIndent(value, "", "  ")
		must(s.t, err)
		must(s.t, os.WriteFile(into.Path(name), append(encoded, '\n'), 0o644))
	}
	// The provider is built anew for each test, so its copies and their checksums stay out.
	s.expect(0, s.command("tar", "-czf", into.Path(testenv.RecordedFiles), "--sort=name", "--numeric-owner",
		"--exclude=./"+hostSettings, "--exclude=./.terraform.d", "--exclude=.lockstep/plugins/*", "--exclude=.terraform/providers/*", "--exclude=.terraform.lock.hcl", "."))
}
