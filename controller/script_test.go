package controller

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	diff "github.com/google/go-cmp/cmp"
	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/placement"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/redact"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
	"github.com/lockstep-sync/lockstep/state/store"
)

var update = flag.Bool("update", false, "write what each script does back into its file")

// TestScripts runs each file of testdata against the stand-ins, on a simulated
// clock. A line at the margin is a command, and the indented lines after it are
// what must follow from it.
func TestScripts(t *testing.T) {
	files, err := filepath.Glob("testdata/*.txt")
	testenv.Must(t, err)
	for _, file := range files {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".txt"), func(t *testing.T) {
			t.Parallel()
			want, err := os.ReadFile(file)
			testenv.Must(t, err)
			var got string
			synctest.Test(t, func(t *testing.T) { got = newScript(t).play(string(want)) })
			if *update {
				testenv.Must(t, os.WriteFile(file, []byte(got), 0o644))
			} else if difference := diff.Diff(string(want), got); difference != "" {
				t.Errorf("%s (-want +got):\n%s", file, difference)
			}
		})
	}
}

// The kinds of line in a trace. Those of one instant come from several
// goroutines, and are put in this order.
const (
	recorded = iota
	notified
	answered
	called
	shown
)

type traceLine struct {
	at   time.Duration
	kind int
	task string // empty for web
	text string
}

type trace struct {
	begun time.Time
	mu    sync.Mutex
	lines []traceLine
}

func (t *trace) add(kind int, format string, args ...any) { t.addOf("web", kind, format, args...) }

func (t *trace) addOf(task string, kind int, format string, args ...any) {
	task = strings.TrimPrefix(task+": ", "web: ")
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lines = append(t.lines, traceLine{time.Since(t.begun), kind, task, strings.TrimSpace(fmt.Sprintf(format, args...))})
}

func (t *trace) flush(to *strings.Builder) {
	t.mu.Lock()
	defer t.mu.Unlock()
	slices.SortStableFunc(t.lines, func(a, b traceLine) int {
		order := cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.kind, b.kind), cmp.Compare(a.task, b.task))
		if a.kind == answered {
			return cmp.Or(order, cmp.Compare(a.text, b.text))
		}
		return order
	})
	for _, line := range t.lines {
		fmt.Fprintf(to, "    %-7s %s%s\n", line.at, line.task, line.text)
	}
	t.lines = nil
}

// script is an operator with a task called web, and perhaps others. Those watch
// the same instances, and their lines in the trace begin with their names.
type script struct {
	t          *testing.T
	dir        string
	trace      *trace
	world      *world
	store      *store.Store
	newDisk    disk // of the host that it has moved to
	cfg        *config.Config
	controller *Controller
	inOnce     *Controller // the latest that has run -once
	stop       func()      // no run starts
	interrupt  func()      // Terraform is interrupted too
	stopped    context.Context
	running    sync.WaitGroup
	lastStatus map[string]string // by task

	// These make up the configuration.
	settings string
	tasks    map[string]string
}

func newScript(t *testing.T) *script {
	s := &script{t: t, dir: t.TempDir(), trace: &trace{begun: time.Now()}, interrupt: func() {}, tasks: map[string]string{}}
	s.world = &world{trace: s.trace, wakers: map[*fakeSubscription]func(){}, devices: map[string][]string{}}
	first, err := store.Open(s.dir, 50)
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, first.Close()) })
	s.store = first
	return s
}

func (s *script) play(text string) string {
	var played strings.Builder
	for line := range strings.Lines(text) {
		if strings.HasPrefix(line, " ") {
			continue
		}
		played.WriteString(line)
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		command, rest, _ := strings.Cut(line, " ")
		s.do(command, rest)
		synctest.Wait()
		s.showStatus()
		s.trace.flush(&played)
	}
	s.interrupt()
	s.running.Wait()
	return played.String()
}

