package driver

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/uuid"
	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/redact"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

const (
	poolModule = `
variable "services" { type = any }
resource "terraform_data" "member" { for_each = var.services }`

	poolConfig = `
working_dir = %q
checkpoint  = "interval"
consul { address = %q }
driver "terraform" { binary = %q }
task {
  name   = "web"
  module = %q
  condition "services" { names = ["web"] }
  lock { timeout = "0s" }
}`

	poolState = "consul-terraform-sync/terraform-env:web"
)

// pool is a Driver with a real Consul and Terraform, and a task that keeps one resource for each instance.
type pool struct {
	*Driver
	t      *testing.T
	task   config.Task
	consul *testenv.Consul
	proxy  *testenv.Proxy // in front of it
}

func newPool(t *testing.T) *pool {
	t.Parallel()
	dir, module, server := t.TempDir(), t.TempDir(), testenv.StartConsul(t)
	file, proxy := filepath.Join(dir, "lockstep.hcl"), testenv.StartProxy(t, server.Address)
	testenv.Must(t, os.WriteFile(filepath.Join(module, "main.tf"), []byte(poolModule), 0o600))
	testenv.Must(t, os.WriteFile(file, fmt.Appendf(nil, poolConfig, dir, proxy.Address, testenv.Program(t, "terraform"), module), 0o600))
	cfg, err := config.Load([]config.Source{{Path: file}})
	testenv.Must(t, err)
	client, err := consul.New(cfg.Consul)
	testenv.Must(t, err)
	t.Cleanup(client.Close)
	d, err := New(t.Context(), Options{Config: cfg, Consul: client, Redactor: redact.New(), Log: hclog.NewNullLogger()})
	testenv.Must(t, err)
	t.Cleanup(d.Close)
	return &pool{Driver: d, t: t, task: cfg.Tasks[0], consul: server, proxy: proxy}
}

func (p *pool) spec(ids ...string) workspace.Spec {
	data := &snapshot.Snapshot{Services: map[string]snapshot.Instance{}}
	for _, id := range ids {
		data.Services[id] = snapshot.Instance{ID: id, Name: "web"}
	}
	return workspace.Spec{Task: p.task, Data: data}
}

func (p *pool) tryLock() (*Workspace, error) {
	return p.Lock(p.t.Context(), p.task, LockOptions{RunID: uuid.NewString(), Operation: "test", Abort: p.t.Context()})
}

func (p *pool) lock() *Workspace {
	p.t.Helper()
	w, err := p.tryLock()
	testenv.Must(p.t, err)
	return w
}

// open locks and opens the task's workspace. The caller closes it.
func (p *pool) open(spec workspace.Spec) (*Workspace, workspace.Facts) {
	p.t.Helper()
	w := p.lock()
	facts, _, err := w.Open(p.t.Context(), spec, workspace.OpenOptions{})
	testenv.Must(p.t, err)
	return w, facts
}

func (p *pool) apply(ids ...string) state.Counts {
	p.t.Helper()
	spec := p.spec(ids...)
	w, _ := p.open(spec)
	defer w.Close()
	result, err := w.Apply(p.t.Context(), spec, workspace.Options{}, false)
	testenv.Must(p.t, err)
	return result.Counts
}

func (p *pool) resources() int {
	p.t.Helper()
	n, err := p.Resources(p.t.Context(), p.task)
	testenv.Must(p.t, err)
	return n
}

func TestOnlyTheSavedPlanIsAppliedAndOnlyOnce(t *testing.T) {
	p, ctx := newPool(t), t.Context()
	spec := p.spec("a", "b")
	w, _ := p.open(spec)
	defer w.Close()
	plan, _, err := w.Plan(ctx, spec, workspace.Options{}, workspace.ToApply)
	testenv.Must(t, err)
	testenv.Equal(t, "planned", plan.Counts, state.Counts{Add: 2})
	testenv.Equal(t, "resources after the plan", p.resources(), 0)

	result, err := w.Apply(ctx, p.spec("c"), workspace.Options{}, true)
	testenv.Must(t, err)
	testenv.Equal(t, "applied", result.Counts, plan.Counts)
	_, err = w.Apply(ctx, spec, workspace.Options{}, true)
	testenv.Equal(t, "a second apply", failure.CodeOf(err), failure.HostError)
}

