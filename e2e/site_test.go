package e2e

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/e2e/device"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

var (
	must       = testenv.Must
	eventually = testenv.Eventually
)

var unhosted = flag.Bool("unhosted", false, "run every test with provider_host = false")

const deviceProvider = `
terraform {
  required_providers {
    device = { source = "lockstep.test/test/device" }
  }
}
variable "services" { type = any }
`

// poolModule keeps one object on the device for each instance, named by its ID.
const poolModule = deviceProvider + `
resource "device_object" "member" {
  for_each = { for s in var.services : s.id => s }
  name     = each.key
  value    = "${each.value.address}:${each.value.port}"
}
`

// echoModule needs no provider, and puts all that it is given into the state.
const echoModule = `
variable "services" { type = any }
variable "catalog_services" { default = null }
variable "consul_kv" { default = null }
variable "extra" { default = null }
resource "terraform_data" "echo" {
  input = jsonencode({ services = var.services, catalog_services = var.catalog_services, consul_kv = var.consul_kv, extra = var.extra })
}
`

// site is an operator's host: a folder with configuration and modules, and the
// Consul and the device that it talks to.
type site struct {
	t        *testing.T
	dir      string
	consul   *testenv.Consul
	device   *device.Device
	address  string // of Consul, as configured
	program  string // Lockstep's binary
	engine   string
	unhosted bool // provider_host is false
	newHost  bool // Lockstep makes its working folder, and probes the engine
	port     int
	env      []string
}

// newSite starts a parallel test with a Consul of its own.
func newSite(t *testing.T, consulConfig ...string) *site {
	t.Parallel()
	return siteOn(t, testenv.StartConsul(t, consulConfig...), device.Start(t))
}

func siteOn(t *testing.T, consul *testenv.Consul, d *device.Device) *site {
	s := &site{t: t, dir: t.TempDir(), consul: consul, device: d, address: consul.Address, program: filepath.Join(built, "lockstep"), engine: "terraform", unhosted: *unhosted, port: testenv.Port(t)}
	s.write("pool/main.tf", poolModule)
	s.write("echo/main.tf", echoModule)
	return s
}

// onEngines runs a test on Terraform. With the tag "full" it also runs it on OpenTofu, on the given
// engines, and once more with the provider host off, behind a current Consul.
func onEngines(t *testing.T, test func(*site), engines ...string) {
	t.Parallel()
	for _, engine := range testenv.Engines(append([]string{"terraform", "tofu"}, engines...)...) {
		t.Run(engine, func(t *testing.T) {
			s := newSite(t)
			s.engine = engine
			test(s)
		})
	}
	if testenv.Full {
		t.Run("unhosted", func(t *testing.T) {
			s := newSite(t)
			s.unhosted = true
			s.behindCurrentConsul()
			test(s)
		})
	}
}

// proxied puts a proxy between Lockstep and Consul.
func (s *site) proxied() *testenv.Proxy {
	proxy := testenv.StartProxy(s.t, s.consul.Address)
	s.address, s.env = "http://"+proxy.Address, slices.DeleteFunc(s.env, func(entry string) bool { return strings.HasPrefix(entry, "CONSUL_") })
	s.write("conf/0-current.hcl", "") // it takes the place of a current Consul
	return proxy
}

func (s *site) path(name string) string { return filepath.Join(s.dir, name) }

func (s *site) write(name, content string) {
	s.t.Helper()
	must(s.t, os.MkdirAll(filepath.Dir(s.path(name)), 0o755))
	must(s.t, os.WriteFile(s.path(name), []byte(content), 0o755))
}

func (s *site) read(name string) string {
	content, _ := os.ReadFile(s.path(name)) // a missing file reads as empty
	return string(content)
}

// configure writes the configuration: settings that keep tests quick, and then parts.
func (s *site) configure(parts ...string) {
	s.write("conf/1-base.hcl", fmt.Sprintf(`
port = %d
buffer_period { enabled = false }
retry { min = "100ms" }
consul {
  address = %q
  service_registration { enabled = false }
}
driver "terraform" {
  binary     = %q
  plugin_tls = false
  required_providers { device = { source = "lockstep.test/test/device" } }
}
terraform_provider "device" { url = %q }
`, s.port, s.address, testenv.Program(s.t, s.engine), s.device.URL))
	if s.unhosted {
		parts = append(parts, "provider_host = false")
	}
	s.write("conf/2-test.hcl", strings.Join(parts, "\n"))
}