func (s *script) do(command, rest string) {
	ctx, c := s.t.Context(), s.controller
	switch command {
	case "task":
		s.configure("web", rest)
	case "other":
		name, settings, _ := strings.Cut(rest, " ")
		s.configure(name, settings)
	case "settings": // for the next task or other
		s.settings = rest
	case "no-task":
		clear(s.tasks)
		s.cfg = new(*s.cfg)
		s.cfg.Tasks = nil
	case "start":
		ctx := s.build()
		s.running.Go(func() { s.controller.Run(ctx) })
	case "once":
		s.once(OnceOptions{OnConflict: state.Choice(rest)})
	case "once-wait":
		s.once(OnceOptions{Wait: true})
	case "reload":
		s.refused(c.Reload(ctx, s.cfg))
	case "stop":
		s.stop()
	case "new-host":
		s.moveToNewHost()
	case "its-disk-is-full", "its-disk-has-room":
		s.newDisk.isFull.Store(command == "its-disk-is-full")
	case "interrupt":
		s.interrupt()
	case "wait":
		pause, err := time.ParseDuration(rest)
		testenv.Must(s.t, err)
		time.Sleep(pause)

	case "run":
		s.await(command)(c.Ask(cmp.Or(rest, "web"), Request{Kind: AskRun, By: "ops"}))
	case "override": // override [WHOSE PAUSE]...
		request := Request{Kind: AskRun, By: "ops", Override: true}
		for _, pause := range c.Pauses() {
			if slices.Contains(strings.Fields(rest), pause.By) {
				request.Only = append(request.Only, pause.ID)
			}
		}
		s.await(command)(c.Ask("web", request))
	case "join":
		s.await(command)(c.Ask("web", Request{Kind: AskRun, By: "ops", Join: true}))
	case "approve":
		s.await(command)(c.Ask("web", Request{Kind: AskApprove, By: "ops", Plan: rest}))
	case "choose":
		s.await(command)(c.Ask("web", Request{Kind: AskApprove, By: "ops", State: state.Choice(rest)}))
	case "reject":
		s.await(command)(c.Ask("web", Request{Kind: AskReject, By: "ops", Plan: rest}))
	case "upgrade":
		s.await(command)(c.Ask("web", Request{Kind: AskUpgrade, By: "ops"}))
	case "wave":
		s.await(command)(c.Ask("web", Request{Kind: AskUpgrade, By: "ops", To: &state.Versions{ID: rest, Rollout: "r"}}))
	case "rollback":
		s.await(command)(c.Ask("web", Request{Kind: AskRollback, By: "ops", To: &state.Versions{ID: "previous", Rollback: true}}))
	case "cancel":
		s.await(command)(c.Ask("web", Request{Kind: AskCancel, By: "ops", Run: rest}))
	case "destroy":
		s.await(command)(c.Ask("web", Request{Kind: AskDestroy, By: "ops", Plan: rest}))
	case "enable", "disable":
		s.refused(cmp.Or(c, s.inOnce).SetEnabled(ctx, "web", command == "enable"))
	case "delete":
		s.refused(c.Delete(ctx, "web"))
	case "pause": // pause [WHO [FOR]]
		by, length, _ := strings.Cut(rest, " ")
		pause := state.Pause{By: cmp.Or(by, "ops"), Reason: "work", Since: time.Now()}
		if lasts, err := time.ParseDuration(length); err == nil {
			pause.Until = pause.Since.Add(lasts)
		}
		_, err := c.Pause(ctx, pause)
		s.refused(err)
	case "resume": // resume [WHO]
		_, err := c.Resume(ctx, func(p state.Pause) bool { return rest == "" || p.By == rest })
		s.refused(err)
	case "gate":
		goal, name, _ := strings.Cut(rest, " ")
		verdict := c.Judge(ctx, placement.Goal(goal), name, Selection{}, c.Reports(ctx, Selection{}, []string{name}).ByName[name], nil)
		s.trace.add(answered, "%s %v", verdict.Result, verdict.Obstacles)
	case "deploy-waits":
		goal, name, _ := strings.Cut(rest, " ")
		c.Hurry(placement.Goal(goal), []string{name}, nil)
	case "history":
		runs, err := s.store.Runs(ctx, "web", 50)
		testenv.Must(s.t, err)
		for _, run := range slices.Backward(runs) {
			s.trace.add(recorded, "%s", describeRun(run))
		}
	default:
		s.changeWorld(command, strings.Fields(rest))
	}
}

