//go:build soak

package e2e

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/e2e/device"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

// worldKind is one way to run Lockstep.
type worldKind struct {
	size    int // the number of daemons; none means jobs of -once, on changing runners
	backend string
	tuned   bool // it has short waits, and no buffer period; or else the defaults
}

// parseWorldKind reads a name such as cluster-s3-tuned. If members is set, that counts instead of the first part.
func parseWorldKind(name string, members int) (worldKind, error) {
	for _, hosts := range []int{0, 1, 3} {
		for _, backend := range []string{"consul", "s3", "pg"} {
			for _, tuned := range []bool{false, true} {
				if kind := (worldKind{hosts, backend, tuned}); kind.String() == name {
					if members > 0 {
						kind.size = members
					}
					return kind, nil
				}
			}
		}
	}
	return worldKind{}, fmt.Errorf("there is no world %q; see the help of -soak.worlds", name)
}

func (k worldKind) String() string {
	settings := "default"
	if k.tuned {
		settings = "tuned"
	}
	return strings.Join([]string{[]string{"once", "single", "cluster"}[min(k.size, 2)], k.backend, settings}, "-")
}

func (k worldKind) hasDaemons() bool { return k.size > 0 }

const soakRules = `
key_prefix "" { policy = "write" }
session_prefix "" { policy = "write" }
service_prefix "" { policy = "read" }
service "consul-terraform-sync" { policy = "write" }
node_prefix "" { policy = "read" }
`

// world is a Consul, a backend, a device and Lockstep's hosts, with the truth that they are judged by.
// Its own site has the modules and the token, and is the runner of any -once.
type world struct {
	*site
	worldKind
	catalog
	random *rand.Rand
	tasks  []soakTask

	consulProxy   *testenv.Proxy
	setRules      func(string)
	backendConfig string
	upsetBackend  func()

	daemons    []*daemon
	job        *job
	rollout    *testenv.Process
	processes  []*testenv.Process // all of Lockstep's, for their logs
	client     *gateClient
	deployment deployment
	// mayHaveLostHistory lets the gate say that it has never heard of an instance that is gone.
	mayHaveLostHistory bool

	edits        int
	frozen       bool
	paused       bool
	guardIsOff   bool
	wasSlow      bool              // to get in step, at any time
	releases     map[string]string // by commit
	restrictions []restriction
	cutters      []string        // the faults of this round that can cut a create off
	byHand       []device.Call   // what a person has done to the device
	approvals    int             // of plans that a guard held
	imported     map[string]bool // by a person, by ID

	notes                       []string
	injected, achieved, persons map[string]int
}

func newWorld(t *testing.T, kind worldKind, seed uint64, tasks []soakTask) *world {
	w := &world{
		site: siteOn(t, testenv.StartCluster(t, 1, testenv.WithACLs)[0], device.Start(t)), worldKind: kind, catalog: newCatalog(),
		random: rand.New(rand.NewPCG(seed, 0)), tasks: tasks, client: &gateClient{}, releases: map[string]string{}, imported: map[string]bool{},
		injected: map[string]int{}, achieved: map[string]int{}, persons: map[string]int{},
	}
	t.Cleanup(w.keepEvidence)
	w.consulProxy = w.proxied()
	w.startBackend()
	w.issueToken()
	w.calm()
	w.publishRelease()
	for _, service := range []string{plainService, webService, guardedService, setServices[0]} {
		w.add(service, annex)
	}
	return w
}

func (w *world) startBackend() {
	switch w.backend {
	case "s3":
		proxy := testenv.StartProxy(w.t, strings.TrimPrefix(testenv.StartS3(w.t), "http://"))
		w.backendConfig, w.env = s3Backend("http://"+proxy.Address), append(w.env, "AWS_EC2_METADATA_DISABLED=true")
		w.upsetBackend = func() { w.cut(proxy) }
	case "pg":
		postgres := testenv.StartPostgres(w.t, "states")
		admin := postgres.Open("postgres")
		w.backendConfig = fmt.Sprintf(`driver "terraform" { backend "pg" { conn_str = %q } }`, postgres.URL("states"))
		w.upsetBackend = func() {
			_, err := admin.ExecContext(w.t.Context(), "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = 'states'")
			must(w.t, err)
		}
	}
}

