package providerhost

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/lockstep-sync/lockstep/e2e/device"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

func equal(t *testing.T, want, got any) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func forEachEngine(t *testing.T, names []string, test func(t *testing.T, engine string)) {
	t.Parallel()
	for _, engine := range testenv.Engines(names...) {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			test(t, engine)
		})
	}
}

func TestHostedRunsLeaveTheSameStateAsPlainOnes(t *testing.T) {
	forEachEngine(t, engines, func(t *testing.T, engine string) {
		files := map[string]string{
			"marker": "here",
			"main.tf": requireProbe + `
provider "probe" { label = "first" }
provider "probe" {
  alias = "second"
  label = "second"
}
resource "probe_thing" "a" { name = "a" }
resource "local_file" "file" {
  filename = "made"
  content  = probe_thing.a.seen
}
module "outer" {
  source    = "./outer"
  providers = { probe = probe.second }
}`,
			"outer/main.tf":            requireProbe + `module "inner" { source = "./inner" }`,
			"outer/inner/main.tf":      requireProbe + `data "probe_info" "i" {}`,
			"outer/inner/more.tf.json": `{"resource": {"probe\u005fother": {"b": {"name": "b"}}}}`,
		}
		plain, hosted, h := newWorkspace(t, engine, files), newWorkspace(t, engine, files), newHost(t, Options{})
		both := func(env string) {
			plain.setenv(env)
			hosted.setenv(env)
			plain.plain(apply...)
			hosted.hosted(h, apply...)
			equal(t, plain.resources(), hosted.resources())
		}
		both("PROBE_VALUE=old")
		equal(t, map[string]any{"a": "first/old/here", "b": "second/old/here", "i": "second/old/here"}, hosted.seen())

		// Now a type is only in the state, and a secret has been rotated.
		for _, w := range []*workspace{plain, hosted} {
			must(t, os.Remove(w.folder.resolve("outer/inner/more.tf.json")))
		}
		both("PROBE_VALUE=new")
		equal(t, map[string]any{"a": "first/old/here", "i": "second/new/here"}, hosted.seen())
		equal(t, 1, len(hosted.events("delete")))
		equal(t, len(plain.events("configure")), len(hosted.events("configure")))
		labels := map[int]string{}
		for _, e := range hosted.events("configure") {
			if was, ok := labels[e.pid]; ok && was != e.detail {
				t.Errorf("one process served %q and %q", was, e.detail)
			}
			labels[e.pid] = e.detail
		}
		// Two configurations in two runs. The refresh of 0.13 leaves one out, and so in doubt.
		if got := len(labels); got < 4 || got > 4 && hosted.folder.Engine.HasLockFile() {
			t.Errorf("%d processes were configured", got)
		}
		equal(t, len(hosted.events("start")), len(hosted.events("shutdown")))
	})
}

func TestOneProcessServesAPlanAndItsApply(t *testing.T) {
	forEachEngine(t, engines, func(t *testing.T, engine string) {
		fake := device.Start(t)
		w := newWorkspace(t, engine, map[string]string{"main.tf": fmt.Sprintf(`terraform {
  required_providers {
    edge = { source = "lockstep.test/test/device" }
  }
}
provider "edge" { url = %q }
resource "device_object" "o" {
  provider = edge
  count    = 3
  name     = "o${count.index}"
  value    = "v"
}`, fake.URL)})
		var observed atomic.Int64
		s := w.open(newHost(t, Options{Observe: func(call Call, _ time.Duration) {
			if call == (Call{Provider: "lockstep.test/test/device", Method: "ApplyResourceChange", Effect: Changes}) {
				observed.Add(1)
			}
		}}), Run{})
		w.run(s, "plan", "-out=plan")
		w.run(s, "apply", "plan")
		report := s.Close()

		equal(t, map[string]string{"o0": "v", "o1": "v", "o2": "v"}, fake.Objects())
		processes := map[string]bool{}
		for _, call := range fake.Calls("configure", "create") {
			processes[call.Process] = true
		}
		equal(t, 1, len(processes))
		equal(t, len(fake.Calls("configure")), count(report, "ConfigureProvider"))
		equal(t, []int{3, 3}, []int{count(report, "ApplyResourceChange"), int(observed.Load())})
		if report.Busy <= 0 || len(report.Crashes) > 0 {
			t.Errorf("the report is %+v", report)
		}
	})
}

