package main

import (
	"context"
	"flag"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/internal/app/api"
	"github.com/lockstep-sync/lockstep/internal/app/doctor"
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
			s, err := newStack(term, files)
			if err != nil {
				if *asJSON {
					_ = printChecks(term, true, []doctor.Check{doctor.Result("config", "", err)})
				}
				return err
			}
			defer s.close()
			if *policy {
				term.printf("%s", doctor.Policy(s.cfg))
				return nil
			}

			_, err = api.LoadSecurity(s.cfg)
			d := doctor.Doctor{Config: s.cfg, Consul: s.consul, Watcher: s.watcher, Secrets: s.secrets, DriverError: s.findEngine(ctx)}
			d.Driver = s.driver
			checks := append([]doctor.Check{doctor.Result("config", "valid, with "+plural(len(s.cfg.Tasks), "task"), err)}, d.Examine(ctx)...)
			for i, check := range checks {
				checks[i].Message = s.redactor.String(check.Message)
				for j, line := range check.Evidence {
					check.Evidence[j] = s.redactor.String(line)
				}
			}
			return printChecks(term, *asJSON, checks)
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
