package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/mitchellh/go-wordwrap"
	"github.com/posener/complete"

	"github.com/lockstep-sync/lockstep/state"
)

// A declaration registers a command's flags and describes the command.
//
// A flag's usage names its value in backquotes, as package flag has it. The
// names FILE and DIR also choose how the shell completes the value.
type declaration func(term *terminal, flags *flag.FlagSet) command

type command struct {
	synopsis string // one line, for the list of commands
	help     string // paragraphs, wrapped when printed
	// args names the arguments, as in "NAME [RUN]" or "TASK ARGS...". Their
	// number is checked against it before run is called.
	args     string
	complete complete.Predictor // for the arguments; may be nil
	// verbatim ends the flags at the first argument: the rest is another program's.
	verbatim bool
	run      func(ctx context.Context, args []string) error
}

// boundCommand fits a command to the CLI library.
type boundCommand struct {
	command
	ctx   context.Context // the library's Run takes none
	term  *terminal
	flags *flag.FlagSet
}

func bind(ctx context.Context, term *terminal, name string, declare declaration) *boundCommand {
	flags := flag.NewFlagSet("lockstep "+name, flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	return &boundCommand{command: declare(term, flags), ctx: ctx, term: term, flags: flags}
}

func (c *boundCommand) Run(line []string) int {
	args, err := c.parse(line)
	if errors.Is(err, flag.ErrHelp) {
		c.term.printf("%s\n", c.Help())
		return exitOK
	}
	if asJSON := c.flags.Lookup("json"); asJSON != nil { // a parse that fails may not have got to it
		c.term.jsonPending = asJSON.Value.String() == "true" || err != nil && asksForJSON(line)
	}
	if err != nil {
		return c.term.exit(fmt.Errorf("%w\nSee `%s -help`", err, c.flags.Name()))
	}
	return c.term.exit(c.run(c.ctx, args))
}

// asksForJSON is for a line that can't be parsed.
func asksForJSON(line []string) bool {
	return slices.ContainsFunc(line, func(word string) bool {
		return slices.Contains([]string{"-json", "--json", "-json=true", "--json=true"}, word)
	})
}

// parse reads flags, which may also follow arguments, and returns the arguments.
func (c *boundCommand) parse(line []string) ([]string, error) {
	// Package flag would take the value in "-ssl-verify false" for an argument.
	for i := 0; i+1 < len(line) && !c.verbatim; i++ {
		if strings.HasPrefix(line[i], "-") && c.flags.Lookup(strings.TrimLeft(line[i], "-")) != nil && (line[i+1] == "true" || line[i+1] == "false") {
			line = slices.Concat(line[:i], []string{line[i] + "=" + line[i+1]}, line[i+2:])
		}
	}
	var args []string
	for len(line) > 0 {
		if err := c.flags.Parse(line); err != nil {
			return nil, exitWith(exitBadFlag, err)
		}
		rest := c.flags.Args()
		if c.verbatim || len(rest) == 0 {
			args = append(args, rest...)
			break
		}
		args, line = append(args, rest[0]), rest[1:]
	}

	names := strings.Fields(c.args)
	if len(args) < len(names) && !strings.HasPrefix(names[len(args)], "[") {
		return nil, missingFlag("missing argument %s", names[len(args)])
	}
	if len(args) > len(names) && !strings.Contains(c.args, "...") {
		return nil, badFlag("unexpected argument %q", args[len(names)])
	}
	return args, nil
}

func (c *boundCommand) Synopsis() string { return c.synopsis }

func (c *boundCommand) Help() string {
	var options strings.Builder
	c.flags.VisitAll(func(f *flag.Flag) {
		value, usage := flag.UnquoteUsage(f)
		if d := f.DefValue; d != "" && d != "false" && d != "0" && d != "0s" {
			usage += fmt.Sprintf(" (default: %s)", d)
		}
		fmt.Fprintf(&options, "\n  %s\n%s", strings.TrimSpace("-"+f.Name+" "+value), indent(usage, 6))
	})

	usage := strings.TrimSpace(fmt.Sprintf("Usage: %s [options] %s", c.flags.Name(), c.args))
	help := usage + "\n\n" + indent(c.help, 2)
	if options.Len() > 0 {
		help += "\n\nOptions:" + options.String()
	}
	return help
}

func indent(text string, depth uint) string {
	margin := strings.Repeat(" ", int(depth))
	lines := strings.Split(wordwrap.WrapString(strings.TrimSpace(text), 80-depth), "\n")
	for i, line := range lines {
		lines[i] = strings.TrimRight(margin+line, " ")
	}
	return strings.Join(lines, "\n")
}

func (c *boundCommand) AutocompleteArgs() complete.Predictor { return c.complete }

func (c *boundCommand) AutocompleteFlags() complete.Flags {
	predictors := complete.Flags{}
	c.flags.VisitAll(func(f *flag.Flag) {
		var predictor complete.Predictor = complete.PredictAnything
		switch value, _ := flag.UnquoteUsage(f); value {
		case "":
			predictor = complete.PredictNothing
		case "FILE":
			predictor = complete.PredictFiles("*")
		case "DIR":
			predictor = complete.PredictDirs("*")
		}
		predictors["-"+f.Name] = predictor
	})
	return predictors
}

// repeatedFlag declares a flag that may be given more than once.
func repeatedFlag(flags *flag.FlagSet, name, usage string) *[]string {
	var values []string
	flags.Func(name, usage, func(value string) error {
		values = append(values, value)
		return nil
	})
	return &values
}

func jsonFlag(flags *flag.FlagSet) *bool { return flags.Bool("json", false, "Print JSON.") }

func stateChoiceFlag(flags *flag.FlagSet, choice *state.Choice, name, usage string) {
	flags.Func(name, usage, func(value string) error {
		if *choice = state.Choice(value); *choice != state.Restore && *choice != state.Fresh {
			return fmt.Errorf("it is %s or %s", state.Restore, state.Fresh)
		}
		return nil
	})
}
