package e2e

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/driver"
	"github.com/lockstep-sync/lockstep/e2e/device"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/redact"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/state/store"
)

// These tests upgrade the sites that release_record_test.go set up with each
// release's own binary. If one fails, mend the code: operators have such sites.

// releaseAnswers is what a release and its device said at the end of a recording.
type releaseAnswers struct {
	ConfigDigest string
	HeldPlan     string                     // the ID of the plan of the task "held"
	KilledRun    string                     `json:",omitempty"` // the ID of the last run of the task "killed"
	Tasks        map[string]json.RawMessage // by name
	Runs         map[string]json.RawMessage // by route
	Logs         map[string]string          // by the route of the run
	Device       []deviceObject
}

type deviceObject struct {
	Name, Value string
	Call        int // the number of the call that made it, which is in its ID
}

// hostSettings holds what differs from one test to the next, and is not recorded.
const hostSettings = "conf/1-host.hcl"

func (s *site) configureHost(id string) {
	s.env = []string{"DEVICE_URL=" + s.device.URL}
	s.write(hostSettings, fmt.Sprintf(`
id   = %q
port = %d
consul {
  address = %q
  service_registration { enabled = false }
}
driver "terraform" {
  binary     = %q
  plugin_tls = false
}
`, id, s.port, s.address, testenv.Program(s.t, s.engine)))
}

// upgrade is a site as a release left it.
type upgrade struct {
	*site
	released releaseAnswers
	dump     testenv.Dump
}

// unpackSite restores the files and the device. The test restores Consul from the dump.
func unpackSite(t *testing.T, recording testenv.Recording) *upgrade {
	u := &upgrade{site: siteOn(t, testenv.StartConsul(t), device.Start(t))}
	recording.Unpack(t, u.dir)
	recording.Decode(t, testenv.RecordedAnswers, &u.released)
	recording.Decode(t, testenv.RecordedConsul, &u.dump)
	u.configureHost("today")

	last := slices.MaxFunc(u.released.Device, func(a, b deviceObject) int { return cmp.Compare(a.Call, b.Call) })
	calls := slices.Repeat([]device.Request{{Op: "configure"}}, last.Call+1)
	for _, object := range u.released.Device {
		calls[object.Call] = device.Request{Op: "create", Name: object.Name, Value: object.Value}
	}
	for _, call := range calls {
		u.device.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), "POST", "/", strings.NewReader(spell(call))))
	}
	return u
}

// checkHistory compares the tasks, runs and logs with what the release said of them.
func (u *upgrade) checkHistory(d *daemon) {
	u.t.Helper()
	equal(u.t, "tasks", slices.Sorted(maps.Keys(d.statuses())), slices.Sorted(maps.Keys(u.released.Tasks)))
	for name, task := range u.released.Tasks {
		task = json.RawMessage(strings.Replace(string(task), `"refresh": "always"`, `"refresh": "after"`, 1)) // the default, then and now
		testenv.Keeps(u.t, "task "+name, task, get[api.Reply](d, "/v1/tasks/"+name).Task)
	}
	for route, run := range u.released.Runs {
		testenv.Keeps(u.t, route, run, get[json.RawMessage](d, route))
		equal(u.t, route+"/log", d.ask(200, "GET", route+"/log", ""), u.released.Logs[route])
	}
}

// approveHeldPlan approves by the ID that the release gave. Lockstep plans
// again, and applies only if the new plan has that ID too.
func (u *upgrade) approveHeldPlan(d *daemon) {
	u.t.Helper()
	equal(u.t, "held plan", d.awaitHold("held", failure.GuardTripped).Plan.ID, u.released.HeldPlan)
	equal(u.t, "updates and deletes before the approval", len(u.device.Calls("update", "delete")), 0)
	d.ask(200, "POST", "/v1/tasks/held/approve?wait=true", spell(api.Decision{Plan: u.released.HeldPlan}))
	equal(u.t, "held-2 on the device", u.device.ID("held-2"), "")
}