func (s *script) changeWorld(command string, args []string) {
	w := s.world
	codes := make([]failure.Code, len(args)+1) // the last is empty
	for i, arg := range args {
		codes[i] = failure.Code(arg)
	}
	switch command {
	case "instances":
		w.changeConsul(func() { w.instances = args })
	case "consul-is-wiped": // and then has these instances
		w.changeConsul(func() { w.instances, w.wipes = args, w.wipes+1 })
	case "input":
		w.changeConsul(func() { w.input = args[0] })
	case "consul-fails", "consul-answers":
		w.changeConsul(func() { w.outage = codes[0] })
	case "check-finds":
		w.change(func() { w.newer = args })
	case "acls-hide", "acls-show":
		w.change(func() { w.hides = command == "acls-hide" })
	case "device":
		w.change(func() { w.devices["web"] = args })
	case "device-hangs", "device-answers":
		w.change(func() { w.hangs = command == "device-hangs" })
	case "lock":
		w.change(func() { w.lockFreed, w.lockOf = make(chan struct{}), cmp.Or(strings.Join(args, ""), "web") })
	case "unlock":
		w.change(func() {
			close(w.lockFreed)
			w.lockFreed = nil
		})
	case "sticks-in":
		w.change(func() { w.sticksIn, w.unstuck = args[0], make(chan struct{}) })
	case "unstick":
		close(w.unstuck)
	case "module-refuses":
		w.change(func() { w.refused = args })
	case "device-refuses":
		w.change(func() { w.rejected = args })
	case "objects-in-use":
		w.change(func() { w.inUse = args })
	case "module-is-by-address":
		w.change(func() { w.byAddress = true })
	case "device-refuses-taken-addresses":
		w.change(func() { w.refusesTaken = true })
	case "module-moves-in-place":
		w.change(func() { w.movesInPlace = true })
	case "device-refuses-members":
		w.change(func() { w.refusedMembers = args })
	case "provider-dies-over":
		w.change(func() { w.unanswered = args[0] })
	case "module-ignores-status":
		w.change(func() { w.ignoresStatus = true })
	case "driver-holds":
		w.change(func() { w.hold = codes[0] })
	case "driver-panics", "notifier-panics":
		w.change(func() { w.panics = strings.TrimSuffix(command, "-panics") })
	case "state-is-large":
		w.change(func() { w.objects = 100 })
	case "outputs-are":
		w.change(func() { w.outputs = args[0] })
	case "dead-run":
		w.change(func() { w.deadRun = true })
	case "plans-fail":
		w.change(func() { w.planFaults = codes[:len(args)] })
	case "applies-fail":
		w.change(func() { w.faults = codes[:len(args)] })
	case "secret-is":
		w.change(func() { w.secret.value = args[0] })
	case "leases-are":
		w.change(func() { w.secret.leases = args })
	case "hooks-fail":
		count, err := strconv.Atoi(args[0])
		testenv.Must(s.t, err)
		w.change(func() { w.hookFaults = count })
	default:
		s.t.Fatalf("there is no command %q", command)
	}
}

// configure takes a task's settings, with ";" for a new line.
func (s *script) configure(name, settings string) {
	if !strings.Contains(settings, "condition") {
		settings += `; condition "services" { names = ["web"] }`
	}
	file := filepath.Join(s.dir, "lockstep.hcl")
	s.tasks[name] = fmt.Sprintf(`task {; name = %q; module = "./web"; %s; };`, name, settings)
	text := "buffer_period { enabled = false };" + s.settings + ";" + strings.Join(slices.Sorted(maps.Values(s.tasks)), "")
	testenv.Must(s.t, os.WriteFile(file, []byte(strings.ReplaceAll(text, ";", "\n")), 0o600))
	var err error
	s.cfg, err = config.Load([]config.Source{{Path: file}})
	testenv.Must(s.t, err)
}

// build makes a new controller, and returns the context to run it with.
func (s *script) build() context.Context {
	s.running.Wait()
	stopping := failure.New(failure.Interrupted, "Lockstep was told to stop")
	interrupt, cut := context.WithCancelCause(s.t.Context())
	stop, halt := context.WithCancelCause(interrupt)
	s.stopped, s.lastStatus = stop, map[string]string{}
	s.stop, s.interrupt = func() { halt(stopping) }, func() { cut(stopping) }
	s.controller = New(Options{
		Config: s.cfg, Store: s.store, Redactor: redact.New(), Log: hclog.NewNullLogger(), Interrupt: interrupt, Abort: s.t.Context(),
		RunEnded: func(run state.Run) { s.trace.addOf(run.Task, recorded, "%s", describeRun(run)) },
	})
	s.controller.ports, s.controller.pauses.store = s.world.ports(), s.store
	testenv.Must(s.t, s.controller.Load(stop))
	return stop
}

