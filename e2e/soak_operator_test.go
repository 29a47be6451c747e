//go:build soak

package e2e

import (
	"errors"
	"net/http"
	"time"
)

// This file has what operators do, which the soak injects like any fault.

func (w *world) editAndReload() {
	w.edits++
	w.reload()
}

// reload returns once every daemon has taken up the configuration.
func (w *world) reload() {
	for i, d := range w.daemons {
		w.configureHost(hostID(i), d.site)
		d.insist("POST", "/v1/reload", "")
	}
}

// insist repeats a request while the daemon is getting over a fault.
func (d *daemon) insist(method, path, body string) {
	d.t.Helper()
	eventually(d.t, func() error {
		status, answer := d.call(method, path, body)
		return holds(status == http.StatusOK, "%s %s: %d %s", method, path, status, answer)
	})
}

func (w *world) pause() {
	w.paused = true
	pick(w.random, w.daemons).insist("POST", "/v1/pause", `{"reason": "the soak"}`)
	w.noteRestriction(true)
}

// anyTask is in the restriction that has the whole time of a freeze, whatever was running.
const anyTask = ""

func (w *world) freezeAdditions() {
	w.finishJob()
	w.frozen = true
	w.restrictions = append(w.restrictions, restriction{anyTask, false, time.Now(), forever})
	w.reload()
	w.noteRestriction(false)
	w.churn()
	w.startJob()
}

// noteRestriction leaves out the tasks that may have a run in progress, since that is finished.
func (w *world) noteRestriction(isPause bool) {
	mayBeRunning := map[string]bool{}
	if w.hasDaemons() {
		for name, status := range w.daemons[0].statuses() {
			mayBeRunning[name] = status.CurrentRun != "" || status.Unanswered
		}
	}
	for _, t := range w.tasks {
		if !mayBeRunning[t.name] {
			w.restrictions = append(w.restrictions, restriction{t.name, isPause, time.Now(), forever})
		}
	}
}

func (w *world) liftRestrictions() {
	for i, r := range w.restrictions {
		if r.until.Equal(forever) {
			w.restrictions[i].until = time.Now()
		}
	}
	if w.paused {
		w.noteQuietly("resume")
		w.paused = false
		pick(w.random, w.daemons).insist("DELETE", "/v1/pause", "")
	}
	if w.frozen {
		w.noteQuietly("end the freeze")
		w.frozen = false
		w.reload()
	}
}

// upgradeModule publishes a release. Daemons get it in waves, while the next faults strike, and one check in three fails.
func (w *world) upgradeModule() {
	if w.finishRollout() != nil {
		return
	}
	w.publishRelease()
	if !w.hasDaemons() {
		return // a new runner takes it up
	}
	d, check := pick(w.random, w.daemons), pick(w.random, []string{"true", "true", "false"})
	w.rollout = d.spawn(d.lockstep("task", "upgrade", "-auto-approve", "-label=module=git", "-wave=plain", "-check="+check, "-timeout=1m"))
}

// finishRollout returns an error while one is in progress. A fault may fail it, and then the device is judged by the versions that it has left.
func (w *world) finishRollout() error {
	if w.rollout == nil {
		return nil
	}
	if !w.rollout.Exited() {
		return errors.New("an upgrade in waves is in progress")
	}
	w.noteQuietly("the upgrade has ended: %q", w.rollout.Output())
	switch code := w.rollout.Wait(); code {
	case 0:
		w.achieved["upgrades"]++
	case 11:
		w.achieved["upgrades refused or rolled back"]++
	default:
		w.t.Fatalf("the upgrade has exited %d: %s", code, w.rollout.Output())
	}
	w.rollout = nil
	return nil
}

// runJobBesideDaemons keeps to tasks with no order beside a single daemon, which does not hand its tasks over.
func (w *world) runJobBesideDaemons() {
	if w.size == 1 {
		w.job = w.spawnJob("-task=plain", "-task=list")
	} else {
		w.job = w.spawnJob()
	}
}
