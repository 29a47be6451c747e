//go:build soak

package e2e

import (
	"encoding/json"
	"os"

	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

// job is a -once in progress.
type job struct {
	*testenv.Process
	changes int // of the catalog, when it began
}

// startJob sees to it that a world with no daemon has a job in progress.
func (w *world) startJob() {
	if w.job != nil && w.job.Exited() {
		w.finishJob()
	}
	if !w.hasDaemons() && w.job == nil {
		w.job = w.spawnJob("-wait")
	}
}

// spawnJob mostly takes a new runner, and now and then one that has missed the jobs since its last.
func (w *world) spawnJob(args ...string) *job {
	must(w.t, os.RemoveAll(w.path("runners/new")))
	runner := pick(w.random, []string{"new", "new", "old"})
	w.onRunner(runner)
	w.configureHost("runner", w.site)
	w.noteQuietly("-once %v on the %s runner", args, runner)
	j := &job{w.startOnce(args...), w.changes}
	w.processes = append(w.processes, j.Process)
	return j
}

// finishJob waits for any job, and returns its reports. After a success, the device must be right.
func (w *world) finishJob() (reports []controller.Report, succeeded bool) {
	j := w.job
	if j == nil {
		return nil, false
	}
	code := j.Wait()
	w.job = nil
	var document struct{ Tasks []controller.Report }
	if code >= 0 { // it was not killed
		must(w.t, json.Unmarshal([]byte(j.Stdout.String()), &document))
	}
	for _, report := range document.Tasks {
		if report.Error != nil {
			w.checkExplainsItself(report.Error)
		}
	}
	w.noteQuietly("-once has exited %d", code)
	if code != 0 {
		return document.Tasks, false
	}
	w.achieved["jobs"]++
	if !w.hasDaemons() && j.changes == w.changes {
		for _, t := range w.tasks {
			if err := w.compareDevice(t); err != nil && w.shouldExist(t) {
				w.t.Fatalf("-once has succeeded, and the device is wrong: %v\n%s", err, j.Stdout.String())
			}
		}
	}
	return document.Tasks, true
}
