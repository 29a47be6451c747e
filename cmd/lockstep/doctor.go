package main

import (
	"context"
	"flag"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/daemon/doctor"
)

func doctorCommand(term *terminal, flags *flag.FlagSet) command {
	files := addConfigFlags(flags)
	asJSON := jsonFlag(flags)
	policy := flags.Bool("policy", false, "Print the least Consul ACL policy for the configuration, and check nothing.")
	return command{
		synopsis: "Check what a run needs",
		help: "Checks the configuration, the engine, the folders, Consul, a real session and lock on a scratch key, " +
			"each task's reads under this token, and who holds each task's lock. It applies nothing.",
		run: func(ctx context.Context, _ []string) error {
			a, err := files.newApp(term)
			if err != nil {
				if *asJSON {
					_ = printChecks(term, true, []doctor.Check{doctor.Result("config", "", err)})
				}
				return err
			}
			defer a.Close()
			if *policy {
				term.printf("%s", a.Policy())
				return nil
			}
			return printChecks(term, *asJSON, a.Examine(ctx))
		},
	}
}

func printChecks(term *terminal, asJSON bool, checks []doctor.Check) (err error) {
	failed := slices.ContainsFunc(checks, func(c doctor.Check) bool { return c.Status == doctor.Fail })
	if asJSON {
		err = term.printJSON(struct {
			OK     bool           `json:"ok"`
			Checks []doctor.Check `json:"checks"`
		}{!failed, checks})
	} else {
		var rows [][]string
		for _, c := range checks {
			text := c.Message
			if c.Code != "" {
				text = string(c.Code) + ": " + text
			}
			if len(c.Evidence) > 0 {
				text += " (" + strings.Join(c.Evidence, "; ") + ")"
			}
			if c.Advice != "" {
				text += ". Fix: " + c.Advice
			}
			rows = append(rows, []string{string(c.Status), c.Name, text})
		}
		err = term.table(rows)
	}
	if err == nil && failed {
		return exitWith(exitFailed, nil)
	}
	return err
}
