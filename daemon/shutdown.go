package daemon

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/internal/failure"
)

const (
	// maxGrace is the longest that a run may go on before it is interrupted. It
	// leaves Terraform time to save its state before a container runtime's usual
	// SIGKILL, which comes 10 s after its SIGTERM.
	maxGrace = 5 * time.Second
	// maxUnlockTime is the most of shutdown_timeout that is kept, at its end, to release the locks.
	maxUnlockTime = 3 * time.Second
)

// shutdown is the stages of a stop. Each includes those before it, and the work
// may well end before the later ones are reached.
type shutdown struct {
	stop      stage // no run starts
	interrupt stage // Terraform is told to save its state and exit
	kill      stage // Terraform is killed
	overdue   stage // the time is up, and something still hangs

	schedule schedule
	log      hclog.Logger
	begun    sync.Once
}

// stage is a context that ends when the stage is reached.
type stage struct {
	ctx   context.Context
	reach context.CancelCauseFunc
}

func stageBefore(later context.Context) stage {
	ctx, reach := context.WithCancelCause(later)
	return stage{ctx: ctx, reach: reach}
}

// schedule says how long after the beginning of a stop each later stage is reached.
type schedule struct {
	interrupt, kill, overdue time.Duration
}

func scheduleWithin(timeout time.Duration) schedule {
	return schedule{
		interrupt: min(maxGrace, timeout/4),
		kill:      timeout - min(maxUnlockTime, timeout/4),
		overdue:   timeout + time.Second,
	}
}

func newShutdown(timeout time.Duration, log hclog.Logger) *shutdown {
	s := &shutdown{schedule: scheduleWithin(timeout), log: log}
	s.overdue = stageBefore(context.Background())
	s.kill = stageBefore(s.overdue.ctx)
	s.interrupt = stageBefore(s.kill.ctx)
	s.stop = stageBefore(s.interrupt.ctx)
	return s
}

// errStopping is the failure of each run that a stop cuts short.
func errStopping() error { return failure.New(failure.Interrupted, "Lockstep was told to stop") }

// begin reaches the first stage, and starts the clock for the others. Only the first call counts.
func (s *shutdown) begin(reason error) {
	s.begun.Do(func() {
		s.log.Info("stopping", "reason", reason, "interrupt_after", s.schedule.interrupt, "kill_after", s.schedule.kill)
		s.stop.reach(errStopping())
		time.AfterFunc(s.schedule.interrupt, func() { s.interrupt.reach(errStopping()) })
		time.AfterFunc(s.schedule.kill, func() { s.kill.reach(errStopping()) })
		time.AfterFunc(s.schedule.overdue, func() { s.overdue.reach(errStopping()) })
	})
}

// stopWith makes the end of ctx begin a stop, until Close. It returns the context
// of the first stage, for the work to run under.
func (a *App) stopWith(ctx context.Context) context.Context {
	begin := func() { a.shutdown.begin(context.Cause(ctx)) }
	if ctx.Err() != nil {
		begin() // now, so that no work starts first
	}
	forget := context.AfterFunc(ctx, begin)
	a.onClose(func() { forget() })
	return a.shutdown.stop.ctx
}

// Interrupt hurries a stop that has begun: Terraform is told at once to save its state and exit.
func (a *App) Interrupt() { a.shutdown.interrupt.reach(errStopping()) }

// Overdue is closed a second after a stop has used up shutdown_timeout. If the
// job or Close has not returned by then, it waits for a process that can't be
// killed or a Consul that hangs, and all that is left is to exit.
func (a *App) Overdue() <-chan struct{} { return a.shutdown.overdue.ctx.Done() }