func TestAliasesWithEqualArgumentsShareNoProcess(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, "terraform", map[string]string{"main.tf": requireProbe + `
provider "probe" { label = "same" }
provider "probe" {
  alias = "twin"
  label = "same"
}
resource "probe_thing" "a" { name = "a" }
resource "probe_thing" "b" {
  provider = probe.twin
  name     = probe_thing.a.name
}`})
	w.hosted(newHost(t, Options{}), apply...)
	if creates := w.events("create"); creates[0].pid == creates[1].pid {
		t.Errorf("one process made both: %v", creates)
	}
}

func TestNewerKindsOfBlockWork(t *testing.T) {
	forEachEngine(t, []string{"terraform", "tofu"}, func(t *testing.T, engine string) {
		name := map[string]string{"terraform": "main.tf", "tofu": "main.tofu"}[engine]
		w := newWorkspace(t, engine, map[string]string{name: requireProbe + `
resource "probe_thing" "a" { name = provider::probe::shout("quiet") }
ephemeral "probe_lease" "l" {}
import {
  to = probe_other.imported
  id = "old"
}
resource "probe_other" "imported" { name = "old" }
check "c" {
  data "probe_info" "i" {}
  assert {
    condition     = data.probe_info.i.seen == "//"
    error_message = "unexpected"
  }
}`})
		h := newHost(t, Options{})
		output, report := w.hosted(h, apply...)
		contains(t, output, "1 imported, 1 added")
		equal(t, "QUIET", w.events("create")[0].detail)
		if len(w.events("open")) == 0 || count(report, "ReadDataSource") == 0 || strings.Contains(output, "Warning") {
			t.Errorf("the ephemeral resource or the check was not run:\n%s", output)
		}

		writeFiles(t, w.folder.Dir, map[string]string{name: requireProbe + `
moved {
  from = probe_thing.a
  to   = probe_thing.b
}
resource "probe_thing" "b" { name = "QUIET" }
removed {
  from = probe_other.imported
  lifecycle { destroy = false }
}`})
		output, _ = w.hosted(h, apply...)
		contains(t, output, "0 added, 0 changed, 0 destroyed")
		equal(t, map[string]any{"b": "//"}, w.seen())
	})
}

// connect connects to a provider as Terraform would.
func connect(socket string) (*grpc.ClientConn, error) {
	return grpc.NewClient("unix:"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.ForceCodec(rawCodec{})))
}

func socketOf(t *testing.T, s *Session) string {
	text, err := s.reattach()
	must(t, err)
	var entries map[string]struct{ Addr struct{ String string } }
	must(t, json.Unmarshal([]byte(text), &entries))
	return entries[probeAddress].Addr.String
}

func TestStreamsAndUnknownMethodsAreRelayed(t *testing.T) {
	t.Parallel()
	conn, err := connect(socketOf(t, probeWorkspace(t, "a").open(newHost(t, Options{}), Run{})))
	must(t, err)
	defer conn.Close()
	stream, err := conn.NewStream(t.Context(), &grpc.StreamDesc{ServerStreams: true}, "/tfplugin6.Provider/InvokeAction")
	must(t, err)
	must(t, stream.SendMsg(message(1, "probe_countdown", 2, message(1, "\x80"))))
	must(t, stream.CloseSend())
	var progress []string
	for err == nil {
		var event []byte
		if err = stream.RecvMsg(&event); err == nil {
			progress = append(progress, string(fieldOf(fieldOf(event, 1).bytes, 1).bytes))
		}
	}
	equal(t, []string{"three", "two", "one", ""}, progress)
	if !errors.Is(err, io.EOF) {
		t.Errorf("the stream ended with %v", err)
	}
	equal(t, codes.Unimplemented, status.Code(conn.Invoke(t.Context(), "/tfplugin6.Provider/Teleport", []byte{}, new([]byte))))
}

func TestTheSchemaIsCutToTheTypesInUse(t *testing.T) {
	t.Parallel()
	w, h := probeWorkspace(t, "a"), newHost(t, Options{})
	s := w.open(h, Run{})
	schema := func(stateTypes ...string) string {
		env, err := s.Env(stateTypes)
		must(t, err)
		cmd := w.command(nil, "providers", "schema", "-json")
		cmd.Env = append(cmd.Env, env...)
		output, err := cmd.Output()
		must(t, err)
		return string(output)
	}
	if cut := schema(); !strings.Contains(cut, "probe_thing") || strings.Contains(cut, "probe_unused") {
		t.Errorf("not cut to the type in use: %s", cut)
	}
	if cut := schema("probe_unused"); !strings.Contains(cut, "probe_unused") || strings.Contains(cut, "probe_other") {
		t.Errorf("not cut to the types of the configuration and the state: %s", cut)
	}
	equal(t, w.plain("providers", "schema", "-json"), schema("probe_other", "probe_unused", "probe_info", "probe_lease", "probe_countdown"))
}