func (w *world) issueToken() {
	var token string
	token, w.setRules = w.consul.Token(soakRules)
	w.write("token.new", token)
	must(w.t, os.Rename(w.path("token.new"), w.path("token")))
}

func (w *world) startDaemons(program string) {
	for range w.size {
		host := siteOn(w.t, w.consul, w.device)
		host.address, host.env, host.program, host.newHost = w.address, w.env, program, true
		w.configureHost(hostID(len(w.daemons)), host)
		w.daemons = append(w.daemons, w.startDaemon(host))
	}
}

func hostID(i int) string { return fmt.Sprint("host-", i) }

func (w *world) startDaemon(host *site) *daemon {
	d := host.start()
	w.processes = append(w.processes, d.Process)
	return d
}

func (w *world) configureHost(id string, host *site) {
	parts := append(w.blocks(), fmt.Sprintf(`id = %q`, id), fmt.Sprintf(`consul { token_file = %q }`, w.path("token")), w.backendConfig)
	if w.frozen {
		parts = append(parts, freezeNow(`allow = ["removals"]`))
	}
	switch {
	case w.size > 1 && w.tuned:
		parts = append(parts, inCluster)
	case w.size > 1:
		parts = append(parts, `high_availability { cluster { name = "test" } }`)
	}
	if w.tuned {
		host.configure(append(parts, `history = 20`, `shutdown_timeout = "40s"`, `retry { max = "2s" }`, `lock { session_ttl = "10s" }`)...)
		return
	}
	host.write("conf/lockstep.hcl", fmt.Sprintf(`
port = %d
consul { address = %q }
driver "terraform" {
  binary = %q
  required_providers { device = { source = "lockstep.test/test/device" } }
}
terraform_provider "device" { url = %q }
%s`, host.port, host.address, testenv.Program(w.t, host.engine), w.device.URL, strings.Join(parts, "\n")))
}

func (w *world) sleepUpTo(most time.Duration) {
	time.Sleep(time.Duration(w.random.Int64N(int64(most))))
}

const logTime = "2006-01-02T15:04:05.000Z0700"

// note logs what the soak does.
func (w *world) note(format string, args ...any) {
	w.t.Helper()
	w.t.Log(time.Now().Format("15:04:05.000"), fmt.Sprintf(format, args...))
	w.noteQuietly(format, args...)
}

// noteQuietly is only for the evidence.
func (w *world) noteQuietly(format string, args ...any) {
	w.notes = append(w.notes, fmt.Sprintln(time.Now().Format(logTime), "soak:", fmt.Sprintf(format, args...)))
}

// keepEvidence writes one file with all that the soak did, Lockstep logged and the device was asked, if the test has failed or was slow.
func (w *world) keepEvidence() {
	if !w.t.Failed() && !w.wasSlow {
		return
	}
	lines := slices.Clone(w.notes)
	for i, p := range w.processes {
		for line := range strings.Lines(p.Stderr.String()) {
			lines = append(lines, fmt.Sprintf("%s (process %d)\n", strings.TrimSpace(line), i))
		}
	}
	for _, call := range w.writes() {
		lines = append(lines, fmt.Sprintln(call.Start.Format(logTime), "device:", call.Op, call.Name, call.Value, call.Done))
	}
	slices.Sort(lines)
	file, err := os.CreateTemp("", "lockstep-soak-*.log")
	must(w.t, err)
	_, err = file.WriteString(strings.Join(lines, ""))
	must(w.t, errors.Join(err, file.Close()))
	w.t.Log("the whole log is in", file.Name())
}