func (s *script) once(options OnceOptions) {
	ctx := s.build()
	c := s.controller
	s.controller, s.inOnce = nil, c // -once has no status
	s.running.Go(func() {
		reports, err := c.Once(ctx, options)
		s.refused(err)
		for _, r := range reports {
			text := fmt.Sprintf("once: %s after %d attempts, codes %v", r.Result, len(r.Attempts), r.Codes)
			if r.Plan != nil {
				text += ", plan " + r.Plan.ID
			}
			s.trace.addOf(r.Task, answered, "%s", text)
		}
	})
}

func (s *script) refused(err error) {
	if err != nil {
		s.trace.add(answered, "refused: %v", err)
	}
}

func (s *script) await(request string) func(Ticket, error) {
	return func(ticket Ticket, err error) {
		if err != nil {
			s.refused(err)
			return
		}
		s.running.Go(func() {
			run, err := ticket.Wait(context.Background())
			if err != nil {
				s.trace.add(answered, "answer to %s: %v", request, err)
				return
			}
			s.trace.add(answered, "answer to %s: %s", request, cmp.Or(run.Result, "done"))
		})
	}
}

func describeRun(run state.Run) string {
	text := fmt.Sprintf("%s run %s", run.Trigger.Kind, run.Result)
	for _, part := range []struct {
		set  bool
		text string
	}{
		{run.Error != nil, string(codeOf(run.Error))},
		{len(run.Attempts) > 1, fmt.Sprint(len(run.Attempts), " attempts")},
		{len(run.Trigger.Deltas) > 0, snapshot.Describe(run.Trigger.Deltas)},
		{run.Counts.Any(), run.Counts.String()},
		{run.ApprovedBy != "", "approved by " + run.ApprovedBy},
		{run.Drifted, "drifted"},
	} {
		if part.set {
			text += "; " + part.text
		}
	}
	return text
}

func codeOf(err *failure.Error) failure.Code {
	if err == nil {
		return ""
	}
	return err.Code
}

// showStatus adds each task's status to the trace, if it has changed.
func (s *script) showStatus() {
	if s.controller == nil || s.stopped.Err() != nil {
		return
	}
	statuses := map[string]string{"web": "gone"}
	for _, status := range s.controller.Tasks() {
		statuses[status.Task.Name] = s.describeStatus(status)
	}
	for task, text := range statuses {
		if text != s.lastStatus[task] {
			s.trace.addOf(task, shown, "is %s", text)
		}
	}
	s.lastStatus = statuses
}

func (s *script) describeStatus(status Status) string {
	parts := []string{strings.TrimSpace(string(status.Phase) + " " + status.Detail)}
	if status.Error != nil {
		parts = append(parts, string(status.Error.Code))
	}
	if hold := status.Hold; hold != nil {
		parts = append(parts, "hold since "+hold.Since.Sub(s.trace.begun).String())
		if hold.Plan != nil {
			parts = append(parts, "plan "+hold.Plan.ID)
		}
		if hold.RejectedBy != "" {
			parts = append(parts, "rejected")
		}
	}
	if len(status.Approvals) > 0 && status.Phase == Waiting {
		parts = append(parts, "approved")
	}
	for _, instance := range status.Placements.Unsettled() {
		if instance.Kind != state.Pending { // the command gate shows those
			parts = append(parts, instance.ID+" "+string(instance.Kind))
		}
	}
	if status.Pending {
		parts = append(parts, "change pending")
	}
	if status.Drift != nil {
		parts = append(parts, "drift "+status.Drift.ID)
	}
	if status.Phase == Retrying {
		parts = append(parts, "next at "+status.NextRetry.Sub(s.trace.begun).String())
	}
	if !status.OutOfStep.IsZero() {
		parts = append(parts, "out of step since "+status.OutOfStep.Sub(s.trace.begun).String())
	}
	return strings.Join(parts, "; ")
}