func TestAKeptSchemaFollowsTheEnvironmentAndHeals(t *testing.T) {
	t.Parallel()
	w, options := probeWorkspace(t, "a"), Options{CacheDir: t.TempDir()}
	w.hosted(newHost(t, options), "plan")
	files, err := filepath.Glob(filepath.Join(options.CacheDir, cacheVersion, "*"))
	must(t, err)
	for _, file := range files {
		info, err := os.Stat(file)
		must(t, err)
		must(t, os.Truncate(file, info.Size()-1))
	}
	w.hosted(newHost(t, options), "plan")
	healed := newCache(options.CacheDir, nil)
	for _, file := range files {
		if _, ok := healed.get(filepath.Base(file)); !ok {
			t.Errorf("%s is still damaged", file)
		}
	}

	w.setenv("PROBE_REQUIRE_LABEL=1")
	output, _ := w.try(w.open(newHost(t, options), Run{}), "plan", "-input=false", "-no-color")
	contains(t, output, `"label" is required`)
}

func TestASlowCheckIsKeptWhileNothingThatItReadsChanges(t *testing.T) {
	t.Parallel()
	const secret = "a-secret-label"
	w := newWorkspace(t, "terraform", map[string]string{"verdict": "fine", "main.tf": requireProbe + `
provider "probe" {
  label = "` + secret + `"
  file  = "verdict"
}
resource "probe_thing" "a" { name = "a" }`})
	w.setenv("PROBE_PROTOCOL=5", "PROBE_CHECK_TAKES="+slowCheck.String(), "PROBE_VALUE="+secret)
	options := Options{CacheDir: t.TempDir()}
	for _, step := range []struct {
		verdict, env, says string
		checks             int
	}{
		{checks: 1},
		{checks: 0},
		{env: "PROBE_TOKEN=rotated", checks: 1},
		{verdict: "warning", says: "the file is doubtful", checks: 1},
		{says: "the file is doubtful", checks: 1},
		{verdict: "error", says: "the file is refused", checks: 1},
		{says: "the file is refused", checks: 1},
	} {
		if step.verdict != "" {
			writeFiles(t, w.folder.Dir, map[string]string{"verdict": step.verdict})
		}
		if step.env != "" {
			w.setenv(step.env)
		}
		before := len(w.events("check"))
		output, _ := w.try(w.open(newHost(t, options), Run{}), "plan", "-no-color")
		contains(t, output, step.says)
		if got := len(w.events("check")) - before; got != step.checks {
			t.Errorf("%+v: the provider made %d checks", step, got)
		}
	}
	files, _ := filepath.Glob(filepath.Join(options.CacheDir, cacheVersion, "*"))
	for _, file := range files {
		if text, _ := os.ReadFile(file); strings.Contains(string(text), secret) {
			t.Errorf("%s holds the secret", file)
		}
	}
}

func TestACrashIsToldToTerraformAndToTheRun(t *testing.T) {
	forEachEngine(t, []string{"terraform", "tofu"}, func(t *testing.T, engine string) {
		w := newWorkspace(t, engine, map[string]string{"main.tf": requireProbe + `resource "probe_thing" "a" { name = "crash" }`})
		s := w.open(newHost(t, Options{}), Run{})
		output, err := w.try(s, apply...)
		if err == nil {
			t.Fatal("the apply succeeded")
		}
		contains(t, output, "Plugin did not respond")
		contains(t, w.output.String(), "provider probe: panic: the probe was told to crash", "thing.Create")

		// A retry in the same run gets a new process.
		writeFiles(t, w.folder.Dir, map[string]string{"main.tf": requireProbe + `resource "probe_thing" "a" { name = "print" }`})
		w.run(s, apply...)
		equal(t, []Crash{{Provider: probeAddress, Exit: "exit status 2", Panic: "panic: the probe was told to crash"}}, s.Close().Crashes)
		if strings.Contains(w.output.String(), "a word from the probe") {
			t.Error("what the provider printed reached the run, without TF_LOG")
		}
	})
}

func TestAProviderThatCannotStartIsLeftToTerraform(t *testing.T) {
	forEachEngine(t, []string{"terraform", "terraform-0.13.7"}, testLeftToTerraform)
}

