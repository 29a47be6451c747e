package providerhost

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/lockstep-sync/lockstep/internal/testenv"
)

const probeAddress = "lockstep.test/test/probe"

var (
	engines = []string{"terraform", "tofu", "terraform-1.5.7", "terraform-0.13.7"}
	mirror  string // of the providers that are built here
	must    = testenv.Must
)

func TestMain(m *testing.M) {
	if dir := os.Getenv(daemonVariable); dir != "" {
		actAsDaemon(dir)
	}
	var err error
	if mirror, err = os.MkdirTemp("", "mirror"); err != nil {
		panic(err)
	}
	code := m.Run()
	_ = os.RemoveAll(mirror)
	os.Exit(code)
}

var buildProviders = sync.OnceValue(func() error {
	for name, source := range map[string]string{"probe": "./probe", "device": filepath.Join(testenv.Root(), "e2e/provider")} {
		executable := filepath.Join(mirror, "lockstep.test/test", name, "1.0.0", platform, "terraform-provider-"+name+"_v1.0.0")
		if output, err := exec.Command("go", "build", "-ldflags=-s -w", "-o", executable, source).CombinedOutput(); err != nil {
			return fmt.Errorf("building %s: %w\n%s", source, err, output)
		}
	}
	return nil
})

const requireProbe = `terraform {
  required_providers {
    probe = { source = "lockstep.test/test/probe" }
  }
}
`

// workspace is a root module, and an engine to run in it.
type workspace struct {
	t       *testing.T
	engine  string
	folder  Folder
	journal string         // the folder of the probe's journal
	output  testenv.Buffer // of its hosted providers
}

// newWorkspace writes files, and runs init.
func newWorkspace(t *testing.T, engine string, files map[string]string) *workspace {
	t.Helper()
	must(t, buildProviders())
	home := t.TempDir()
	w := &workspace{t: t, engine: testenv.Program(t, engine), journal: home}
	w.folder = Folder{Dir: t.TempDir(), Env: []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + home, "CHECKPOINT_DISABLE=1", "TF_DISABLE_PLUGIN_TLS=1",
		"TF_CLI_CONFIG_FILE=" + filepath.Join(home, "rc"), "PROBE_JOURNAL=" + w.journal,
	}}
	writeFiles(t, home, map[string]string{"rc": fmt.Sprintf(
		"provider_installation {\n filesystem_mirror { path = %q }\n filesystem_mirror { path = %q }\n}\n", mirror, localMirror(t))})
	writeFiles(t, w.folder.Dir, files)

	var about struct {
		Version string `json:"terraform_version"`
	}
	must(t, json.Unmarshal([]byte(w.plain("version", "-json")), &about))
	w.folder.Engine = terraformAt(about.Version)
	if engine == "tofu" {
		w.folder.Engine.Name = "OpenTofu"
	}
	if !w.folder.Engine.AtLeast("1.1.0") {
		w.setenv("PROBE_PROTOCOL=5")
	}
	w.plain("init")
	return w
}

// probeWorkspace has one resource of the probe, and the default Terraform.
func probeWorkspace(t *testing.T, name string) *workspace {
	t.Helper()
	return newWorkspace(t, "terraform", map[string]string{"main.tf": requireProbe + fmt.Sprintf(`resource "probe_thing" "a" { name = %q }`, name)})
}

// localMirror holds the real local provider, under both engines' registries.
func localMirror(t *testing.T) string {
	executable, err := filepath.EvalSymlinks(testenv.Program(t, "terraform-provider-local_v2.9.0"))
	must(t, err)
	dir := t.TempDir()
	for _, registry := range []string{"registry.terraform.io", "registry.opentofu.org"} {
		place := filepath.Join(dir, registry, "hashicorp/local/2.9.0", platform)
		must(t, os.MkdirAll(place, 0o700))
		must(t, os.Symlink(executable, filepath.Join(place, "terraform-provider-local_v2.9.0")))
	}
	return dir
}

func writeFiles(t *testing.T, dir string, files map[string]string) {
	t.Helper()
	for name, text := range files {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o700))
	}
}

func newHost(t *testing.T, options Options) *Host {
	options.CacheDir = cmp.Or(options.CacheDir, t.TempDir())
	h := New(options)
	t.Cleanup(h.Close)
	return h
}

func (w *workspace) setenv(entries ...string) { w.folder.Env = slices.Concat(w.folder.Env, entries) }