func TestADaemonGoesOnFromWhereAReleaseWasKilled(t *testing.T) {
	testenv.OnReleases(t, "daemon", func(t *testing.T, recording testenv.Recording) {
		u := unpackSite(t, recording)
		u.consul.Restore(u.dump)
		made := u.device.Done("create")
		d := u.start()

		for _, name := range []string{"web", "made", "catalog", "key"} {
			status := d.await(name, func(s api.TaskStatus) bool {
				return len(s.Events) > 0 && s.Events[0].Success && u.released.Runs["/v1/tasks/"+name+"/runs/"+s.Events[0].ID] == nil
			})
			equal(t, "changes of "+name, status.Events[0].Counts, state.Counts{})
		}
		u.checkHistory(d)
		equal(t, "digest", get[api.Cluster](d, "/v1/status/cluster").Members[0].ConfigDigest, u.released.ConfigDigest)
		u.approveHeldPlan(d)

		// Only the ledger knows of the killed run, and of the object that it made.
		contains(t, d.awaitHold("killed", failure.CreateInDoubt).Reason, "run "+u.released.KilledRun)
		killed := get[api.Event](d, "/v1/tasks/killed/runs/"+u.released.KilledRun)
		equal(t, "result", killed.Result, state.Interrupted)
		equal(t, "objects in doubt", len(killed.InDoubt), 1)
		u.run(0, "terraform", "-config-dir=conf", "killed", "import", killed.InDoubt[0].Address, u.device.ID("killed-2"))
		d.ask(200, "POST", "/v1/tasks/killed/run?wait=true", "")

		equal(t, "members", u.members(), []string{"held-1", "killed-1", "killed-2", "made-1", "web-1", "web-2"})
		equal(t, "creates", u.device.Done("create"), made)
	})
}

// A task's memory names each query and digests the answers. If either were spelled
// otherwise, data that has not changed would look new, and data that has shrunk would not be checked.
func TestTheSameDataIsRememberedAsAReleaseRememberedIt(t *testing.T) {
	testenv.OnReleases(t, "daemon", func(t *testing.T, recording testenv.Recording) {
		u := unpackSite(t, recording)
		u.consul.Restore(u.dump)
		u.run(0, "start", "-config-dir=conf", "-inspect", "-detailed-exitcode", "-task=web")

		released := u.memories("web", "catalog", "key")
		records, err := store.Open(u.path("sync-tasks"), 1)
		must(t, err)
		for name := range released {
			must(t, records.Forget(t.Context(), name))
		}
		must(t, records.Close())
		u.once(0, "-task=web", "-task=catalog", "-task=key")

		for name, today := range u.memories("web", "catalog", "key") {
			want := released[name].Applied
			equal(t, "digest of "+name, today.Applied.Digest, want.Digest)
			equal(t, "queries of "+name, slices.Sorted(maps.Keys(today.Applied.Sources)), slices.Sorted(maps.Keys(want.Sources)))
			for query, source := range today.Applied.Sources {
				entries, _ := today.Applied.Entries(query)
				subjects := want.Sources[query].Sample // all that the first release kept
				if want.Contents != nil {
					kept, _ := want.Entries(query)
					subjects = snapshot.Subjects(kept)
				}
				equal(t, query, fmt.Sprint(source.Count, snapshot.Subjects(entries)), fmt.Sprint(want.Sources[query].Count, subjects))
			}
		}
	})
}

func (s *site) memories(tasks ...string) map[string]state.Memory {
	s.t.Helper()
	records, err := store.Open(s.path("sync-tasks"), 1)
	must(s.t, err)
	defer records.Close()
	memories := map[string]state.Memory{}
	for _, name := range tasks {
		memories[name], err = records.Memory(s.t.Context(), name)
		must(s.t, err)
		must(s.t, holds(memories[name].Applied.Digest != "", "task %s remembers nothing", name))
	}
	return memories
}

