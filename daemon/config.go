package daemon

import (
	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/secrets"
)

// LoadConfig reads and checks a configuration, with its providers' templates.
// The caller reports its Warnings.
func LoadConfig(sources []config.Source) (*config.Config, error) {
	cfg, err := config.Load(sources)
	if err != nil {
		return nil, badSetup(err)
	}
	if err := secrets.Validate(cfg.Providers); err != nil {
		return nil, badSetup(err)
	}
	return cfg, nil
}

// maskSecretsAndWarn logs a configuration's warnings. They may quote its secrets, so those are masked first.
func (a *App) maskSecretsAndWarn(cfg *config.Config) {
	a.redactor.Add(cfg.Secrets()...)
	for _, task := range cfg.Tasks {
		a.redactor.Add(task.Secrets()...)
	}
	for _, set := range cfg.TaskSets {
		a.redactor.Add(set.Template.Secrets()...)
	}
	for _, warning := range cfg.Warnings {
		a.log.Warn(warning)
	}
}

// configFlags spells sources as flags, for the commands that a failure suggests.
func configFlags(sources []config.Source) []string {
	var flags []string
	for _, source := range sources {
		name := "-config-file"
		if source.Dir {
			name = "-config-dir"
		}
		flags = append(flags, name, source.Path)
	}
	return flags
}
