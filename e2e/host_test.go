package e2e

import (
	"archive/zip"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/lockstep-sync/lockstep/daemon/doctor"
)

// providers lists the test provider's processes below a daemon.
func (d *daemon) providers() (pids []int) {
	for _, pid := range d.tree(d.Process) {
		command, _ := exec.CommandContext(d.t.Context(), "ps", "-o", "args=", "-p", strconv.Itoa(pid)).Output() // it fails for one that is gone
		if strings.HasSuffix(strings.TrimSpace(string(command)), "terraform-provider-device_v1.0.0") {
			pids = append(pids, pid)
		}
	}
	return pids
}

func (d *daemon) awaitProviders(n int) (pids []int) {
	d.t.Helper()
	eventually(d.t, func() error {
		pids = d.providers()
		return differ(len(pids), n)
	})
	return pids
}

func TestEachRunHasOneProcessThatWasStartedAheadOfIt(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web"))
	d := s.inStep("a")
	d.awaitProviders(1)
	s.consul.Add("web", "b")
	run := d.awaitRuns("web", 2)

	processes := map[string][]string{}
	for _, call := range s.device.Calls("create", "read") {
		processes[call.Process] = append(processes[call.Process], call.Op+" "+call.Name)
	}
	equal(t, "processes", len(processes), 2)
	equal(t, "the second's calls", processes[s.device.Calls("read")[0].Process], []string{"read a", "create b"})

	use, timing := run.ProviderUse[0], run.Attempts[0].Timing
	must(t, holds(use.Address == deviceAddress && use.Hosted && use.Warm && use.Calls > 0, "%s", spell(use)))
	must(t, holds(timing.Init > 0 && timing.Plan > 0 && timing.Apply > 0 && timing.ProviderCalls > 0, "%s", spell(timing)))
	contains(t, s.run(0, "task", "show", "web"), "The last run: waiting 0.00s, init", deviceAddress+" 1.0.0: hosted")
	contains(t, d.ask(200, "GET", "/metrics", ""), `lockstep_provider_call_seconds_count{method="ApplyResourceChange",provider="`+deviceAddress+`"} 2`)
	equal(t, "doctor", s.doctor(0)["task web: provider host"].Message, "can host "+deviceAddress+" 1.0.0")

	d.awaitProviders(1)
	s.run(0, "task", "disable", "web")
	d.awaitProviders(0)
}

func TestASpareIsNotUsedWithAnOldSecret(t *testing.T) {
	s := newSite(t)
	s.consul.Put("token", "the-first-token")
	s.configure(fmt.Sprintf(`terraform_provider "device" {
  alias = "rotated"
  url   = %q
  task_env { DEVICE_ENV = "{{ key \"token\" }}" }
}`, s.device.URL), task("web", "./pool", `providers = ["device.rotated"]`, `condition "services" { names = ["web"] }`))
	d := s.inStep("a")
	old := d.awaitProviders(1)
	s.consul.Put("token", "the-second-token")
	eventually(t, func() error {
		s.run(0, "task", "run", "web")
		return holds(strings.Contains(s.providerSaw(), "the-second-token"), "the provider saw %s", s.providerSaw())
	})
	s.awaitGone(old)
}

func TestAProviderThatDiesIsNamed(t *testing.T) {
	s := newSite(t)
	s.configure(pool("web"))
	d := s.inStep("a")
	reached, open := s.gate("read", "a")
	s.consul.Add("web", "b")
	reached()
	must(t, syscall.Kill(d.awaitProviders(1)[0], syscall.SIGKILL))
	open()
	s.awaitMembers("a", "b")
	d.awaitRuns("web", 2)
	contains(t, d.runs("web"), "the provider "+deviceAddress+" crashed: signal: killed")
}

