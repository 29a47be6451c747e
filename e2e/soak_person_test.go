//go:build soak

package e2e

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-sync/lockstep/e2e/device"
	"github.com/lockstep-sync/lockstep/internal/failure"
)

// answerHold does what a person would about the two kinds of hold that may need one. Any other has to end by itself.
// A job's hold has no ID.
func (w *world) answerHold(t soakTask, reason *failure.Error, holdID string) {
	switch reason.Code {
	case failure.GuardTripped:
		must(w.t, holds(t.guarded, "task %s has no guard, and is held: %s", t.name, spell(reason)))
		w.approvals++ // one whose answer is lost may count too
		if !w.hasDaemons() {
			w.guardIsOff = true // until the world has settled
		} else if !w.approve(t, holdID) {
			return
		}
		w.countPerson("a plan that a guard held", reason)
	case failure.CreateInDoubt:
		must(w.t, holds(len(w.cutters) > 0, "no fault has cut a create off, and task %s asks: %s", t.name, spell(reason)))
		must(w.t, holds(t.ids == madeUpIDs, "the objects of task %s go by their names, and it asks: %s", t.name, spell(reason)))
		if w.settleDoubts(t, reason, holdID) {
			w.countPerson("a made-up ID that nobody saw", reason)
		}
	}
}

func (w *world) countPerson(why string, reason *failure.Error) {
	w.note("a person has seen to %s: %s", why, reason.Message)
	w.persons[why]++
}

func (w *world) approve(t soakTask, holdID string) bool {
	status, _ := w.daemons[0].call("POST", "/v1/tasks/"+t.name+"/approve?wait=true", fmt.Sprintf(`{"hold": %q}`, holdID))
	return status == http.StatusOK
}

// doubtedObjects returns the names of the objects that a question is about, by address.
func doubtedObjects(t soakTask, question *failure.Error) map[string]string {
	names := map[string]string{}
	for _, match := range regexp.MustCompile(`module\.[\w.-]+\["([^"]+)"\]`).FindAllStringSubmatch(strings.Join(question.Evidence, "\n"), -1) {
		names[match[0]] = t.prefix() + match[1]
	}
	return names
}

// settleDoubts follows the advice: it imports each object that exists, or deletes it if its instance has left, and then approves.
func (w *world) settleDoubts(t soakTask, question *failure.Error, holdID string) bool {
	host := w.site
	if w.hasDaemons() {
		owner := w.daemons[0].statuses()[t.name].Owner // whose folder has the instance
		for i, d := range w.daemons {
			if i == 0 || hostID(i) == owner {
				host = d.site
			}
		}
	}
	run := func(args ...string) bool {
		p := host.spawn(host.lockstep(args...))
		code := p.Wait()
		w.noteQuietly("%v has exited %d: %q", args, code, p.Output())
		return code == 0
	}
	for address, name := range doubtedObjects(t, question) {
		id := w.device.ID(name)
		switch {
		case id == "" || w.imported[id]:
		case w.isStray(t, name):
			w.byHand = append(w.byHand, device.Call{Request: device.Request{Op: "delete", Name: name}, Start: time.Now(), Done: true})
			w.device.Remove(name)
		case run("terraform", "-config-dir=conf", t.name, "import", address, id):
			w.imported[id] = true
		default:
			return false
		}
	}
	if !w.hasDaemons() {
		return run("state", "settle", "-config-dir=conf", "-auto-approve", t.name)
	}
	return w.approve(t, holdID)
}

// isStray reports whether an object is for an instance that Consul no longer has so.
func (w *world) isStray(t soakTask, name string) bool {
	entries := parseSoakObject(w.device.Objects()[name]).entries
	return !w.shouldExist(t) || len(entries) == 1 && !slices.Contains(w.wanted(t), entries[0])
}
