package main

import (
	"errors"
	"flag"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/secrets"
)

// configFlags are -config-file and -config-dir, in the order given.
type configFlags struct {
	sources []config.Source
}

func addConfigFlags(flags *flag.FlagSet) *configFlags {
	c := &configFlags{}
	add := func(dir bool) func(string) error {
		return func(path string) error {
			c.sources = append(c.sources, config.Source{Path: path, Dir: dir})
			return nil
		}
	}
	flags.Func("config-file", "Read this `FILE`, ending in .hcl or .json. May be repeated; later values win.", add(false))
	flags.Func("config-dir", "Read the .hcl and .json files of this `DIR`, in name order. May be repeated.", add(true))
	return c
}

// load reads and checks the configuration afresh. The caller reports its Warnings.
func (c *configFlags) load() (*config.Config, error) {
	if len(c.sources) == 0 {
		return nil, exitWith(exitMissingFlag, errors.New("no configuration: pass -config-file or -config-dir, or see `lockstep -help`"))
	}
	cfg, err := config.Load(c.sources)
	if err != nil {
		return nil, exitWith(exitBadConfig, err)
	}
	if err := secrets.Validate(cfg.Providers); err != nil {
		return nil, exitWith(exitBadConfig, err)
	}
	return cfg, nil
}

// spelled gives the flags back, for a command that is suggested to the operator.
func (c *configFlags) spelled() []string {
	var flags []string
	for _, source := range c.sources {
		name := "-config-file"
		if source.Dir {
			name = "-config-dir"
		}
		flags = append(flags, name, source.Path)
	}
	return flags
}
