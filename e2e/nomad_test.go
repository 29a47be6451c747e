//go:build full

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/lockstep-sync/lockstep/internal/testenv"
)

// nomadAgent talks to loopback only: it looks for no cloud, no Vault and no Docker.
const nomadAgent = `
data_dir             = "%s/data"
bind_addr            = "127.0.0.1"
log_level            = "WARN"
disable_update_check = true
ports {
  http = %d
  rpc  = %d
  serf = %d
}
server {
  heartbeat_grace = "1h"
}
client {
  network_interface = "lo"
  cpu_total_compute = 4000
  max_kill_timeout  = "11m"
  options {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,vault,cni,bridge,landlock,plugins_cni"
    "driver.allowlist"     = "raw_exec"
  }
  %s
}
plugin "raw_exec" {
  config {
    enabled    = true
    no_cgroups = true
  }
}
consul {
  address          = %q
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}
`

// nomad is a dev agent that can run examples/deploy/web.nomad.hcl.
type nomad struct {
	*site
	url string
}

// startNomad gives the agent so many ports for its allocations.
func (s *site) startNomad(ports int) nomad {
	// As root, Nomad would make cgroups and mounts on the host. So it runs as nobody then, who may not reach the test's folders.
	dir, err := os.MkdirTemp("/tmp", "nomad-") //nolint:usetesting // see above
	must(s.t, err)
	s.t.Cleanup(func() { _ = os.RemoveAll(dir) })
	s.buildWeb(dir)
	s.expect(0, s.command("cp", testenv.Program(s.t, "nomad"), s.program, filepath.Join(testenv.Root(), "examples/deploy/until-gone"), dir))
	api := testenv.Port(s.t)
	settings := fmt.Sprintf(nomadAgent, dir, api, testenv.Port(s.t), testenv.Port(s.t), s.dynamicPorts(ports), s.address)
	must(s.t, os.WriteFile(filepath.Join(dir, "agent.hcl"), []byte(settings), 0o644))

	cmd := s.command(filepath.Join(dir, "nomad"), "agent", "-dev", "-config", "agent.hcl")
	cmd.Dir, cmd.Env = dir, []string{"PATH=" + dir + ":/usr/bin:/bin", "HOME=" + dir, "TMPDIR=" + dir, "GORACE=atexit_sleep_ms=0"}
	if os.Geteuid() == 0 {
		const nobody = 65534
		s.expect(0, s.command("chown", "-R", fmt.Sprint(nobody), dir))
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	agent := s.spawn(cmd)
	s.t.Cleanup(func() { // its allocations have sessions of their own
		if !agent.Exited() {
			agent.Signal(syscall.SIGSTOP)
			sigkill(s.tree(agent))
		}
	})
	n := nomad{s, "http://" + testenv.Address(api)}
	n.await("nodes", "Status", "ready")
	return n
}

// dynamicPorts reserves n ports, and returns the client's settings that keep it to those.
func (s *site) dynamicPorts(n int) string {
	ports := make([]int, n)
	for i := range ports {
		ports[i] = testenv.Port(s.t)
	}
	slices.Sort(ports)
	var between []string
	for i := 1; i < n; i++ {
		between = append(between, fmt.Sprint(ports[i-1]+1, "-", ports[i]-1))
	}
	return fmt.Sprintf("min_dynamic_port = %d\nmax_dynamic_port = %d\nreserved { reserved_ports = %q }", ports[0], ports[n-1], strings.Join(between, ","))
}

func (n nomad) run(args ...string) {
	n.t.Helper()
	cmd := n.command(testenv.Program(n.t, "nomad"), args...)
	cmd.Env = append(cmd.Env, "NOMAD_ADDR="+n.url)
	n.expect(0, cmd)
}

// await waits until one field of a list of Nomad's has these values, in sorted order.
func (n nomad) await(list, field string, want ...string) {
	n.t.Helper()
	eventually(n.t, func() error {
		body, err := fetch(n.t, n.url+"/v1/"+list)
		if err != nil {
			return err
		}
		var items []map[string]any
		if err := json.Unmarshal([]byte(body), &items); err != nil {
			return fmt.Errorf("%w: %s", err, body)
		}
		var got []string
		for _, item := range items {
			got = append(got, fmt.Sprint(item[field]))
		}
		slices.Sort(got)
		return holds(slices.Equal(got, want), "the %s are %v: %s", list, got, body)
	})
}