// pool is a task that follows the service of its own name onto the device.
func pool(name string, settings ...string) string {
	return task(name, "./pool", append(settings, `providers = ["device"]`, fmt.Sprintf(`condition "services" { names = [%q] }`, name))...)
}

func task(name, module string, settings ...string) string {
	return fmt.Sprintf("task {\nname = %q\nmodule = %q\n%s\n}\n", name, module, strings.Join(settings, "\n"))
}

func (s *site) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...) //nolint:noctx // testenv.Start ends it
	cmd.Dir = s.dir
	cmd.Env = append([]string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + s.dir, "CHECKPOINT_DISABLE=1", "GORACE=atexit_sleep_ms=0", "TMPDIR=" + built,
		"TF_CLI_CONFIG_FILE=" + filepath.Join(built, "terraformrc"), "CTS_ADDRESS=http://" + testenv.Address(s.port),
	}, slices.Concat(testenv.Thrift, s.env)...)
	return cmd
}

func (s *site) lockstep(args ...string) *exec.Cmd {
	return s.command(s.program, args...)
}

func (s *site) spawn(cmd *exec.Cmd) *testenv.Process {
	s.t.Helper()
	p := testenv.Start(s.t, cmd)
	s.t.Cleanup(func() {
		if output := p.Output(); strings.Contains(output, "DATA RACE") || strings.Contains(output, "panic: ") {
			s.t.Errorf("%s went wrong:\n%s", cmd, output)
		}
	})
	return p
}

// expect runs a command to its end, which must have the given exit code.
func (s *site) expect(code int, cmd *exec.Cmd) *testenv.Process {
	s.t.Helper()
	p := s.spawn(cmd)
	if got := p.Wait(); got != code {
		s.t.Fatalf("%s exited %d, want %d", cmd, got, code)
	}
	return p
}

// run runs Lockstep, and returns all that it printed.
func (s *site) run(code int, args ...string) string {
	s.t.Helper()
	return s.expect(code, s.lockstep(args...)).Output()
}

func (s *site) startOnce(args ...string) *testenv.Process {
	s.skipProbe()
	return s.spawn(s.lockstep(append([]string{"start", "-config-dir=conf", "-once", "-json"}, args...)...))
}

// once runs -once, and returns the report of the first task.
func (s *site) once(code int, args ...string) controller.Report {
	s.t.Helper()
	return s.reports(s.startOnce(args...), code)[0]
}

func (s *site) reports(p *testenv.Process, code int) []controller.Report {
	s.t.Helper()
	if got := p.Wait(); got != code {
		s.t.Fatalf("%s exited %d, want %d", p.Cmd, got, code)
	}
	var document struct{ Tasks []controller.Report }
	must(s.t, json.Unmarshal([]byte(p.Stdout.String()), &document))
	return document.Tasks
}

// terraform is a person's own command, in a folder of the site.
func (s *site) terraform(dir string, args ...string) *exec.Cmd {
	cmd := s.command(testenv.Program(s.t, s.engine), args...)
	cmd.Dir = s.path(dir)
	return cmd
}

// killTree kills a process and all that descends from it, as the death of a container does.
func (s *site) killTree(p *testenv.Process) {
	sigkill(s.tree(p))
	p.Kill()
}

func (s *site) tree(p *testenv.Process) []int {
	listing, err := exec.Command("ps", "-A", "-o", "pid=", "-o", "ppid=").Output() //nolint:noctx // a cleanup calls it too
	must(s.t, err)
	children := map[int][]int{}
	for fields := range slices.Chunk(strings.Fields(string(listing)), 2) {
		pid, _ := strconv.Atoi(fields[0])
		parent, _ := strconv.Atoi(fields[1])
		children[parent] = append(children[parent], pid)
	}
	tree := []int{p.Cmd.Process.Pid}
	for i := 0; i < len(tree); i++ {
		tree = append(tree, children[tree[i]]...)
	}
	return tree
}

