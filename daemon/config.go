package daemon

import (
	"context"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/internal/secrets"
	"github.com/lockstep-sync/lockstep/state"
)

// LoadConfig reads and checks a configuration, with its providers' templates.
// The caller reports its Warnings.
func LoadConfig(sources []config.Source) (*config.Config, error) {
	cfg, err := config.Load(sources)
	if err != nil {
		return nil, &Error{Kind: BadSetup, Err: err}
	}
	if err := secrets.Validate(cfg.Providers); err != nil {
		return nil, &Error{Kind: BadSetup, Err: err}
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

// allTasks is Previewer.Tasks, with the members of any sets.
func (a *App) allTasks(ctx context.Context, p controller.Previewer) (_ []controller.Definition, err error) {
	var members map[string]state.SetMember
	ctx, cancel := context.WithTimeout(ctx, consulTimeout)
	defer cancel()
	if len(a.cfg.TaskSets) > 0 {
		if members, err = a.sharedStore().SetMembers(ctx); err != nil {
			return nil, err
		}
	}
	return p.Tasks(ctx, a.cfg, members)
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
