package workdir

import (
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/backend"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/redact"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/state"
)

// realDir returns a new folder for a module, and a function that prepares it with a real Terraform.
func realDir(t *testing.T, module string) (_ Dir, prepare func(Pins) (skipped bool)) {
	found, err := engine.Find(t.Context(), engine.Options{
		Settings: config.Driver{Binary: testenv.Program(t, "terraform")}, Dir: t.TempDir(), Log: hclog.NewNullLogger(), Redactor: redact.New(),
	})
	must(t, err)
	d := newDir(t, "web").WithBackend(config.Backend{Type: "local"})
	d.task.Module, d.engine = module, found.Binary
	tf := &engine.Terraform{Engine: found, Dir: d.root, Output: io.Discard, Log: hclog.NewNullLogger()}
	tf.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "CHECKPOINT_DISABLE=1", "TF_DATA_DIR=" + DataDir}
	b := backend.New(backend.Options{Settings: d.backend, Workspace: "web", Dir: d.root, Terraform: tf})
	must(t, backend.EnsureWorkspace(t.Context(), b))
	return d, func(pins Pins) bool {
		t.Helper()
		skipped, err := d.Prepare(t.Context(), tf, b, workspace.Spec{Task: d.task, Data: &snapshot.Snapshot{}}, pins)
		must(t, err)
		return skipped
	}
}

func TestInitRunsAgainOnlyIfWhatItReadOrMadeHasChanged(t *testing.T) {
	t.Parallel()
	module := t.TempDir()
	write(t, module, map[string]string{"main.tf": `variable "services" {}`})
	d, prepare := realDir(t, module)
	testenv.Equal(t, "the first init is skipped", prepare(Pins{}), false)
	for _, c := range []struct {
		dir, file string
		skipped   bool
	}{
		{module, "README.md", true},
		{module, "more.tf", false},
		{d.root, "main.tf", true}, // it is rendered anew
		{d.root, DataDir + "/environment", false},
	} {
		write(t, c.dir, map[string]string{c.file: ""})
		testenv.Equal(t, "init is skipped after a change of "+c.file, prepare(Pins{}), c.skipped)
	}
	testenv.Equal(t, "the workspace", read(t, d.Path(DataDir))["environment"], "web")
}

func TestANewFolderGetsThePinnedCommitOrNamesItsSubstitute(t *testing.T) {
	t.Parallel()
	repository := t.TempDir()
	git := func(args ...string) string {
		cmd := exec.CommandContext(t.Context(), "git", append([]string{"-c", "user.name=test", "-c", "user.email=test@example.com"}, args...)...)
		cmd.Dir, cmd.Env = repository, []string{"HOME=" + t.TempDir()}
		output, err := cmd.Output()
		must(t, err)
		return strings.TrimSpace(string(output))
	}
	push := func(text string) (commit string) {
		write(t, repository, map[string]string{"main.tf": `variable "services" {} # ` + text})
		git("init", "-b", "main")
		git("add", ".")
		git("commit", "-m", text)
		return git("rev-parse", "HEAD")
	}
	newHost := func(pinned state.Modules) (got state.Modules, substitutes int) {
		d, prepare := realDir(t, "git::file://"+repository+"?ref=main")
		prepare(Pins{Modules: pinned})
		return d.Modules(), len(d.Substitutes(pinned))
	}

	first := push("one")
	pinned, _ := newHost(state.Modules{})
	testenv.Equal(t, "the commit", pinned.Downloads[state.OwnModule].Commit, first)

	push("two")
	got, substitutes := newHost(pinned)
	testenv.Equal(t, "modules, once the branch has moved", got, pinned)
	testenv.Equal(t, "substitutes", substitutes, 0)

	must(t, os.RemoveAll(repository+"/.git"))
	third := push("three")
	got, substitutes = newHost(pinned)
	testenv.Equal(t, "the commit, once the pinned one is gone", got.Downloads[state.OwnModule].Commit, third)
	testenv.Equal(t, "substitutes for it", substitutes, 1)
}
