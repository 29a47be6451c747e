package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/lockstep-sync/lockstep/internal/failure"
)

const (
	// longestGrace leaves Terraform time to save its state before a container
	// runtime's usual SIGKILL, which comes 10 s after its SIGTERM.
	longestGrace = 5 * time.Second
	// longestParting is kept, at the end of shutdown_timeout, to free the locks.
	longestParting = 3 * time.Second
)

// shutdown turns signals into the stages of a stop.
type shutdown struct {
	stop      context.Context // no run starts
	interrupt context.Context // Terraform is told to save its state and exit
	abort     context.Context // it is killed
	hangups   chan os.Signal
}

// onSignals follows SIGTERM and SIGINT until the stack is closed.
func (s *stack) onSignals(ctx context.Context) *shutdown {
	stopping := failure.New(failure.Interrupted, "Lockstep was told to stop")
	abort, kill := context.WithCancelCause(ctx)
	interrupt, cut := context.WithCancelCause(abort)
	stop, halt := context.WithCancelCause(interrupt)
	d := &shutdown{stop: stop, interrupt: interrupt, abort: abort, hangups: make(chan os.Signal, 1)}

	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT)
	signal.Notify(d.hangups, syscall.SIGHUP)
	// Unless this is asked for, a closed stdout or stderr kills a Go program.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	s.background(func(ctx context.Context) {
		var received os.Signal
		select {
		case <-ctx.Done():
			return
		case received = <-signals:
		}
		limit := s.cfg.ShutdownTimeout
		s.log.Info("stopping", "signal", received.String(), "within", limit)
		halt(stopping)
		defer time.AfterFunc(limit-min(longestParting, limit/4), func() { kill(stopping) }).Stop()
		// The last resort, for a process that can't be killed or a Consul that hangs.
		time.AfterFunc(limit+time.Second, func() { os.Exit(exitInterrupted) })
		select {
		case <-ctx.Done():
			return
		case <-signals:
		case <-time.After(min(longestGrace, limit/4)):
		}
		cut(stopping)
		<-ctx.Done()
	})
	return d
}
