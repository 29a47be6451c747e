//go:build soak

package e2e

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/e2e/device"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

var (
	soakSeed    = flag.Uint64("soak.seed", 0, "the schedule's seed; 0 picks one")
	soakFaults  = flag.Int("soak.faults", 200, "how many faults to inject")
	soakTime    = flag.Duration("soak.time", 0, "stop injecting after this long, if it is set")
	soakOnly    = flag.String("soak.only", "", "inject only the faults whose names match this regexp, each as often")
	soakMembers = flag.Int("soak.members", 3, "the size of the cluster; 1 is a single daemon")
)

// Each of these has a task of its name. An instance's ID begins with its service, and is never used again.
const (
	plainService   = "plain"
	orderedService = "ordered" // is drained, damped and quarantined, behind the task "rule"
	guardedService = "guarded"
)

var soakServices = []string{plainService, orderedService, guardedService}

const soakRules = `
key_prefix "" { policy = "write" }
session_prefix "" { policy = "write" }
service_prefix "" { policy = "read" }
node_prefix "" { policy = "read" }
`

// soak is a site under a schedule of faults, with the truth that its device is judged by.
type soak struct {
	*site
	random   *rand.Rand
	proxy    *testenv.Proxy
	daemons  []*daemon
	ended    []*daemon
	setRules func(string)
	basic    bool // it uses only what the first release has

	live    map[string]testenv.Instance
	died    map[string]time.Time
	moves   map[string]int // of each ordered instance, which leaves its device for one
	made    int            // instances
	edits   int
	persons map[string]int // decisions that were needed, by the hold's code and the fault before it
}

func newSoak(t *testing.T) *soak {
	seed := *soakSeed
	if seed == 0 {
		seed = rand.Uint64N(1e9) + 1
	}
	t.Logf("to repeat the schedule: make soak SOAK='-soak.seed=%d -soak.members=%d'", seed, *soakMembers)
	s := &soak{
		site: siteOn(t, testenv.StartCluster(t, 1, testenv.WithACLs)[0], device.Start(t)), random: rand.New(rand.NewPCG(seed, 0)),
		live: map[string]testenv.Instance{}, died: map[string]time.Time{}, moves: map[string]int{}, persons: map[string]int{},
	}
	t.Cleanup(s.keepEvidence)
	s.proxy = s.proxied()
	s.device.NameIDs(true) // or else a create that is cut off needs a person, as TestBench/kills shows
	s.issueToken()
	s.calm()
	for _, service := range soakServices {
		s.register(testenv.Instance{Service: service, ID: service + "-keep", Node: "annex", Port: 80})
	}
	return s
}

func (s *soak) startDaemons(program string) {
	for i := range *soakMembers {
		host := siteOn(s.t, s.consul, s.device)
		host.address, host.program, host.newHost = s.address, program, true
		host.write("firewall/main.tf", firewallModule)
		s.configureHost(i, host)
		s.daemons = append(s.daemons, host.start())
	}
	s.settle("the start")
}

// TestSoak injects faults by a seeded schedule, and judges by the device.
func TestSoak(t *testing.T) {
	s := newSoak(t)
	s.startDaemons(s.program)
	var schedule []fault
	for _, f := range s.faults() {
		if *soakOnly == "" {
			schedule = append(schedule, slices.Repeat([]fault{f}, f.weight)...)
		} else if regexp.MustCompile(*soakOnly).MatchString(f.name) {
			schedule = append(schedule, f)
		}
	}
	counts, begun := map[string]int{}, time.Now()
	for n := 1; n <= *soakFaults && (*soakTime == 0 || time.Since(begun) < *soakTime); n++ {
		s.churn()
		s.pause(500 * time.Millisecond)
		f := schedule[s.random.IntN(len(schedule))]
		t.Logf("%s fault %d: %s", time.Now().Format("15:04:05.000"), n, f.name)
		counts[f.name]++
		f.inject()
		if n%10 == 0 {
			s.settle("other faults")
		}
	}
	s.settle("other faults")
	s.checkBounds()
	t.Logf("faults: %v", counts)
	s.report()
}