func TestAPlanThatIsDescribedIsGivenUp(t *testing.T) {
	p, ctx := newPool(t), t.Context()
	spec := p.spec("a")
	w, _ := p.open(spec)
	planned, _, err := w.Plan(ctx, spec, workspace.Options{}, workspace.ToApply)
	testenv.Must(t, err)
	described, _, err := w.Describe(ctx)
	testenv.Must(t, err)
	testenv.Equal(t, "its ID", described.ID, planned.ID)
	testenv.Equal(t, "it has a text", described.Text != "", true)
	_, err = w.Apply(ctx, spec, workspace.Options{}, true)
	testenv.Equal(t, "its apply", failure.CodeOf(err), failure.HostError)
	w.Close()

	w, facts := p.open(spec)
	defer w.Close()
	testenv.Equal(t, "it is taken for a dead run", facts.DeadRun, false)
	testenv.Equal(t, "resources", p.resources(), 0)
}

func TestAWorkspaceHasOneHolderAndStopsWithItsLock(t *testing.T) {
	p, ctx := newPool(t), t.Context()
	spec := p.spec("a")
	w, _ := p.open(spec)
	defer w.Close()
	_, err := p.tryLock()
	testenv.Equal(t, "a second lock", failure.CodeOf(err), failure.LockHeld)

	_, err = p.consul.Session().Destroy(p.consul.Get(poolState+"/.lock").Session, nil)
	testenv.Must(t, err)
	result, err := w.Apply(ctx, spec, workspace.Options{}, false)
	testenv.Equal(t, "an apply without the lock", failure.CodeOf(err), failure.SessionInvalidated)
	testenv.Equal(t, "it started", result.Started, false)
}

func TestALostStateIsAConflictUntilSomebodyChooses(t *testing.T) {
	p, ctx := newPool(t), t.Context()
	p.apply("a", "b")
	p.consul.Delete(poolState)
	open := func(o workspace.OpenOptions) (workspace.Result, error) {
		w := p.lock()
		defer w.Close()
		_, result, err := w.Open(ctx, p.spec("a", "b"), o)
		return result, err
	}
	_, err := open(workspace.OpenOptions{})
	testenv.Equal(t, "with no choice", failure.CodeOf(err), failure.StateConflict)
	_, err = open(workspace.OpenOptions{Choice: state.Fresh, Conflict: "another"})
	testenv.Equal(t, "with a choice for another conflict", failure.CodeOf(err), failure.StateConflict)

	result, err := open(workspace.OpenOptions{Choice: state.Restore})
	testenv.Must(t, err)
	testenv.Equal(t, "settled", result.ConflictSettled, true)
	testenv.Equal(t, "resources", p.resources(), 2)
}

func TestAStateThatGoesAsTerraformStartsIsAConflictThoughANewOneIsMade(t *testing.T) {
	p, ctx := newPool(t), t.Context()
	p.apply("a")
	spec := p.spec("a", "b")
	w, _ := p.open(spec)
	p.consul.Delete(poolState)
	_, err := w.Apply(ctx, spec, workspace.Options{}, false)
	w.Close()
	testenv.Equal(t, "the apply", failure.CodeOf(err), failure.Interrupted)

	w = p.lock()
	defer w.Close()
	_, _, err = w.Open(ctx, spec, workspace.OpenOptions{})
	testenv.Equal(t, "the next run", failure.CodeOf(err), failure.StateConflict)
}

