package daemon

import (
	"cmp"
	"context"
	"errors"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/state"
)

// Reload reads the configuration files again, whole or not at all, and logs
// how that went. It names the changed settings that need a restart.
func (d *Daemon) Reload(ctx context.Context) (needRestart []string, err error) {
	d.reloading.Lock()
	defer d.reloading.Unlock()
	log := d.app.log

	needRestart, err = d.reload(ctx)
	if err != nil {
		log.Error("the configuration was refused, and the old one goes on", "error", err)
		return nil, err
	}
	if len(needRestart) > 0 {
		log.Warn("these settings have changed, and need a restart", "settings", needRestart)
	}
	log.Info("the configuration was reloaded", "tasks", len(d.controller.Config().Tasks))
	return needRestart, nil
}

// Hangup is Reload for SIGHUP, and records that in the audit.
func (d *Daemon) Hangup(ctx context.Context) {
	act := state.Act{By: "SIGHUP", Action: "reload", Outcome: state.Accepted}
	if _, err := d.Reload(ctx); err != nil {
		act.Outcome, act.Reason = state.Refused, err.Error()
	}
	d.audit.Record(ctx, act)
}

func (d *Daemon) reload(ctx context.Context) (needRestart []string, err error) {
	loaded, err := LoadConfig(d.app.options.Sources)
	if err != nil {
		return nil, err
	}
	d.app.maskSecretsAndWarn(loaded)
	cfg, needRestart := d.controller.Config().Reloaded(loaded)
	if cfg.HighAvailability != nil && cfg.ServesOnlyStatus() {
		return nil, errors.New("a member that is not on loopback needs api_token_file, api_token or tls.verify_incoming")
	}
	security, err := api.LoadSecurity(cfg)
	if err != nil {
		return nil, err
	}
	useConsulTLS, consulErr := d.app.consul.ReloadTLS()
	useStatesTLS, statesErr := d.states.ReloadTLS()
	useVaultTLS, vaultErr := d.app.secrets.ReloadTLS()
	useAuditFile, auditErr := d.audit.UseFile(cfg.AuditFile)
	if err := cmp.Or(consulErr, statesErr, vaultErr, auditErr); err != nil {
		return nil, err
	}
	if err := d.controller.Reload(ctx, cfg); err != nil {
		return nil, err
	}

	// The controller has taken it, so nothing from here on may fail.
	d.server.Secure(security)
	useConsulTLS()
	useStatesTLS()
	useVaultTLS()
	useAuditFile()
	d.notifier.Configure(cfg.Notify)
	d.app.log.SetLevel(hclog.LevelFromString(cfg.LogLevel))
	return needRestart, nil
}