// TestUpgradeUnderLoad rolls a cluster of the first release, member by member.
func TestUpgradeUnderLoad(t *testing.T) {
	const release = "17abe5a7eb29dee3bd3a2140c9b3dd6a690a2eb7"
	source := t.TempDir()
	build := exec.CommandContext(t.Context(), "sh", "-c", `git -C .. archive "$0" | tar -x -C "$1" && go build -C "$1" -o lockstep ./cmd/lockstep`, release, source)
	output, err := build.CombinedOutput()
	must(t, holds(err == nil, "building the release: %v\n%s", err, output))

	s := newSoak(t)
	s.basic = true
	s.startDaemons(filepath.Join(source, "lockstep"))
	load := func() {
		for range 20 {
			s.churn()
			s.pause(500 * time.Millisecond)
		}
	}
	for i, old := range s.daemons {
		load()
		old.stop()
		load()
		old.program = s.program
		s.daemons[i] = old.start()
		load()
		s.settle("the upgrade")
		equal(t, "whether the configurations differ", get[api.Cluster](s.daemons[i], "/v1/status/cluster").ConfigsDiffer, false)
	}
	equal(t, "decisions", s.persons, map[string]int{})
	s.report()
}

// keepEvidence writes one file with all that the daemons logged and the device was asked, if the test has failed.
func (s *soak) keepEvidence() {
	if !s.t.Failed() {
		return
	}
	var lines []string
	for _, d := range slices.Concat(s.ended, s.daemons) {
		for line := range strings.Lines(d.Output()) {
			lines = append(lines, fmt.Sprintf("%s (port %d)\n", strings.TrimSpace(line), d.port))
		}
	}
	for _, call := range s.device.Calls("create", "update", "delete") {
		lines = append(lines, fmt.Sprintln(call.Start.Format("2006-01-02T15:04:05.000Z0700"), "device:", call.Op, call.Name, call.Value, call.Done))
	}
	slices.Sort(lines)
	file, err := os.CreateTemp("", "lockstep-soak-*.log")
	must(s.t, err)
	_, err = file.WriteString(strings.Join(lines, ""))
	must(s.t, errors.Join(err, file.Close()))
	s.t.Log("the whole log is in", file.Name())
}

func (s *soak) report() {
	s.t.Logf("%d creates, %d updates and %d deletes reached the device; a person was needed for: %v",
		s.device.Done("create"), s.device.Done("update"), s.device.Done("delete"), s.persons)
}

func (s *soak) pause(most time.Duration) { time.Sleep(time.Duration(s.random.Int64N(int64(most)))) }

func (s *soak) issueToken() {
	var token string
	token, s.setRules = s.consul.Token(soakRules)
	s.write("token", token)
}

func (s *soak) configureHost(i int, host *site) {
	parts := []string{
		fmt.Sprintf(`id = "host-%d"`, i), fmt.Sprintf(`consul { token_file = %q }`, s.path("token")),
		`history = 20`, `shutdown_timeout = "40s"`, `retry { max = "2s" }`, `lock { session_ttl = "10s" }`,
		pool(plainService, fmt.Sprintf(`description = "edit %d"`, s.edits)),
	}
	if *soakMembers > 1 {
		parts = append(parts, inCluster)
	}
	if s.basic {
		parts = append(parts, pool(orderedService), pool(guardedService))
	} else {
		parts = append(parts, pool(guardedService, `guard { max_destroy = 5 }`),
			pool(orderedService, `depends_on = ["rule"]`, `instances { stable_for = "1s", drain = "1s", on_error = "quarantine" }`),
			task("rule", "./firewall", `providers = ["device"]`, fmt.Sprintf(`condition "services" { names = [%q] }`, orderedService)))
	}
	host.configure(parts...)
}

func (s *soak) register(i testenv.Instance) {
	s.live[i.ID] = i
	s.consul.Register(i)
}

// add registers a new instance. A mark in its ID says that it is of a special kind.
func (s *soak) add(service, mark string) testenv.Instance {
	s.made++
	i := testenv.Instance{Service: service, ID: fmt.Sprint(service, "-", mark, s.made), Port: 80}
	s.register(i)
	return i
}

func (s *soak) remove(id string) {
	s.died[id] = time.Now()
	delete(s.live, id)
	s.consul.Remove(id)
}

// churn adds, moves and removes a few instances, and keeps each pool small.
func (s *soak) churn() {
	for range 1 + s.random.IntN(3) {
		service := soakServices[s.random.IntN(len(soakServices))]
		ids := slices.DeleteFunc(slices.Sorted(maps.Keys(s.live)), func(id string) bool { return s.live[id].Service != service || s.live[id].Node != "" })
		switch n := s.random.IntN(4); {
		case n >= len(ids):
			s.add(service, "")
		case s.random.IntN(3) == 0:
			moved := s.live[ids[n]]
			moved.Port = 1 + s.random.IntN(9000)
			s.register(moved)
			if service == orderedService && !s.basic {
				s.moves[moved.ID]++
			}
		default:
			s.remove(ids[n])
		}
	}
}