func testLeftToTerraform(t *testing.T, engine string) {
	w := newWorkspace(t, engine, map[string]string{"main.tf": requireProbe + `
resource "probe_thing" "a" { name = "a" }
data "local_file" "f" { filename = "main.tf" }`})
	usual := w.folder.Env
	w.setenv("PROBE_REFUSE=no licence")
	s := w.open(newHost(t, Options{}), Run{})
	probe, local := s.Providers()[0], s.Providers()[1]
	equal(t, []bool{false, true}, []bool{probe.Hosted, local.Hosted})
	contains(t, probe.Reason, "it did not start", "no licence")

	w.folder.Env = usual
	w.run(s, apply...)
	equal(t, map[string]any{"a": "//"}, w.seen())
	equal(t, 1, count(s.Close(), "ReadDataSource"))
}

func TestAProviderWhoseSocketGoesAsItStartsIsNotHosted(t *testing.T) {
	t.Parallel()
	w, h := probeWorkspace(t, "a"), newHost(t, Options{})
	w.open(h, Run{}).Close() // so that its schema is kept, and need not be asked for
	must(t, os.Symlink("/tmp/lost/socket", filepath.Join(w.journal, "socket")))
	contains(t, w.open(h, Run{}).Providers()[0].Reason, "it did not start", "no such file")
}

func TestAProvisionersOwnTerraformUsesItsOwnProviders(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, "terraform", map[string]string{
		"marker": "outer", "nested/marker": "nested",
		"nested/main.tf": requireProbe + `resource "probe_thing" "n" { name = "n" }`,
		"main.tf": requireProbe + fmt.Sprintf(`resource "probe_thing" "a" {
  name = "a"
  provisioner "local-exec" {
    working_dir = "nested"
    command     = "%s init && %[1]s apply -auto-approve"
  }
}`, testenv.Program(t, "terraform")),
	})
	s := w.open(newHost(t, Options{}), Run{})
	equal(t, true, s.Providers()[0].Hosted)
	w.run(s, apply...)
	w.folder.Dir = w.folder.resolve("nested")
	equal(t, map[string]any{"n": "//nested"}, w.seen())
}

func TestLocalExecSeesAndSaysWhatItWouldWithoutTheHost(t *testing.T) {
	t.Parallel()
	for _, engine := range testenv.Engines(engines...) {
		w := newWorkspace(t, engine, map[string]string{"main.tf": requireProbe + `resource "probe_thing" "a" {
  name = "a"
  connection {
    host = "unused"
    port = 22
  }
  provisioner "local-exec" {
    interpreter = ["sh", "-c"]
    command     = "env | grep -v -e ^PLUGIN_ -e ^TF_PLUGIN_MAGIC -e ^TF_TEMP_LOG_PATH | sort >env; echo first; printf second >&2; exit 3"
    environment = { SET = "1", UNSET = null }
  }
}`})
		w.setenv("TMPDIR=" + shortTempDir(t))
		observe := func(s *Session) []string {
			output, _ := w.try(s, apply...)
			env, err := os.ReadFile(w.folder.resolve("env"))
			must(t, err)
			return append(regexp.MustCompile(`\(local-exec\): .*|exit status 3`).FindAllString(output, -1), string(env))
		}
		plain := observe(nil)
		equal(t, true, slices.Contains(plain, "(local-exec): second"))
		equal(t, plain, observe(w.open(newHost(t, Options{}), Run{})))
	}
}

func TestTheUsersOwnReattachedProviderStays(t *testing.T) {
	t.Parallel()
	h, debugged := newHost(t, Options{}), probeWorkspace(t, "a")
	debugged.setenv("PROBE_VALUE=debugged")
	own, err := debugged.open(h, Run{}).Env(nil)
	must(t, err)

	w := newWorkspace(t, "terraform", map[string]string{"main.tf": requireProbe + `
resource "probe_thing" "a" { name = "a" }
data "local_file" "f" { filename = "main.tf" }`})
	w.setenv(own...)
	s := w.open(h, Run{})
	w.run(s, apply...)
	equal(t, map[string]any{"a": "/debugged/"}, w.seen())
	equal(t, 1, count(s.Close(), "ReadDataSource"))
}

const fourThings = requireProbe + `resource "probe_thing" "a" {
  count = 4
  name  = "a"
}`

