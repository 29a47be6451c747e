package daemon_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sync/errgroup"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/daemon"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/state/store"
)

var must = testenv.Must

// module writes the IDs of its instances into the file "applied" in the task's
// folder. It then waits for as long as there is a file "wait".
const module = `
variable "services" { type = any }
resource "terraform_data" "pool" {
  triggers_replace = join(" ", [for s in var.services : s.id])
  provisioner "local-exec" {
    command = "printf '${self.triggers_replace}' > applied; while [ -e wait ]; do sleep 0.05; done"
  }
}`

// site is a Consul, and a configuration whose task "web" follows the service of that name.
type site struct {
	t      *testing.T
	dir    string
	port   int
	consul *testenv.Consul
}

func newSite(t *testing.T) *site {
	t.Parallel()
	s := &site{t: t, dir: t.TempDir(), port: testenv.Port(t), consul: testenv.StartConsul(t)}
	s.consul.Add("web", "a")
	s.write("module/main.tf", module)
	s.write("conf/1-base.hcl", fmt.Sprintf(`
port        = %d
working_dir = %q
buffer_period { enabled = false }
consul { address = %q }
driver "terraform" { binary = %q }
task {
  name   = "web"
  module = %q
  condition "services" { names = ["web"] }
}`, s.port, s.path("tasks"), s.consul.Address, testenv.Program(t, "terraform"), s.path("module")))
	return s
}

func (s *site) path(name string) string { return filepath.Join(s.dir, name) }

func (s *site) write(name, content string) {
	must(s.t, os.MkdirAll(filepath.Dir(s.path(name)), 0o755))
	must(s.t, os.WriteFile(s.path(name), []byte(content), 0o644))
}

func (s *site) applied() string {
	content, _ := os.ReadFile(s.path("tasks/web/applied")) // nothing is applied at first
	return string(content)
}

func (s *site) awaitApplied(want string) {
	s.t.Helper()
	testenv.Eventually(s.t, func() error { return differ(s.applied(), want) })
}

// newApp builds an App. listener may be nil.
func (s *site) newApp(listener net.Listener) *daemon.App {
	a, err := daemon.New(daemon.Options{Sources: []config.Source{{Path: s.path("conf"), Dir: true}}, Version: "test", Log: s.t.Output(), Listener: listener})
	must(s.t, err)
	s.t.Cleanup(a.Close)
	return a
}

// running is a daemon that runs in the test's process.
type running struct {
	app    *daemon.App
	daemon *daemon.Daemon
	client *api.Client
	stop   context.CancelFunc
	group  errgroup.Group
}

func (s *site) start(listener net.Listener) *running {
	r := &running{app: s.newApp(listener)}
	var err error
	r.daemon, err = r.app.NewDaemon(s.t.Context())
	must(s.t, err)
	r.client = api.NewClient(r.daemon.URL(), "", "test", nil)

	ctx, stop := context.WithCancel(s.t.Context())
	r.stop = stop
	r.group.Go(func() error { return r.daemon.Run(ctx) })
	s.t.Cleanup(func() { _ = r.group.Wait() })
	return r
}

// wait returns what Run returned, and closes the App.
func (r *running) wait() error {
	defer r.app.Close()
	return r.group.Wait()
}

// startEndlessRun starts a daemon, and waits until it is in a run that only an interrupt ends.
func (s *site) startEndlessRun(listener net.Listener) *running {
	s.write("tasks/web/wait", "")
	r := s.start(listener)
	s.awaitApplied("a")
	return r
}

// checkLeftNothing checks that a daemon gave up all that it held, and returns its last run.
func (s *site) checkLeftNothing() state.Run {
	s.t.Helper()
	sessions, _, err := s.consul.Session().List(nil)
	must(s.t, err)
	same(s.t, "sessions", len(sessions), 0)
	services, err := s.consul.Agent().Services()
	must(s.t, err)
	same(s.t, "registered services", len(services), 0)

	store, err := store.Open(s.path("tasks"), 1)
	must(s.t, err)
	defer store.Close()
	runs, err := store.Runs(s.t.Context(), "web", 1)
	must(s.t, err)
	same(s.t, "runs", len(runs), 1)
	return runs[0]
}

func differ[T any](got, want T) error {
	if diff := cmp.Diff(want, got); diff != "" {
		return fmt.Errorf("(-want +got)\n%s", diff)
	}
	return nil
}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if err := differ(got, want); err != nil {
		t.Fatalf("%s %v", what, err)
	}
}

func kindOf(err error) daemon.Kind {
	if known, ok := errors.AsType[*daemon.Error](err); ok {
		return known.Kind
	}
	return 0
}

