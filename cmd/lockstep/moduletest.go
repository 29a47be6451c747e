package main

import (
	"context"
	"flag"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/posener/complete"

	"github.com/lockstep-sync/lockstep/daemon"
	"github.com/lockstep-sync/lockstep/driver/moduletest"
	"github.com/lockstep-sync/lockstep/driver/moduletest/verdict"
)

func moduleTestCommand(term *terminal, flags *flag.FlagSet) command {
	variableFiles := repeatedFlag(flags, "var-file", "Take the module's variables from this `FILE`. May be repeated. A required variable that is in none is made up.")
	inputs := flags.String("inputs", "", "Start from the Consul data in this `FILE`, and not from a made-up catalog. It is what start -inspect -inputs reads.")
	engine := flags.String("engine", "", "Use this `PROGRAM`. The default is terraform, or else tofu, from PATH.")
	asJSON := jsonFlag(flags)
	return command{
		synopsis: "Try a module with made-up catalogs",
		help: "Takes the module in DIR through made-up catalogs, and reports each fault with its input, its file and line, and the mend. " +
			"It needs no Consul, device or credentials: the providers are mocked, and no provisioner runs. It exits 11 if it finds a fault.",
		args:     "DIR",
		complete: complete.PredictDirs("*"),
		run: func(ctx context.Context, args []string) error {
			if info, err := os.Stat(args[0]); err != nil || !info.IsDir() {
				return badFlag("there is no folder %s", args[0])
			}
			ctx, stop := signal.NotifyContext(ctx, syscall.SIGTERM, syscall.SIGINT)
			defer stop()
			report, err := daemon.ModuleTest{Dir: args[0], Engine: *engine, VariableFiles: *variableFiles, InputsFile: *inputs}.Run(ctx)
			if err != nil {
				return err
			}
			passed := report.Count(verdict.Fault) == 0
			if *asJSON {
				err = term.printJSON(struct {
					Success bool `json:"success"`
					moduletest.Report
				}{passed, report})
			} else {
				printFindings(term, report)
			}
			if err == nil && !passed {
				return exitWith(exitFailed, nil)
			}
			return err
		},
	}
}

func printFindings(term *terminal, report moduletest.Report) {
	labels := map[verdict.Level]string{verdict.Fault: "Fault", verdict.Note: "Note", verdict.NotJudged: "Not judged"}
	for _, f := range report.Findings {
		term.printf("%s: %s\n", labels[f.Level], f.Message)
		if f.Line > 0 {
			term.printf("  at     %s\n", f.Place)
		}
		for _, row := range [][2]string{{"input", f.Input}, {"why", f.Detail}, {"mend", f.Mend}} {
			if row[1] != "" {
				term.printf("  %-6s %s\n", row[0], strings.TrimSpace(indent(strings.Join(strings.Fields(row[1]), " "), 9)))
			}
		}
		term.printf("\n")
	}
	if len(report.MadeUp) > 0 {
		term.printf("Values were made up for: %s.\n", strings.Join(report.MadeUp, ", "))
	}
	term.printf("%s, %s and %d not judged, in %s of %s.\n", plural(report.Count(verdict.Fault), "fault"), plural(report.Count(verdict.Note), "note"),
		report.Count(verdict.NotJudged), plural(report.Runs, "run"), report.Engine)
}
