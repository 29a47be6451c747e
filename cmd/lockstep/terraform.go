package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/google/uuid"
	"github.com/mattn/go-isatty"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

func terraformCommand(term *terminal, flags *flag.FlagSet) command {
	files := addConfigFlags(flags)
	return command{
		synopsis: "Run Terraform in a task's folder, under its lock",
		help: "Runs Terraform with the given arguments in a task's folder and workspace, with the task's environment, " +
			"and holds the task's lock meanwhile. It works beside a running daemon, and exits as Terraform does.\n\n" +
			"lockstep terraform -config-file lockstep.hcl web state list",
		args:     "TASK ARGS...",
		verbatim: true,
		run: func(ctx context.Context, args []string) error {
			s, err := newStack(term, files)
			if err != nil {
				return err
			}
			defer s.close()
			task, found := driver.TaskOnDisk(s.cfg, args[0])
			if i := slices.IndexFunc(s.cfg.Tasks, func(t config.Task) bool { return t.Name == args[0] }); i >= 0 {
				task, found = s.cfg.Tasks[i], true
			}
			if !found {
				return exitWith(exitBadFlag, fmt.Errorf("there is no task %q in the configuration or in %s", args[0], s.cfg.WorkingDir))
			}
			if err := s.findEngine(ctx); err != nil {
				return err
			}
			return passThrough(ctx, term, s, task, args[1:])
		},
	}
}

func passThrough(ctx context.Context, term *terminal, s *stack, task config.Task, args []string) error {
	// A terminal sends its interrupt to Terraform as well, and a second one
	// would make that exit without saving its state.
	var running atomic.Bool
	stop, interrupt := context.WithCancelCause(ctx)
	defer interrupt(nil)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	go func() {
		for received := range signals {
			if received != syscall.SIGINT || !running.Load() || !isatty.IsTerminal(os.Stdin.Fd()) {
				interrupt(failure.New(failure.Interrupted, "stopped by a signal"))
			}
		}
	}()

	providers, err := s.secrets.Resolve(stop, s.cfg.ProvidersOf(task))
	if err != nil {
		return err
	}
	locked, err := s.driver.Lock(stop, task, driver.LockOptions{
		RunID: uuid.NewString(), Operation: "lockstep terraform " + args[0], Abort: ctx,
		Waiting: func(why *failure.Error) { s.log.Info("waiting for the lock", "code", why.Code, "reason", why.Message) },
	})
	if err != nil {
		return err
	}
	defer locked.Unlock()

	running.Store(true)
	code, err := locked.Exec(stop, driver.Command{
		Args: args, Providers: providers, Stdin: term.stdin, Stdout: term.stdout, Stderr: term.stderr,
		Snapshot: func() (snapshot.Snapshot, error) {
			reading, err := s.watcher.Once(stop, task, &snapshot.Summary{})
			if err != nil {
				return snapshot.Snapshot{}, err
			}
			return reading.Snapshot()
		},
	})
	if err != nil || code == 0 {
		return err
	}
	return exitWith(code, nil)
}