func TestNoCommandReadsTheStateFromAConsulThatIsStarting(t *testing.T) {
	p := newPool(t)
	p.apply("a", "b")
	w, _ := p.open(p.spec("a", "b"))
	defer w.Close()
	var hasCaughtUp atomic.Bool // a consistent read waits for that
	p.proxy.Intercept(func(answer http.ResponseWriter, r *http.Request) bool {
		if r.Method != http.MethodGet || !strings.HasSuffix(r.URL.Path, poolState) {
			return false
		}
		if r.URL.Query().Has("consistent") {
			hasCaughtUp.Store(true)
		}
		if hasCaughtUp.Load() {
			return false
		}
		answer.Header().Set("X-Consul-Index", "1")
		answer.Header().Set("X-Consul-LastContact", "0")
		answer.WriteHeader(http.StatusNotFound)
		return true
	})
	plan, _, err := w.planner.Save(t.Context(), engine.PlanOptions{})
	testenv.Must(t, err)
	testenv.Equal(t, "the plan has changes", plan.HasChanges(), false)
	testenv.Equal(t, "resources", p.resources(), 2)
}

func (p *pool) preview(ids ...string) (*state.Plan, workspace.Facts) {
	p.t.Helper()
	spec, preview := p.spec(ids...), p.Preview(p.task, false, nil)
	defer preview.Close()
	facts, _, err := preview.Open(p.t.Context(), spec, workspace.OpenOptions{})
	testenv.Must(p.t, err)
	plan, _, err := preview.Plan(p.t.Context(), spec, workspace.Options{}, workspace.ToApply)
	testenv.Must(p.t, err)
	return plan, facts
}

func TestAPreviewGoesOnFromTheStateThatARunWould(t *testing.T) {
	p := newPool(t)
	p.apply("a", "b")
	p.consul.Delete(poolState)
	plan, facts := p.preview("a")
	testenv.Equal(t, "a deleted state is a conflict", facts.Conflict.Has(failure.StateConflict), true)
	testenv.Equal(t, "its plan", plan.Counts, state.Counts{Add: 1})
	testenv.Equal(t, "it counts as written back", facts.Restored, false)

	renamed := *p
	renamed.task.Name, renamed.task.RenamedFrom, renamed.task.WorkingDir = "front", "web", filepath.Join(filepath.Dir(p.task.WorkingDir), "front")
	_, facts = renamed.preview("a")
	testenv.Equal(t, "also under a new name", facts.Conflict.Has(failure.StateConflict), true)

	_, err := p.consul.KV().DeleteTree("", nil)
	testenv.Must(t, err)
	plan, facts = p.preview("a")
	testenv.Equal(t, "a wiped Consul is a conflict", facts.Conflict != nil, false)
	testenv.Equal(t, "its plan", plan.Counts, state.Counts{Destroy: 1})
	testenv.Equal(t, "it counts as written back", facts.Restored, true)
	underNewName, _ := renamed.preview("a")
	testenv.Equal(t, "its plan under a new name", underNewName.Counts, plan.Counts)
	testenv.Equal(t, "resources in Consul", p.resources(), 0)
	testenv.Equal(t, "the run", p.apply("a"), plan.Counts)
}

func TestAModulesFirstOutputIsAChange(t *testing.T) {
	p := newPool(t)
	p.apply("a")
	testenv.Must(t, os.WriteFile(filepath.Join(p.task.LocalModule(), "outputs.tf"), []byte(`output "vip" { value = "a" }`), 0o600))
	plan, _ := p.preview("a")
	testenv.Equal(t, "in a preview", plan.Outputs, true)

	spec := p.spec("a")
	w, _ := p.open(spec)
	defer w.Close()
	plan, _, err := w.Plan(t.Context(), spec, workspace.Options{}, workspace.ToApply)
	testenv.Must(t, err)
	testenv.Equal(t, "for the guards", plan.Outputs, true)
}

func TestARunIsDeadUntilItsRepairHasEnded(t *testing.T) {
	p, ctx := newPool(t), t.Context()
	spec := p.spec("a")
	dead, _ := p.open(spec)
	testenv.Must(t, dead.beginApply(ctx, spec, workspace.Options{}, false, new(workspace.Result)))
	dead.journaling = false // so that its journal stays open, as after a kill
	dead.Close()

	for _, ends := range []bool{false, true} {
		w, facts := p.open(spec)
		testenv.Equal(t, "there is a dead run", facts.DeadRun, true)
		repaired, _, err := w.Repair(ctx, spec)
		testenv.Must(t, err)
		testenv.Equal(t, "its record", fmt.Sprint(repaired.ID, repaired.Result), fmt.Sprint(dead.options.RunID, state.Interrupted))
		if ends {
			testenv.Must(t, w.EndRepair(ctx))
		}
		w.Close()
	}
	w, facts := p.open(spec)
	defer w.Close()
	testenv.Equal(t, "there still is one", facts.DeadRun, false)
	testenv.Equal(t, "resources that the repair has made", p.resources(), 0)
}

