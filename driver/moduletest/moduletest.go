// Package moduletest tells how a module will behave, with no Consul, device or credentials.
//
// The engine applies the module for real, to made-up catalogs, in a scratch folder. Nothing else is real:
// the provider host answers for the providers, and the engine reads a copy of the module that has no
// provisioners. Package verdict has the rules.
package moduletest

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/backend"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/providerhost"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/driver/moduletest/verdict"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/process"
	"github.com/lockstep-sync/lockstep/internal/redact"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

const (
	taskName      = "test"
	scratchPrefix = "lockstep-module-test-"
)

// Options say what is tested.
type Options struct {
	Dir          string      // the module's folder
	Engine       string      // a program's name or path; empty for terraform or else tofu
	CacheDir     string      // keeps providers from one test to the next; may be empty
	Task         config.Task // has only the variables that the operator gives
	Inputs       snapshot.Snapshot
	Dependencies workspace.Outputs
}

// Report is what a test has found.
type Report struct {
	Engine   string            `json:"engine"`
	Runs     int               `json:"runs"` // plans and applies
	MadeUp   []string          `json:"made_up_variables"`
	Findings []verdict.Finding `json:"findings"`
}

// Count returns how many findings have a level.
func (r Report) Count(level verdict.Level) (count int) {
	for _, f := range r.Findings {
		if f.Level == level {
			count++
		}
	}
	return count
}

// Run tests a module. An error means that it could not, as when the module can't be installed.
// It matches driver.ErrEngine if there is no engine that will do.
func Run(ctx context.Context, o Options) (Report, error) {
	process.SweepTempDirs(os.TempDir(), scratchPrefix, func(path string) bool { return files.Exists(filepath.Join(path, taskName)) })
	scratch, err := process.NewTempDir("", scratchPrefix)
	if err != nil {
		return Report{}, err
	}
	defer scratch.Remove()

	cfg := &config.Config{WorkingDir: o.CacheDir, Driver: config.Driver{Binary: o.Engine, Path: scratch.Path, Backend: config.Backend{Type: "local"}}}
	if o.CacheDir == "" || os.MkdirAll(workdir.SharedDir(cfg), 0o700) != nil {
		cfg.WorkingDir = scratch.Path
	}
	redactor := redact.New()
	found, err := engine.Find(ctx, engine.Options{Settings: cfg.Driver, Dir: workdir.SharedDir(cfg), Log: hclog.NewNullLogger(), Redactor: redactor})
	if err != nil {
		return Report{}, err
	}
	if !found.Binary.AtLeast("1.1.0") {
		return Report{}, fmt.Errorf("%w: %s is too old to test a module, which takes 1.1", engine.ErrUnusable, found.Binary)
	}

	task := o.Task
	task.Name, task.WorkingDir, task.Module = taskName, filepath.Join(scratch.Path, taskName), o.Dir
	if !filepath.IsAbs(o.Dir) {
		task.Module = "./" + o.Dir
	}
	dir := workdir.Of(cfg, task, found.Binary)
	redactor.Add(dir.Sensitive().VariableStrings()...)
	in := inputsOf(task, dir.Declared(), found.Binary, o)

	s := &sandbox{ctx: ctx, dir: workdir.Of(cfg, in.spec.Task, found.Binary), spec: in.spec, redactor: redactor}
	s.backend = backend.NewLocal(backend.Options{Settings: cfg.Driver.Backend, Workspace: taskName, Dir: dir.Path()})
	s.terraform = &engine.Terraform{Engine: found, Dir: dir.Path(), Output: io.Discard, Log: hclog.NewNullLogger(), Grace: time.Second, Kill: ctx}
	if err := s.install(o.Dir); err != nil {
		return Report{}, err
	}

	host := providerhost.New(providerhost.Options{CacheDir: filepath.Join(workdir.SharedDir(cfg), "host")})
	defer host.Close()
	session, err := s.mockProviders(host)
	if err != nil {
		return Report{}, err
	}
	defer session.Close()

	findings, err := verdict.Judge(s, s.source.describe(in.takes, in.madeUp), in.data)
	return Report{Engine: found.Binary.String(), Runs: s.runs, MadeUp: append([]string{}, in.madeUp...), Findings: append([]verdict.Finding{}, findings...)}, err
}

// install runs init, which alone gets the operator's environment, for its registries. It then puts the copy in the module's place.
func (s *sandbox) install(shownAs string) error {
	own := []string{"TF_DATA_DIR=" + workdir.DataDir, "TF_IN_AUTOMATION=1", "CHECKPOINT_DISABLE=1", engine.DefaultGC}
	s.terraform.Env = append(environment(func(name string) bool {
		return !strings.HasPrefix(name, "TF_") || name == "TF_CLI_CONFIG_FILE" || strings.HasPrefix(name, "TF_TOKEN_") || strings.HasPrefix(name, "TF_REGISTRY_")
	}), own...)
	if err := s.dir.Create(); err != nil {
		return err
	}
	if err := s.backend.CreateWorkspace(s.ctx); err != nil {
		return err
	}
	if _, err := s.dir.Prepare(s.ctx, s.terraform, s.backend, s.spec, workdir.Pins{}); err != nil {
		return inOwnFolder(failure.From(err, failure.HostError), shownAs)
	}

	// The engine's own settings could put a local build in a provider's place.
	noSettings := s.dir.Path("empty.tfrc")
	s.terraform.Env = append(environment(func(name string) bool { return slices.Contains([]string{"PATH", "HOME", "TMPDIR"}, name) }), append(own, "TF_CLI_CONFIG_FILE="+noSettings)...)
	if err := files.Write(noSettings, nil); err != nil {
		return err
	}
	var err error
	s.source, err = shadowModules(s.dir, s.terraform.Engine.Binary, shownAs)
	return err
}

func environment(keep func(name string) bool) []string {
	return slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return !keep(name)
	})
}

// inOwnFolder has a failure of init name the module's files as the operator would.
func inOwnFolder(e *failure.Error, shownAs string) *failure.Error {
	rename := strings.NewReplacer(workdir.DataDir+"/modules/"+taskName, filepath.Clean(shownAs)).Replace
	renamed := *e
	renamed.Message, renamed.Evidence = rename(e.Message), nil
	for _, line := range e.Evidence {
		renamed.Evidence = append(renamed.Evidence, rename(line))
	}
	return &renamed
}

// mockProviders fails unless the host answers for every provider: Terraform would configure any other.
func (s *sandbox) mockProviders(host *providerhost.Host) (*providerhost.Session, error) {
	folder := providerhost.Folder{Dir: s.dir.Path(), Env: s.terraform.Env, Engine: s.terraform.Engine.Binary}
	session, err := host.Open(s.ctx, providerhost.Run{Folder: folder, Mock: true})
	if err != nil {
		return nil, err
	}
	for _, p := range session.Providers() {
		if !p.Hosted {
			session.Close()
			return nil, fmt.Errorf("the module can't be tested, since the provider %s can't be mocked: %s", p.Address, p.Reason)
		}
	}
	s.terraform.Providers = func(context.Context) (engine.Providers, error) {
		env, err := session.Env(nil)
		return engine.Providers{Env: env}, err
	}
	return session, nil
}
