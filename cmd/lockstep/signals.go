package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/mattn/go-isatty"

	"github.com/lockstep-sync/lockstep/daemon"
	"github.com/lockstep-sync/lockstep/internal/failure"
)

// stopOnSignals returns a context that ends at the first SIGTERM or SIGINT. A
// second one interrupts Terraform at once. If a stop hangs, the process exits.
func stopOnSignals(ctx context.Context, a *daemon.App) context.Context {
	// Unless this is asked for, a closed stdout or stderr kills a Go program.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT)
	ctx, stop := context.WithCancelCause(ctx)
	go func() {
		first := <-signals
		stop(errors.New("signal: " + first.String()))
		<-signals
		a.Interrupt()
	}()
	go func() {
		<-a.Overdue()
		os.Exit(exitInterrupted)
	}()
	return ctx
}

// catchHangups keeps SIGHUP from ending the process, and returns where it arrives instead.
func catchHangups() <-chan os.Signal {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	return hangups
}

// reloadOn reloads the daemon at each hangup, until stop is called.
func reloadOn(hangups <-chan os.Signal, d *daemon.Daemon) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var reloading sync.WaitGroup
	reloading.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-hangups:
				d.Hangup(ctx)
			}
		}
	})
	return func() {
		cancel()
		reloading.Wait()
	}
}

// interruptOnSignals returns a context that a signal ends, but for Ctrl-C while
// Terraform is running. A terminal sends that to Terraform as well, and a second
// interrupt would make it exit without saving its state. running may be nil.
func interruptOnSignals(ctx context.Context, running func() bool) context.Context {
	ctx, interrupt := context.WithCancelCause(ctx)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	go func() {
		for received := range signals {
			if received != syscall.SIGINT || running == nil || !running() || !isatty.IsTerminal(os.Stdin.Fd()) {
				interrupt(failure.New(failure.Interrupted, "stopped by a signal"))
			}
		}
	}()
	return ctx
}
