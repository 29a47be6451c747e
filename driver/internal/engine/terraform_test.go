package engine

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

// bench is a Terraform in an empty folder, with a holder file.
type bench struct {
	*Terraform
	t      *testing.T
	output testenv.Buffer
	kill   context.CancelFunc
}

func benchFor(t *testing.T, binary string, env ...string) *bench {
	e, err := Find(t.Context(), optionsFor(t, config.Driver{Binary: binary}))
	must(t, err)
	holder, err := os.Create(filepath.Join(t.TempDir(), "holder"))
	must(t, err)
	t.Cleanup(func() { _ = holder.Close() })
	killed, kill := context.WithCancel(context.Background())
	t.Cleanup(kill)
	b := &bench{t: t, kill: kill}
	b.Terraform = &Terraform{Engine: e, Dir: t.TempDir(), Output: &b.output, Log: hclog.NewNullLogger(), Kill: killed, Holder: holder}
	b.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + b.Dir, "CHECKPOINT_DISABLE=1"}, env...)
	return b
}

// scripted has a shell script stand in for one version of Terraform.
func scripted(t *testing.T, version, script string, env ...string) *bench {
	path := filepath.Join(t.TempDir(), "terraform")
	must(t, os.WriteFile(path, fmt.Appendf(nil, "#!/bin/sh\nif [ \"$*\" = version ]; then echo Terraform v%s; exit; fi\n%s\n", version, script), 0o700))
	return benchFor(t, path, env...)
}

func (b *bench) read(name string) string {
	content, _ := os.ReadFile(filepath.Join(b.Dir, name)) // a missing file reads as empty
	return strings.TrimSpace(string(content))
}

// held reports whether any process still has the holder's flock.
func (b *bench) held() bool {
	file, err := os.Open(b.Holder.Name())
	must(b.t, err)
	defer file.Close()
	return syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) != nil
}

func (b *bench) awaitAllGone() {
	b.t.Helper()
	testenv.Eventually(b.t, func() error {
		if b.held() {
			return errors.New("a process is left")
		}
		return nil
	})
}

// applyUntilReady starts an apply, and waits until its script has printed "ready".
func (b *bench) applyUntilReady(ctx context.Context) <-chan error {
	ended := make(chan error, 1)
	go func() {
		_, err := b.Apply(ctx, ApplyOptions{})
		ended <- err
	}()
	testenv.Eventually(b.t, func() error {
		if !strings.Contains(b.output.String(), "ready") {
			return errors.New("not ready")
		}
		return nil
	})
	return ended
}

func TestTerraformGetsOnlyTheFlagsThatWereAskedFor(t *testing.T) {
	for version, json := range map[string]string{"0.13.7": "", "1.11.4": " -json"} {
		b, ctx := scripted(t, version, `echo "$*" >> calls`), t.Context()
		must(t, b.Init(ctx, InitOptions{}))
		must(t, b.Init(ctx, InitOptions{BackendConfig: []string{"lock=false"}}))
		for _, o := range []PlanOptions{{}, {Parallelism: 10, SkipRefresh: true, Destroy: true, Targets: []string{"a.b"}}} {
			_, err := b.Plan(ctx, "plan", o)
			must(t, err)
		}
		for _, o := range []ApplyOptions{{}, {Parallelism: 10, SkipRefresh: true}, {PlanFile: "plan", SkipRefresh: true}} {
			_, err := b.Apply(ctx, o)
			must(t, err)
		}
		// Nor is it asked for its version again.
		want := strings.ReplaceAll(`init -no-color -input=false
init -no-color -input=false -backend-config=lock=false
plan -no-color -input=false -out=plan JSON
plan -no-color -input=false -out=plan -parallelism=10 -refresh=false -destroy -target=a.b JSON
apply -no-color -auto-approve -input=false JSON
apply -no-color -auto-approve -input=false -parallelism=10 -refresh=false JSON
apply -no-color -auto-approve -input=false JSON plan`, " JSON", json)
		if got := b.read("calls"); got != want {
			t.Errorf("%s was called with\n%s\nwant\n%s", version, got, want)
		}
	}
}

func TestEachCommandGetsItsEnvironment(t *testing.T) {
	t.Setenv("TF_DAEMONS_OWN", "unseen")
	b := scripted(t, "1.11.4", `env | grep -E '^(TF_|LOCKSTEP)' | cut -d'{' -f1 | LC_ALL=C sort | xargs > "$1"`,
		"TF_VAR_x=early", "TF_VAR_x=a=b", "TF_LOG=debug", "TF_LOG_PATH=log", "TF_CLI_ARGS=-x", "TF_DATA_DIR=data")
	b.Providers = func(context.Context) (Providers, error) {
		return Providers{Env: []string{"TF_REATTACH_PROVIDERS={}"}}, nil
	}
	must(t, b.Init(t.Context(), InitOptions{}))
	_, planErr := b.Plan(t.Context(), "file", PlanOptions{})
	_, applyErr := b.Apply(t.Context(), ApplyOptions{})
	_, showErr := b.ShowPlanText(t.Context(), "file")
	must(t, errors.Join(planErr, applyErr, showErr))

	const operators = "TF_CLI_ARGS=-x TF_DATA_DIR=data TF_LOG=debug TF_LOG_PATH=log "
	for command, want := range map[string]string{
		"init":  operators + "TF_VAR_x=a=b",
		"plan":  operators + "TF_REATTACH_PROVIDERS= TF_VAR_x=a=b",
		"apply": operators + "TF_REATTACH_PROVIDERS= TF_STATE_PERSIST_INTERVAL=20 TF_VAR_x=a=b",
		"show":  "TF_DATA_DIR=data TF_REATTACH_PROVIDERS= TF_VAR_x=a=b",
	} {
		if got := b.read(command); got != want {
			t.Errorf("%s got %s\nwant %s", command, got, want)
		}
	}
}