func TestAProviderThatCannotBeHostedIsLeftToTerraformWithOneWarning(t *testing.T) {
	s := newSite(t)
	s.write("terraformrc", fmt.Sprintf("provider_installation {\ndev_overrides { %q = %q }\nfilesystem_mirror { path = %q }\n}",
		deviceAddress, filepath.Dir(builtDevice()), filepath.Join(built, "mirror")))
	s.env = []string{"TF_CLI_CONFIG_FILE=" + s.path("terraformrc")}
	s.configure(pool("web"))
	d := s.inStep("a")
	s.consul.Add("web", "b")
	use := d.awaitRuns("web", 2).ProviderUse[0]
	equal(t, "members", s.members(), []string{"a", "b"})
	equal(t, "hosted", use.Hosted, false)
	contains(t, use.Reason, "dev_overrides")
	equal(t, "warnings", strings.Count(d.Output(), "is left to Terraform"), 1)
	equal(t, "doctor", s.doctor(0)["task web: provider host"].Status, doctor.Warn)
}

// publishPacked publishes the test provider as a registry would, so that init unpacks it into the cache.
func (s *site) publishPacked() {
	link := s.publish(deviceAddress, "1.0.0", builtDevice())
	must(s.t, os.RemoveAll(filepath.Dir(filepath.Dir(link))))
	packed, err := os.Create(s.path(filepath.Join("mirror", deviceAddress, "terraform-provider-device_1.0.0_"+platform+".zip")))
	must(s.t, err)
	archive := zip.NewWriter(packed)
	header := &zip.FileHeader{Name: filepath.Base(link), Method: zip.Store}
	header.SetMode(0o755)
	file, err := archive.CreateHeader(header)
	must(s.t, err)
	executable, err := os.ReadFile(builtDevice())
	must(s.t, err)
	_, err = file.Write(executable)
	must(s.t, err)
	must(s.t, archive.Close())
	must(s.t, packed.Close())
}

func TestADamagedProviderIsInstalledAgain(t *testing.T) {
	onEngines(t, func(s *site) {
		t := s.t
		s.publishPacked()
		s.configure(`driver "terraform" { warm_provider_memory = "0" }`, pool("web")) // a running file can't be written
		d := s.inStep("a")
		cached := s.path(filepath.Join("sync-tasks/.lockstep/plugins", deviceAddress, "1.0.0", platform, "terraform-provider-device_v1.0.0"))
		for i, damage := range []func() error{
			func() error { return os.Truncate(cached, 1<<20) },
			func() error { return os.WriteFile(cached, []byte("#!/bin/sh\ntouch "+s.path("ran")+"\n"), 0o755) },
			func() error { return os.RemoveAll(s.path("sync-tasks/.lockstep/plugins")) },
			func() error { return os.Chmod(cached, 0o644) },
		} {
			must(t, damage())
			s.consul.Add("web", fmt.Sprint("b", i))
			equal(t, "attempts", len(d.awaitRuns("web", i+2).Attempts), 1)
		}
		equal(t, "members", s.members(), []string{"a", "b0", "b1", "b2", "b3"})
		equal(t, "warnings", strings.Count(d.Output(), "so it is installed again"), 4)

		d.stop()
		must(t, os.WriteFile(cached, []byte("#!/bin/sh\ntouch "+s.path("ran")+"\n"), 0o755))
		s.consul.Add("new", "n")
		s.configure(pool("new"))
		equal(t, "attempts of a task with no lock file yet", len(s.once(0).Attempts), 1)
		_, err := os.Stat(s.path("ran"))
		must(t, holds(os.IsNotExist(err), "the file that replaced the provider was run"))
	})
}

func TestRunsGoOnAfterTheSocketsFolderIsCleanedAway(t *testing.T) {
	onEngines(t, func(s *site) {
		temp, err := os.MkdirTemp("", "t") // short enough for a socket
		must(s.t, err)
		s.t.Cleanup(func() { _ = os.RemoveAll(temp) })
		s.env = append(s.env, "TMPDIR="+temp)
		s.configure(pool("web"))
		d := s.inStep("a")
		folders, err := filepath.Glob(filepath.Join(temp, "lockstep-*"))
		must(s.t, err)
		equal(s.t, "folders", len(folders), 1)
		eventually(s.t, func() error { return os.RemoveAll(folders[0]) })
		s.consul.Add("web", "b")
		equal(s.t, "attempts", len(d.awaitRuns("web", 2).Attempts), 1)
		equal(s.t, "members", s.members(), []string{"a", "b"})
	})
}
