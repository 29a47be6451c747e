package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/lockstep-sync/lockstep/internal/testenv"
)

// engineRecord is where Lockstep notes an engine's version and the result of its probe for checkpoints.
const engineRecord = "sync-tasks/.lockstep/engine.json"

// engineRecords has the content of that file for each engine.
var engineRecords = struct {
	sync.Mutex
	byEngine map[string]string
}{byEngine: map[string]string{}}

// skipProbe gives the site the record of a host that has met its engine before. That saves
// three runs of Terraform, which are a quarter of most tests' work.
func (s *site) skipProbe() {
	s.t.Helper()
	if s.newHost || s.read(engineRecord) != "" {
		return
	}
	record := s.probeOnce()
	must(s.t, os.MkdirAll(filepath.Dir(s.path(engineRecord)), 0o700))
	must(s.t, os.WriteFile(s.path(engineRecord), []byte(record), 0o600))
}

// probeOnce has doctor make the record, in a folder of its own and with no Consul.
func (s *site) probeOnce() string {
	s.t.Helper()
	engineRecords.Lock()
	defer engineRecords.Unlock()
	if engineRecords.byEngine[s.engine] == "" {
		host := &site{t: s.t, dir: s.t.TempDir(), program: filepath.Join(built, "lockstep")}
		host.write(engineRecord, "")
		host.write("lockstep.hcl", fmt.Sprintf("consul { address = %q }\ndriver \"terraform\" { binary = %q }",
			testenv.Address(testenv.Port(s.t)), testenv.Program(s.t, s.engine)))
		report := host.run(11, "doctor")
		engineRecords.byEngine[s.engine] = host.read(engineRecord)
		must(s.t, holds(host.read(engineRecord) != "", "doctor has left no record of the engine:\n%s", report))
	}
	return engineRecords.byEngine[s.engine]
}