func (w *workspace) command(s *Session, args ...string) *exec.Cmd {
	w.t.Helper()
	cmd := exec.CommandContext(w.t.Context(), w.engine, args...)
	cmd.Dir, cmd.Env = w.folder.Dir, slices.Clone(w.folder.Env)
	if s != nil {
		extra, err := s.Env(w.types())
		must(w.t, err)
		cmd.Env = append(cmd.Env, extra...)
	}
	return cmd
}

func (w *workspace) try(s *Session, args ...string) (string, error) {
	output, err := w.command(s, args...).CombinedOutput()
	return string(output), err
}

func (w *workspace) run(s *Session, args ...string) string {
	w.t.Helper()
	output, err := w.try(s, args...)
	if err != nil {
		w.t.Fatalf("%v: %v\n%s\n%s", args, err, output, w.output.String())
	}
	return output
}

func (w *workspace) plain(args ...string) string {
	w.t.Helper()
	return w.run(nil, args...)
}

var apply = []string{"apply", "-auto-approve", "-no-color"}

func (w *workspace) types() []string {
	var types []string
	for _, r := range w.resources() {
		types = append(types, r.Type)
	}
	return types
}

// open opens a session for the workspace as it is now.
func (w *workspace) open(h *Host, run Run) *Session {
	w.t.Helper()
	run.Folder, run.Output = w.folder, &w.output
	s, err := h.Open(w.t.Context(), run)
	must(w.t, err)
	w.t.Cleanup(func() { s.Close() })
	return s
}

// hosted runs one command in a session of its own, in which all is hosted.
func (w *workspace) hosted(h *Host, args ...string) (string, Report) {
	w.t.Helper()
	s := w.open(h, Run{})
	if all := s.Providers(); len(all) == 0 || slices.ContainsFunc(all, func(p Provider) bool { return !p.Hosted }) {
		w.t.Fatalf("not all are hosted: %+v", all)
	}
	output, report := w.run(s, args...), s.Close()
	if len(report.Calls) == 0 {
		w.t.Fatal("the engine did not use the host")
	}
	return output, report
}

type stateResource struct {
	Module, Mode, Type, Name, Provider string
	Instances                          []map[string]any
}

func (w *workspace) resources() []stateResource {
	var state struct{ Resources []stateResource }
	if text, err := os.ReadFile(w.folder.resolve("terraform.tfstate")); err == nil {
		must(w.t, json.Unmarshal(text, &state))
	}
	return state.Resources
}

// seen returns what the probe's process had seen when it made each resource.
func (w *workspace) seen() map[string]any {
	seen := map[string]any{}
	for _, r := range w.resources() {
		if attributes := r.Instances[0]["attributes"].(map[string]any); attributes["seen"] != nil {
			seen[r.Name] = attributes["seen"]
		}
	}
	return seen
}

type event struct {
	pid    int
	detail string
}

// events returns the probe's journal entries of one kind.
func (w *workspace) events(kind string) (found []event) {
	text, _ := os.ReadFile(filepath.Join(w.journal, "journal"))
	for line := range strings.Lines(string(text)) {
		if parts := strings.SplitN(strings.TrimSuffix(line, "\n"), " ", 3); parts[0] == kind {
			pid, _ := strconv.Atoi(parts[1])
			found = append(found, event{pid, parts[2]})
		}
	}
	return found
}

func (w *workspace) await(kind string, count int) []event {
	w.t.Helper()
	testenv.Eventually(w.t, func() error {
		if got := len(w.events(kind)); got < count {
			return fmt.Errorf("%d events %q, want %d", got, kind, count)
		}
		return nil
	})
	return w.events(kind)
}

func alive(t *testing.T, pid int) bool {
	state, _ := exec.CommandContext(t.Context(), "ps", "-o", "stat=", "-p", strconv.Itoa(pid)).Output()
	return len(state) > 0 && !strings.Contains(string(state), "Z")
}

func awaitDeath(t *testing.T, pid int) {
	t.Helper()
	testenv.Eventually(t, func() error {
		if alive(t, pid) {
			return fmt.Errorf("process %d lives", pid)
		}
		return nil
	})
}

func count(report Report, method string) (n int) {
	for _, total := range report.Calls {
		if total.Call.Method == method {
			n += total.Count
		}
	}
	return n
}

func contains(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, part := range wanted {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}