func TestATaskIsRemovedOnlyOnceItsStateIsEmpty(t *testing.T) {
	p, ctx := newPool(t), t.Context()
	p.apply("a")
	spec := p.spec("a")
	w, _ := p.open(spec)
	testenv.Equal(t, "removing it at once", failure.CodeOf(w.Remove(ctx)), failure.ApplyFailed)
	w.Close()

	w, _ = p.open(spec)
	defer w.Close()
	result, err := w.Apply(ctx, spec, workspace.Options{Destroy: true}, false)
	testenv.Must(t, err)
	testenv.Equal(t, "destroyed", result.Counts, state.Counts{Destroy: 1})
	testenv.Must(t, w.Remove(ctx))
	testenv.Equal(t, "the state and the folder exist", []bool{p.consul.Get(poolState) != nil, files.Exists(p.task.WorkingDir)}, []bool{false, false})
}

func TestAPreviewNeedsNoLockAndWritesNothing(t *testing.T) {
	p, ctx := newPool(t), t.Context()
	p.apply("a")
	w := p.lock()
	defer w.Close()
	before, spec := p.consul.Dump(), p.spec("b")
	for alone, want := range map[bool]state.Counts{false: {Add: 1, Destroy: 1}, true: {Add: 1}} {
		preview := p.Preview(p.task, alone, nil)
		_, _, err := preview.Open(ctx, spec, workspace.OpenOptions{})
		testenv.Must(t, err)
		plan, _, err := preview.Plan(ctx, spec, workspace.Options{}, workspace.ToCheck)
		testenv.Must(t, err)
		preview.Close()
		testenv.Equal(t, fmt.Sprint("the plan, with alone ", alone), plan.Counts, want)
	}
	testenv.Equal(t, "Consul", p.consul.Dump(), before)
}

func TestThePlanOfAnApprovedReplacementKeepsTheReasonsForTaints(t *testing.T) {
	p, ctx := newPool(t), t.Context()
	spec, approved := p.spec("a"), workspace.Options{ReplaceTainted: true}
	w, _ := p.open(spec)
	w.ledger.Taints = state.Taints{"a": {Cause: state.TaintFailed, Summary: "no room"}}
	_, _, err := w.Plan(ctx, spec, approved, workspace.ToApply)
	testenv.Must(t, err)
	w.Close()

	w, _ = p.open(spec)
	defer w.Close()
	testenv.Equal(t, "the reason", w.ledger.Taints["a"].Summary, "no room")
}

func TestNothingIsAppliedWithVersionsThatOpenDidNotReport(t *testing.T) {
	p, ctx := newPool(t), t.Context()
	spec := p.spec("a")
	w, _ := p.open(spec)
	w.Close()

	w, _ = p.open(spec) // which needs no init
	defer w.Close()
	nested := filepath.Join(p.task.LocalModule(), "nested")
	testenv.Must(t, os.Mkdir(nested, 0o700))
	testenv.Must(t, os.WriteFile(filepath.Join(nested, "main.tf"), nil, 0o600))
	testenv.Must(t, os.WriteFile(nested+".tf", []byte(`module "nested" { source = "./nested" }`), 0o600))
	result, err := w.Apply(ctx, spec, workspace.Options{}, false)
	testenv.Equal(t, "the apply", fmt.Sprint(failure.CodeOf(err), " ", result.Started), "interrupted false")

	_, _, err = w.Open(ctx, spec, workspace.OpenOptions{})
	testenv.Must(t, err)
	_, err = w.Apply(ctx, spec, workspace.Options{}, false)
	testenv.Must(t, err)
}