func TestARealEngineHeedsTheOperatorsVariables(t *testing.T) {
	b := benchFor(t, testenv.Program(t, "tofu"), "TF_VAR_n=3", "TF_CLI_ARGS_apply=-parallelism=1", "TF_CLI_ARGS_plan=-refresh=false", "TF_LOG=info")
	must(t, os.WriteFile(filepath.Join(b.Dir, "main.tf"), []byte(`
variable "n" {}
resource "terraform_data" "each" {
  count = var.n
  provisioner "local-exec" { command = "mkdir alone && sleep 0.1 && rmdir alone" }
}`), 0o600))
	must(t, b.Init(t.Context(), InitOptions{}))
	created := 0
	_, err := b.Apply(t.Context(), ApplyOptions{OnStep: func(step state.JournalEntry) {
		if step.Step == state.StepDone {
			created++
		}
	}})
	must(t, err)
	report, err := b.Plan(t.Context(), "plan", PlanOptions{})
	must(t, err)
	if logged := strings.Contains(b.output.String(), "[INFO]"); created != 3 || report.Reads != 0 || !logged {
		t.Errorf("%d creates, %d reads, logged: %v", created, report.Reads, logged)
	}
}

func TestEachEndingIsExplained(t *testing.T) {
	for script, c := range map[string]struct {
		want   string
		killed bool
	}{
		"exit 1":                          {"apply_failed: Terraform plan failed without saying why: exit status 1", false},
		"exit 2":                          {"interrupted: Terraform crashed or was killed from outside, perhaps for lack of memory", true},
		"printf 'Error: odd' >&2; exit 1": {"apply_failed: odd", false},
		"echo Interrupt received.":        {"interrupted: Terraform was interrupted from outside", false},
		"sleep 600 & kill -KILL $$":       {"interrupted: Terraform crashed or was killed from outside, perhaps for lack of memory", true},
		// The parent is the launcher, which says that Terraform has started before it passes any output on.
		"sleep 600 & head -c 200000 /dev/zero; kill -KILL $PPID; wait": {"interrupted: Terraform crashed or was killed from outside, perhaps for lack of memory", true},
	} {
		b := scripted(t, "1.11.4", script)
		if _, err := b.Plan(t.Context(), "plan", PlanOptions{}); fmt.Sprint(err) != c.want || b.EndedUncleanly() != c.killed {
			t.Errorf("%s: got %v; killed: %v", script, err, b.EndedUncleanly())
		}
		b.awaitAllGone()
	}

	b := scripted(t, "1.11.4", "")
	must(t, os.Remove(b.Engine.Binary.Path))
	if err := b.Init(t.Context(), InitOptions{}); !strings.HasPrefix(fmt.Sprint(err), "host_error: starting Terraform: fork/exec") {
		t.Errorf("with the binary gone: %v", err)
	}
}

func TestAnInterruptReachesTheGroupAndIsNeverASuccess(t *testing.T) {
	// Like 0.13, this works in a child, and exits 0 with its work half done.
	b := scripted(t, "0.13.7", `trap : INT; sh -c 'trap "echo yes > saved; exit" INT; echo ready; while :; do sleep 0.05; done'; exit 0`)
	ctx, interrupt := context.WithCancel(t.Context())
	ended := b.applyUntilReady(ctx)
	interrupt()
	if err := <-ended; failure.CodeOf(err) != failure.Interrupted || b.read("saved") != "yes" || b.EndedUncleanly() {
		t.Errorf("got %v; saved: %q; killed: %v", err, b.read("saved"), b.EndedUncleanly())
	}
}

func TestWhatIgnoresAnInterruptIsKilled(t *testing.T) {
	const stubborn = `trap '' INT; sleep 600 & echo ready; wait`
	b := scripted(t, "1.11.4", stubborn)
	ctx, interrupt := context.WithCancel(t.Context())
	ended := b.applyUntilReady(ctx)
	if !b.held() {
		t.Error("Terraform runs without the holder's flock")
	}
	interrupt()
	b.kill()
	if err := <-ended; failure.CodeOf(err) != failure.Interrupted || !b.EndedUncleanly() {
		t.Errorf("got %v; killed: %v", err, b.EndedUncleanly())
	}
	b.awaitAllGone()

	// This timeout is over before the launcher can have started anything.
	b = scripted(t, "1.11.4", stubborn)
	b.Timeout = time.Millisecond
	if _, err := b.Apply(t.Context(), ApplyOptions{}); failure.CodeOf(err) != failure.TimedOut {
		t.Errorf("got %v", err)
	}
	b.awaitAllGone()
}

func TestAProvisionersServerOutlivesTheRunAndDoesNotHoldItUp(t *testing.T) {
	b := scripted(t, "1.11.4", `mkfifo stop; (exec 4<> stop; read -r _ <&4) & printf 'last words'`)
	_, err := b.Apply(t.Context(), ApplyOptions{})
	must(t, err)
	if !b.held() || b.output.String() != "last words\n" {
		t.Fatalf("still running: %v; output: %q", b.held(), b.output.String())
	}
	must(t, os.WriteFile(filepath.Join(b.Dir, "stop"), []byte("\n"), 0o600))
	b.awaitAllGone()
}