func (s *site) awaitGone(pids []int) {
	s.t.Helper()
	eventually(s.t, func() error {
		for _, pid := range pids {
			state, _ := exec.CommandContext(s.t.Context(), "ps", "-o", "stat=", "-p", strconv.Itoa(pid)).Output() // it fails for one that is gone
			if state = bytes.TrimSpace(state); len(state) > 0 && state[0] != 'Z' {
				return fmt.Errorf("process %d is still running", pid)
			}
		}
		return nil
	})
}

func stateKey(task string) string { return "consul-terraform-sync/terraform-env:" + task }

type stateObject struct {
	Status     string
	Attributes struct {
		ID, Name string
		Input    struct{ Value string }
	}
}

func (s *site) rawState(task string) []byte {
	s.t.Helper()
	pair := s.consul.Get(stateKey(task))
	if pair == nil {
		return []byte("{}")
	}
	zip, err := gzip.NewReader(bytes.NewReader(pair.Value))
	must(s.t, err)
	raw, err := io.ReadAll(zip)
	must(s.t, err)
	return raw
}

// state returns the objects in a task's state in Consul, by their name attribute.
func (s *site) state(task string) map[string]stateObject {
	s.t.Helper()
	var file struct {
		Resources []struct{ Instances []stateObject }
	}
	must(s.t, json.Unmarshal(s.rawState(task), &file))
	objects := map[string]stateObject{}
	for _, resource := range file.Resources {
		for _, o := range resource.Instances {
			objects[o.Attributes.Name] = o
		}
	}
	return objects
}

// echoed is what echoModule was given.
type echoed struct {
	Services map[string]map[string]any
	Catalog  map[string][]string `json:"catalog_services"`
	KV       map[string]string   `json:"consul_kv"`
	Extra    any
}

func (s *site) echoed(task string) (e echoed) {
	s.t.Helper()
	if text := s.state(task)[""].Attributes.Input.Value; text != "" {
		must(s.t, json.Unmarshal([]byte(text), &e))
	}
	return e
}

func (s *site) members() []string { return slices.Sorted(maps.Keys(s.device.Objects())) }

// awaitMembers waits until the device has exactly these objects.
func (s *site) awaitMembers(names ...string) {
	s.t.Helper()
	eventually(s.t, func() error { return differ(s.members(), names) })
}

// gate holds the device's answers to one kind of call, until open is called.
// reached waits until the first such call has had its effect.
func (s *site) gate(op, name string) (reached, open func()) {
	opened := make(chan struct{})
	earlier := len(s.device.Calls(op))
	s.device.Inject(func(r device.Request) device.Fault {
		if r.Op == op && r.Name == name {
			return device.Fault{Until: opened}
		}
		return device.Fault{}
	})
	return func() {
		s.t.Helper()
		eventually(s.t, func() error {
			return holds(slices.ContainsFunc(s.device.Calls(op)[earlier:], func(c device.Call) bool { return c.Name == name }), "no %s of %s", op, name)
		})
	}, func() { close(opened) }
}

// holdRunAt adds an instance of web, and holds the run that follows at one kind
// of call for it, until open is called.
func (s *site) holdRunAt(op, id string) (open func()) {
	s.t.Helper()
	reached, open := s.gate(op, id)
	s.consul.Add("web", id)
	reached()
	return open
}

// refuse makes the device answer one kind of call for some objects with an error of no known kind.
func (s *site) refuse(op string, names ...string) {
	s.device.Inject(func(r device.Request) device.Fault {
		if r.Op == op && slices.Contains(names, r.Name) {
			return device.Fault{Error: "the name is reserved"}
		}
		return device.Fault{}
	})
}

// failing makes the device answer the next n calls of one kind with an error; all, if n is negative.
func (s *site) failing(op string, n int, message string) {
	s.device.Inject(func(r device.Request) device.Fault {
		if r.Op != op || n == 0 {
			return device.Fault{}
		}
		n--
		return device.Fault{Error: message}
	})
}
