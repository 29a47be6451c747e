package daemon

import (
	"context"
	"fmt"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/daemon/doctor"
	"github.com/lockstep-sync/lockstep/driver"
)

// Examine checks all that a run needs, and applies nothing. Secrets are masked in what it returns.
func (a *App) Examine(ctx context.Context) []doctor.Check {
	examiner := doctor.Doctor{Config: a.cfg, Consul: a.consul, Watcher: a.watcher, Secrets: a.secrets}
	examiner.Driver, examiner.DriverError = a.openDriver(ctx, driver.Options{})

	checks := append([]doctor.Check{a.checkConfig()}, examiner.Examine(ctx)...)
	for i, check := range checks {
		checks[i].Message = a.redactor.String(check.Message)
		for j, line := range check.Evidence {
			check.Evidence[j] = a.redactor.String(line)
		}
	}
	return checks
}

// checkConfig checks what New has not: the files of the API's token and certificates.
func (a *App) checkConfig() doctor.Check {
	message := fmt.Sprintf("valid, with %d tasks", len(a.cfg.Tasks))
	if len(a.cfg.Tasks) == 1 {
		message = "valid, with 1 task"
	}
	_, err := api.LoadSecurity(a.cfg)
	return doctor.Result("config", message, err)
}

// Policy is the least Consul ACL policy that the configuration needs.
func (a *App) Policy() string { return doctor.Policy(a.cfg) }