func TestADaemonStopsAndStartsAgainInOneProcess(t *testing.T) {
	for name, settings := range map[string]string{"alone": "", "in a cluster": `high_availability { cluster { name = "test" } }`} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.write("conf/2-test.hcl", settings)
			first := s.start(nil)
			s.awaitApplied("a")
			before, err := first.client.Runs(t.Context(), "web")
			must(t, err)
			first.stop()
			must(t, first.wait())

			s.consul.Add("web", "b")
			second := s.start(nil) // on the same port, in the same folder
			s.awaitApplied("a b")
			after, err := second.client.Runs(t.Context(), "web")
			must(t, err)
			same(t, "the oldest run", after[len(after)-1].ID, before[0].ID)
			second.stop()
			must(t, second.wait())
		})
	}
}

func TestADaemonWhoseAPIFailsStopsInGoodOrderAndReturnsAnError(t *testing.T) {
	s := newSite(t)
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	r := s.startEndlessRun(listener)
	must(t, listener.Close())

	err = r.wait()
	if !errors.Is(err, net.ErrClosed) || kindOf(err) != 0 {
		t.Fatalf("Run returned %v, of kind %d; want the listener's error, of no kind", err, kindOf(err))
	}
	same(t, "result", s.checkLeftNothing().Result, state.Interrupted)
}

func TestAStopInterruptsARunThatGoesOn(t *testing.T) {
	s := newSite(t)
	r := s.startEndlessRun(nil)
	r.stop()
	status, err := r.client.Status(t.Context(), "web")
	must(t, err) // the API answers during a stop
	r.app.Interrupt()
	must(t, r.wait())

	run := s.checkLeftNothing()
	same(t, "run", run.ID, status.CurrentRun)
	same(t, "result", run.Result, state.Interrupted)
}

func TestAReloadIsTakenWholeOrNotAtAll(t *testing.T) {
	s := newSite(t)
	r := s.start(nil)
	other := fmt.Sprintf("task {\nname = \"other\"\nmodule = %q\nenabled = false\ncondition \"services\" { names = [\"web\"] }\n}\n", s.path("module"))
	tasks := func() int {
		statuses, err := r.client.Statuses(t.Context())
		must(t, err)
		return len(statuses)
	}

	s.write("conf/2-test.hcl", other+fmt.Sprintf("api_token_file = %q", s.path("absent")))
	if _, err := r.daemon.Reload(t.Context()); err == nil || !strings.Contains(err.Error(), "absent") {
		t.Fatalf("a reload with no token file gave %v", err)
	}
	same(t, "tasks after a refusal", tasks(), 1)

	s.write("conf/2-test.hcl", other+"history = 5")
	needRestart, err := r.daemon.Reload(t.Context())
	must(t, err)
	same(t, "settings that need a restart", needRestart, []string{"history"})
	same(t, "tasks", tasks(), 2)
}

func TestADaemonThatCantBeBuiltSaysWhyAndHoldsNothing(t *testing.T) {
	s := newSite(t)
	for settings, want := range map[string]daemon.Kind{
		fmt.Sprintf(`driver "terraform" { binary = %q }`, s.path("absent")): daemon.NoEngine,
		fmt.Sprintf(`api_token_file = %q`, s.path("absent")):                daemon.BadSetup,
	} {
		s.write("conf/2-test.hcl", settings)
		a := s.newApp(nil)
		_, err := a.NewDaemon(t.Context())
		a.Close()
		same(t, fmt.Sprintf("the kind of %v", err), kindOf(err), want)
	}

	s.write("conf/2-test.hcl", "")
	_, err := s.newApp(nil).NewDaemon(t.Context())
	must(t, err)
	_, err = s.newApp(nil).NewDaemon(t.Context())
	same(t, "a second daemon finds the folder in use", errors.Is(err, store.ErrInUse) && kindOf(err) == daemon.BadSetup, true)
}

func TestInspectPlansAndOnceApplies(t *testing.T) {
	s := newSite(t)
	_, err := s.newApp(nil).Inspect(t.Context(), []string{"absent"}, "")
	same(t, "kind", kindOf(err), daemon.NoSuchTask)

	inspection, err := s.newApp(nil).Inspect(t.Context(), nil, "")
	must(t, err)
	same(t, "planned", inspection.Reports[0].Counts, state.Counts{Add: 1})
	same(t, "applied by a plan", s.applied(), "")

	reports, err := s.newApp(nil).Once(t.Context(), controller.OnceOptions{})
	must(t, err)
	same(t, "result", reports[0].Result, state.Succeeded)
	same(t, "applied", s.applied(), "a")
}
