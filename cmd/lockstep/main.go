// Lockstep keeps infrastructure in step with Consul: it watches services and
// keys, and runs Terraform or OpenTofu when they change.
//
// Each command has one line in the table below.
package main

import (
	"context"
	"flag"
	"os"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/hashicorp/cli"
	"github.com/mattn/go-isatty"
)

// exitUnknownCommand is what the CLI library returns for one.
const exitUnknownCommand = 127

// version is set with -ldflags "-X main.version=...".
var version string

func commands() map[string]declaration {
	return map[string]declaration{
		"start":          startCommand,
		"validate":       validateCommand,
		"doctor":         doctorCommand,
		"inputs":         inputsCommand,
		"init":           initCommand,
		"terraform":      terraformCommand,
		"module":         group("Try a module before a task uses it", "This needs no configuration, Consul or device."),
		"module test":    moduleTestCommand,
		"state":          group("List the states, move them, and mend a task's", "These commands work on the task's folder on this host, with or without a running daemon."),
		"state list":     stateListCommand,
		"state history":  stateHistoryCommand,
		"state rollback": stateRollbackCommand,
		"state migrate":  stateMigrateCommand,
		"state settle":   stateSettleCommand,
		"status":         statusCommand,
		"health":         healthCommand,
		"reload":         reloadCommand,
		"why":            whyCommand,
		"wait":           waitCommand,
		"audit":          auditCommand,
		"pause":          pauseCommand,
		"resume":         resumeCommand,
		"task":           group("Look at and change the tasks of a running daemon", "Each of these commands calls the daemon's API."),
		"task list":      taskListCommand,
		"task show":      taskShowCommand,
		"task logs":      taskLogsCommand,
		"task output":    taskOutputCommand,
		"task run":       taskRunCommand,
		"task create":    taskCreateCommand,
		"task update":    taskUpdateCommand,
		"task upgrade":   taskUpgradeCommand,
		"task rollback":  taskRollbackCommand,
		"task enable":    taskEnableCommand,
		"task disable":   taskDisableCommand,
		"task delete":    taskDeleteCommand,
		"task approve":   taskApproveCommand,
		"task cancel":    taskCancelCommand,
		"task reject":    taskRejectCommand,
	}
}

// group only gives a group of commands its place in the help.
func group(synopsis, help string) declaration {
	return func(*terminal, *flag.FlagSet) command {
		return command{synopsis: synopsis, help: help, args: "COMMAND", run: func(_ context.Context, args []string) error { return errUnknown(args[:1]) }}
	}
}

func errUnknown(words []string) error {
	help := slices.Concat([]string{"lockstep"}, words[:len(words)-1], []string{"-help"})
	return badFlag("there is no command %q; see `%s`", strings.Join(words, " "), strings.Join(help, " "))
}

// checkCommand refuses a line whose first words name no command.
func checkCommand(args []string) error {
	isGroup := args[0] == "task" || args[0] == "state" || args[0] == "module"
	words := args[:1]
	if isGroup && len(args) > 1 {
		words = args[:2]
	}
	completing := os.Getenv("COMP_LINE") != ""
	if completing || strings.HasPrefix(words[len(words)-1], "-") || commands()[strings.Join(words, " ")] != nil {
		return nil
	}
	return errUnknown(words)
}

func main() {
	term := &terminal{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr}
	term.interactive = isatty.IsTerminal(os.Stdin.Fd()) && isatty.IsTerminal(os.Stdout.Fd())
	os.Exit(execute(context.Background(), term, os.Args[1:]))
}

// execute runs one command line and returns its exit code.
func execute(ctx context.Context, term *terminal, args []string) int {
	app := cli.NewCLI("lockstep", "lockstep "+buildVersion())
	app.Args = withDefaultCommand(args)
	if err := checkCommand(app.Args); err != nil {
		term.jsonPending = asksForJSON(args)
		return term.exit(err)
	}
	app.HelpWriter, app.ErrorWriter = term.stdout, term.stderr
	app.Commands = map[string]cli.CommandFactory{}
	for name, declare := range commands() {
		cmd := bind(ctx, term, name, declare)
		if cmd.verbatim && len(args) > 0 && args[0] == name {
			// The library would take a -help that is meant for another program.
			return cmd.Run(args[1:])
		}
		app.Commands[name] = func() (cli.Command, error) { return cmd, nil }
	}

	code, err := app.Run()
	if err != nil {
		return term.exit(err)
	}
	if code == exitUnknownCommand {
		return exitBadFlag
	}
	return code
}

// withDefaultCommand makes a command line that opens with flags mean start.
func withDefaultCommand(args []string) []string {
	if len(args) == 0 {
		return []string{"start"}
	}
	topLevel := []string{"h", "help", "v", "version", "autocomplete-install", "autocomplete-uninstall"}
	if !strings.HasPrefix(args[0], "-") || slices.Contains(topLevel, strings.TrimLeft(args[0], "-")) {
		return args
	}
	return append([]string{"start"}, args...)
}

// buildVersion is the release's version, or else what the Go toolchain recorded.
func buildVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && strings.HasPrefix(info.Main.Version, "v") {
		return info.Main.Version
	}
	return "devel"
}
