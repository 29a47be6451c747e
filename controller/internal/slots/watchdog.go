package slots

import (
	"bytes"
	"io"
	"sync"
	"time"

	"github.com/lockstep-sync/lockstep/controller/internal/machine"
)

const (
	// quietLimit is when an attempt that makes no progress lets tasks of other kinds run.
	quietLimit = time.Minute
	// stallLimit is when such an attempt gives up its slot, and is reported.
	stallLimit = 10 * time.Minute
)

// Watchdog watches an attempt or a preview from start to end, since any step of one may
// hang, and keeps that from stopping other tasks or going unnoticed. It leaves the
// turn alone: a device that hangs is in no state for more runs.
//
// Its timers use the slot, so whoever takes or frees that must pause it first.
type Watchdog struct {
	slot *Slot
	tell func(machine.Event)

	mu           sync.Mutex
	last         time.Time // of the latest sign of life; zero while it is paused
	quiet, stall *time.Timer
	stalled      bool
}

// StartWatchdog starts the clock, which the caller must pause in the end.
func StartWatchdog(s *Slot, tell func(machine.Event)) *Watchdog {
	w := &Watchdog{slot: s, tell: tell}
	w.quiet, w.stall = w.afterSilence(quietLimit, s.standAside), w.afterSilence(stallLimit, w.reportStall)
	w.Resume()
	return w
}

func (w *Watchdog) afterSilence(limit time.Duration, act func()) *time.Timer {
	return time.AfterFunc(limit, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if !w.last.IsZero() && time.Since(w.last) >= limit { // or else it was reset as it fired
			act()
		}
	})
}

func (w *Watchdog) reportStall() {
	w.stalled = true
	w.slot.giveUp()
	w.tell(machine.Stalled{For: stallLimit})
}

// Pause stops the clock, for a wait that is shown as one and holds no slot.
func (w *Watchdog) Pause() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.last = time.Time{}
	w.quiet.Stop()
	w.stall.Stop()
}

// Resume starts the clock afresh.
func (w *Watchdog) Resume() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.restart()
}

// NoteActivity starts the clock afresh, unless it is paused.
func (w *Watchdog) NoteActivity() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.last.IsZero() {
		w.restart()
	}
}

func (w *Watchdog) restart() {
	w.last = time.Now()
	w.quiet.Reset(quietLimit)
	w.stall.Reset(stallLimit)
	w.slot.reclaim()
	if w.stalled {
		w.stalled = false
		w.tell(machine.Resumed{})
	}
}

// Writer wraps an attempt's output. All of that counts as activity, but for the
// lines in which Terraform says that it is still waiting.
func (w *Watchdog) Writer(output io.Writer) io.Writer { return activityWriter{output, w} }

type activityWriter struct {
	output   io.Writer
	watchdog *Watchdog
}

func (w activityWriter) Write(text []byte) (int, error) {
	for line := range bytes.Lines(text) {
		if !bytes.Contains(line, []byte(": Still ")) && len(bytes.TrimSpace(line)) > 0 {
			w.watchdog.NoteActivity()
			break
		}
	}
	return w.output.Write(text)
}