func TestAMemberJoinsAReleaseAndTakesItsTasksOver(t *testing.T) {
	testenv.OnReleases(t, "cluster", func(t *testing.T, recording testenv.Recording) {
		u := unpackSite(t, recording)
		u.moveReleasedMember(testenv.Address(testenv.Port(t)))
		sessions := u.consul.Restore(u.dump)
		d := u.start()

		var cluster api.Cluster
		eventually(t, func() error {
			cluster = get[api.Cluster](d, "/v1/status/cluster")
			return holds(len(cluster.Members) == 2 && cluster.Members[1].ConfigDigest != "", "the cluster is %s", spell(cluster))
		})
		equal(t, "first member", cluster.Members[0].ID, "release")
		equal(t, "its tasks", cluster.Members[0].Tasks, len(u.released.Tasks))
		equal(t, "digest", cluster.Members[1].ConfigDigest, u.released.ConfigDigest)
		equal(t, "configs differ", cluster.ConfigsDiffer, false)

		// Nothing is sealed while the release is a member, and no new secret is taken.
		u.write("keyed/main.tf", keyedModule)
		contains(t, d.ask(400, "POST", "/v1/tasks", keyedRequest("early")), "can't read that: release", "Upgrade them")
		_, hasSecrets := u.released.Tasks["keyed"]
		if hasSecrets {
			u.awaitOutput(d.Process, "not yet sealed: keyed")
			contains(t, u.keysButStates(), "hush-variable")
		}

		for _, id := range sessions {
			_, err := u.consul.Session().Destroy(id, nil)
			must(t, err)
		}
		eventually(t, func() error {
			members := get[api.Cluster](d, "/v1/status/cluster").Members
			return holds(len(members) == 1 && members[0].Tasks == len(u.released.Tasks), "the members are %s", spell(members))
		})
		d.awaitRuns("web", 4)
		d.awaitRuns("made", 2)
		if hasSecrets {
			eventually(t, func() error {
				return holds(!strings.Contains(u.keysButStates(), "hush"), "a secret is still in Consul")
			})
			d.stop()
			must(t, os.RemoveAll(u.path("sync-tasks")))
			d = u.start()
			eventually(t, func() error { return differ(d.statuses()["keyed"].Phase, controller.Idle) })
			d.ask(200, "POST", "/v1/tasks/keyed/run?wait=true", "")
			equal(t, "the secret", u.echoed("keyed").Extra, "hush-variable")
		}
		u.approveHeldPlan(d)
		u.checkHistory(d)
		equal(t, "members", u.members(), []string{"held-1", "made-1", "web-1", "web-2"})
	})
}

// moveReleasedMember changes the address of the recorded member's API, since
// another test may have its port by now.
func (u *upgrade) moveReleasedMember(address string) {
	for i, key := range u.dump.Keys {
		if strings.HasSuffix(key.Key, "/about") {
			var about struct{ Address string }
			must(u.t, json.Unmarshal(key.Value(), &about))
			u.dump.Keys[i].Text = strings.Replace(key.Text, about.Address, address, 1)
		}
	}
}

// The name of a ledger, and of the lock beside it, digests where the state is. Under
// another name a killed run would be forgotten, and two releases would not exclude each other.
func TestLedgersHaveTheNamesThatTheFirstReleaseGaveThem(t *testing.T) {
	t.Parallel()
	host, _ := os.Hostname()
	local := sha256.Sum256([]byte("local\n" + strings.Repeat("\"\"\n", 13) + host + " /srv/web\n"))
	for backend, want := range map[string]string{
		`"consul" { lock = false }`: "d7612639e0ba",
		`"consul" { lock = false, path = "states/edge", datacenter = "dc2" }`:                          "759571a98de1",
		`"s3" { bucket = "states", key = "edge", workspace_key_prefix = "env", region = "eu-west-1" }`: "ec11edc789dd",
		`"gcs" { bucket = "states", prefix = "edge" }`:                                                 "891744fc0c4d",
		`"azurerm" { storage_account_name = "acme", container_name = "states", key = "edge" }`:         "75a017cf0dc1",
		`"kubernetes" { secret_suffix = "edge", namespace = "infra" }`:                                 "8695b05c443e",
		`"pg" { schema_name = "edge" }`:                                                                "c3f30a81d85a",
		`"manta" { path = "states", object_name = "edge" }`:                                            "6fbb040e308d",
		`"local" {}`: fmt.Sprintf("%x", local[:6]),
	} {
		s := &site{t: t, dir: t.TempDir()}
		s.write("lockstep.hcl", fmt.Sprintf("working_dir = %q\nconsul { address = %q }\ndriver \"terraform\" {\nbinary = %q\nbackend %s\n}",
			s.dir, testenv.Address(testenv.Port(t)), testenv.Program(t, "terraform"), backend))
		cfg, err := config.Load([]config.Source{{Path: s.path("lockstep.hcl")}})
		must(t, err)
		client, err := consul.New(cfg.Consul)
		must(t, err)
		d, err := driver.New(t.Context(), driver.Options{Config: cfg, Consul: client, Redactor: redact.New(), Log: hclog.NewNullLogger()})
		must(t, err)
		_, got, _ := d.LockBase(config.Task{Name: "web", WorkingDir: "/srv/web"})
		d.Close()
		equal(t, "backend "+backend, got, "consul-terraform-sync/lockstep/states/web."+want)
	}
}
