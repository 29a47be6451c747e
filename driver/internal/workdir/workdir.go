// Package workdir keeps a task's folder: the root module and its init, and the
// files that Lockstep keeps there. Their names and contents are a stored format.
package workdir

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/lockfile"
	"github.com/lockstep-sync/lockstep/templates"
)

// The names in a task's folder.
const (
	// privateDir holds Lockstep's own files, in the working folder and in each task's.
	privateDir = ".lockstep"
	// DataDir is Terraform's data folder in Lockstep's runs. It is not .terraform,
	// because there the backend's own lock is off, and a person must not inherit that.
	DataDir = privateDir + "/data"
	// PlanFile holds secrets, so it lives in the private folder and only for one run.
	PlanFile = privateDir + "/plan"
	// ImportPlanFile is for a plan that is tried in PlanFile's place.
	ImportPlanFile = privateDir + "/import.plan"

	initRecordFile = DataDir + "/lockstep-init.json"
	taskFile       = privateDir + "/task.json"
	incompleteFile = privateDir + "/incomplete"
	lastRunFile    = privateDir + "/last-run"
	copyFile       = privateDir + "/last.tfstate"
	erroredFile    = "errored.tfstate"
	importsFile    = "lockstep_imports.tf"
	logFile        = "terraform.log"
	agreedFile     = privateDir + "/providers.json"
)

// SharedDir holds the files that all tasks share.
func SharedDir(cfg *config.Config) string { return filepath.Join(cfg.WorkingDir, privateDir) }

// Dir is a folder in which Terraform is run for a task.
type Dir struct {
	root    string
	task    config.Task
	backend config.Backend
	engine  engine.Binary
	shared  string
}

// Of returns a task's folder, which may not exist yet.
func Of(cfg *config.Config, task config.Task, binary engine.Binary) Dir {
	return Dir{root: task.WorkingDir, task: task, backend: cfg.Driver.Backend, engine: binary, shared: SharedDir(cfg)}
}

// Backend returns the settings that the folder is prepared for.
func (d Dir) Backend() config.Backend { return d.backend }

// WithBackend returns the same folder, to be prepared for another backend.
func (d Dir) WithBackend(settings config.Backend) Dir {
	d.backend = settings
	return d
}

// Path returns the path of a file in the folder, or with no parts the folder's own.
func (d Dir) Path(parts ...string) string {
	return filepath.Join(append([]string{d.root}, parts...)...)
}

// LedgerFile has the ledger of the state at a location, while that has unfinished work or Consul does not take it.
func (d Dir) LedgerFile(location string) string { return d.Path(privateDir, "ledger."+location) }

// Create makes the folder unless it exists, and closes it to other users, since Terraform and git write
// files that all may read. In a folder that the operator has chosen, it closes only what is Terraform's.
func (d Dir) Create() error {
	private := []string{d.Path(".terraform"), d.Path("terraform.tfstate.d")}
	if d.root == filepath.Join(filepath.Dir(d.shared), d.task.Name) {
		private = append(private, d.root)
	}
	for _, dir := range private {
		_ = os.Chmod(dir, 0o700) //nolint:gosec // a folder; it may not exist yet, or be another user's
	}
	return os.MkdirAll(d.Path(privateDir), 0o700)
}

// AnswersDir takes the providers' answers that do not go to Consul.
func (d Dir) AnswersDir() string { return d.Path(privateDir, "answers") }

// RemovePlans removes the saved plans.
func (d Dir) RemovePlans() { _, _ = os.Remove(d.Path(PlanFile)), os.Remove(d.Path(ImportPlanFile)) }

// Remove deletes what Lockstep and Terraform have written in the folder, and then
// the folder unless somebody else has files in it.
func (d Dir) Remove() error {
	var err error
	for _, name := range append(templates.FileNames(), privateDir, ".terraform", lockfile.Name, importsFile, logFile, logFile+".1") {
		err = errors.Join(err, os.RemoveAll(d.Path(name)))
	}
	_, _ = os.Remove(d.Path("terraform.tfstate.d")), os.Remove(d.root) // if they are empty
	return err
}

// LastTask returns the JSON of the task that last ran in a folder, or nil.
func LastTask(dir string) json.RawMessage {
	return files.ReadCache[json.RawMessage](filepath.Join(dir, taskFile))
}

const maxLogFile = 10 << 20

// OpenLog opens the file of persist_log. It keeps one older file, so that the two stay bounded.
func (d Dir) OpenLog() (*os.File, error) {
	path := d.Path(logFile)
	if info, err := os.Stat(path); err == nil && info.Size() > maxLogFile {
		if err := os.Rename(path, path+".1"); err != nil {
			return nil, err
		}
	}
	_ = os.Chmod(path, 0o600) // CTS may have left one that others can read
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}
