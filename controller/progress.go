package controller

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

// progress watches an attempt or a preview from start to end, since any step of one may
// hang, and keeps that from stopping other tasks or going unnoticed. It leaves the
// turn alone: a device that hangs is in no state for more runs.
//
// Its timers use the slot, so whoever takes or frees that must pause it first.
type progress struct {
	slot *slot
	tell func(machine.Event)

	mu           sync.Mutex
	last         time.Time // of the latest sign of life; zero while it is paused
	quiet, stall *time.Timer
	stalled      bool
}

// watchProgress starts the clock, which the caller must pause in the end.
func watchProgress(s *slot, tell func(machine.Event)) *progress {
	p := &progress{slot: s, tell: tell}
	p.quiet, p.stall = p.afterSilence(quietLimit, s.standAside), p.afterSilence(stallLimit, p.reportStall)
	p.resume()
	return p
}

func (p *progress) afterSilence(limit time.Duration, act func()) *time.Timer {
	return time.AfterFunc(limit, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if !p.last.IsZero() && time.Since(p.last) >= limit { // or else it was reset as it fired
			act()
		}
	})
}

func (p *progress) reportStall() {
	p.stalled = true
	p.slot.giveUp()
	p.tell(machine.Stalled{For: stallLimit})
}

// pause stops the clock, for a wait that is shown as one and holds no slot.
func (p *progress) pause() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.last = time.Time{}
	p.quiet.Stop()
	p.stall.Stop()
}

// resume starts the clock afresh.
func (p *progress) resume() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.restart()
}

// note takes a sign of life.
func (p *progress) note() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.last.IsZero() {
		p.restart()
	}
}

func (p *progress) restart() {
	p.last = time.Now()
	p.quiet.Reset(quietLimit)
	p.stall.Reset(stallLimit)
	p.slot.reclaim()
	if p.stalled {
		p.stalled = false
		p.tell(machine.Resumed{})
	}
}

// progressWriter takes an attempt's output. All of it is a sign of life, but for the
// lines in which Terraform says that it is still waiting.
type progressWriter struct {
	output   io.Writer
	progress *progress
}

func (w progressWriter) Write(text []byte) (int, error) {
	for line := range bytes.Lines(text) {
		if !bytes.Contains(line, []byte(": Still ")) && len(bytes.TrimSpace(line)) > 0 {
			w.progress.note()
			break
		}
	}
	return w.output.Write(text)
}