func TestALimitOrdersDeviceCalls(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, "terraform", map[string]string{"main.tf": fourThings})
	turn, changes := make(chan struct{}, 1), 0
	s := w.open(newHost(t, Options{}), Run{Limit: func(_ context.Context, call Call) (func(), error) {
		turn <- struct{}{}
		if got := len(w.events("create")); got != changes || call.Effect == NoEffect {
			t.Errorf("%d creates were made when %d had been let through, and %v asked", got, changes, call)
		}
		if call.Effect == Changes && changes == 3 {
			<-turn
			return nil, errors.New("the device is closed")
		} else if call.Effect == Changes {
			changes++
		}
		return func() { <-turn }, nil
	}})
	output, _ := w.try(s, apply...)
	contains(t, strings.Join(strings.Fields(output), " "), "the device is closed")
	equal(t, []int{3, 3}, []int{len(w.events("create")), len(w.resources()[0].Instances)})
}

func TestALimitDelaysNoRenewalAndNoClose(t *testing.T) {
	forEachEngine(t, []string{"terraform", "tofu"}, func(t *testing.T, engine string) {
		name := map[string]string{"terraform": "main.tf", "tofu": "main.tofu"}[engine]
		w := newWorkspace(t, engine, map[string]string{name: requireProbe + `
ephemeral "probe_lease" "l" {}
resource "probe_thing" "a" {
  name       = "await-renewal"
  depends_on = [ephemeral.probe_lease.l]
}`})
		var opens atomic.Int32
		s := w.open(newHost(t, Options{}), Run{Limit: func(_ context.Context, call Call) (func(), error) {
			if call.Method == "OpenEphemeralResource" {
				opens.Add(1)
			} else if strings.Contains(call.Method, "Ephemeral") {
				t.Errorf("%s has to wait for its turn", call.Method)
			}
			return func() {}, nil
		}})
		output, _ := w.try(s, apply...)
		contains(t, output, "1 added")
		equal(t, int(opens.Load()), len(w.events("close")))
	})
}

func TestARefusedChangeLeavesTheStateAsItWas(t *testing.T) {
	forEachEngine(t, engines, func(t *testing.T, engine string) {
		w, h := newWorkspace(t, engine, map[string]string{"main.tf": fourThings}), newHost(t, Options{})
		w.hosted(h, apply...)
		before := w.resources()
		// One update, three destroys and a create.
		writeFiles(t, w.folder.Dir, map[string]string{"main.tf": requireProbe + `
resource "probe_thing" "a" {
  count = 1
  name  = "renamed"
}
resource "probe_other" "new" { name = "new" }`})
		s := w.open(h, Run{Limit: func(_ context.Context, call Call) (func(), error) {
			if call.Effect == Changes {
				return nil, errors.New("refused")
			}
			return func() {}, nil
		}})
		output, _ := w.try(s, apply...)
		contains(t, output, "refused")
		equal(t, before, slices.DeleteFunc(w.resources(), func(r stateResource) bool { return len(r.Instances) == 0 }))
	})
}

func TestAnInterruptStopsTheProviderAndDropsWaitingChanges(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, "terraform", map[string]string{"main.tf": strings.Replace(fourThings, `= "a"`, `= "hang"`, 1)})
	asked, first := make(chan struct{}, 4), atomic.Bool{}
	s := w.open(newHost(t, Options{}), Run{Limit: func(ctx context.Context, call Call) (func(), error) {
		if call.Effect == Changes {
			asked <- struct{}{}
			if first.Swap(true) {
				<-ctx.Done() // and then its turn comes, too late
			}
		}
		return func() {}, nil
	}})
	terraform := testenv.Start(t, w.command(s, apply...))
	for range 4 {
		<-asked
	}
	w.await("create", 1)
	terraform.Signal(syscall.SIGINT)
	terraform.Wait()
	equal(t, []int{1, 1}, []int{len(w.events("create")), len(w.resources()[0].Instances)})
}

func TestSocketsArePrivateAndMadeAgain(t *testing.T) {
	t.Parallel()
	w, h := probeWorkspace(t, "a"), newHost(t, Options{})
	s := w.open(h, Run{})
	dir := filepath.Dir(socketOf(t, s))
	info, err := os.Stat(dir)
	must(t, err)
	equal(t, os.FileMode(0o700), info.Mode().Perm())
	if own, _ := filepath.Glob(dir + "/plugin-dir*/plugin*"); len(own) != 1 {
		t.Errorf("the provider's sockets in the folder are %v", own)
	}

	must(t, os.RemoveAll(dir))
	w.run(s, apply...)
	s.Close()
	dir, err = h.sockets.path()
	must(t, err)
	must(t, os.RemoveAll(dir))
	w.hosted(h, "plan")
}
