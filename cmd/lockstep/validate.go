package main

import (
	"context"
	"flag"

	"github.com/lockstep-sync/lockstep/daemon"
)

func validateCommand(term *terminal, flags *flag.FlagSet) command {
	files := addConfigFlags(flags)
	return command{
		synopsis: "Check the configuration",
		help: "Checks the configuration and reports every error with its file and line. " +
			"It needs neither Consul nor Terraform; `lockstep doctor` checks those.",
		run: func(context.Context, []string) error {
			if err := files.require(); err != nil {
				return err
			}
			cfg, err := daemon.LoadConfig(files.sources)
			if err != nil {
				return err
			}
			for _, warning := range cfg.Warnings {
				term.warnf("%s", warning)
			}
			contents := plural(len(cfg.Tasks), "task")
			if len(cfg.TaskSets) > 0 {
				contents += " and " + plural(len(cfg.TaskSets), "task set")
			}
			term.printf("The configuration is valid: %s.\n", contents)
			return nil
		},
	}
}
