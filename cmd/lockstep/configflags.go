package main

import (
	"context"
	"errors"
	"flag"
	"io/fs"
	"os"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/daemon"
)

const defaultConfig = "lockstep.hcl"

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
	flags.Func("config-file", "Read this `FILE`, ending in .hcl or .json. May be repeated; later values win. The default is ./"+defaultConfig+".", add(false))
	flags.Func("config-dir", "Read the .hcl and .json files of this `DIR`, in name order. May be repeated.", add(true))
	return c
}

// newApp builds Lockstep from the configuration. The caller closes it.
func (c *configFlags) newApp(term *terminal) (*daemon.App, error) {
	if err := c.require(); err != nil {
		return nil, err
	}
	return daemon.New(daemon.Options{Sources: c.sources, Version: buildVersion(), Log: term.stderr})
}

// require falls back on the default file, where no flag is given.
func (c *configFlags) require() error {
	if len(c.sources) > 0 {
		return nil
	}
	if _, err := os.Stat(defaultConfig); errors.Is(err, fs.ErrNotExist) {
		return missingFlag("no configuration: there is no ./%s; pass -config-file or -config-dir, or see `lockstep -help`", defaultConfig)
	}
	c.sources = []config.Source{{Path: defaultConfig}}
	return nil
}

// withApp completes a command that works on this host, from the configuration. It adds the flags for that.
func withApp(term *terminal, flags *flag.FlagSet, cmd command, run func(ctx context.Context, a *daemon.App, args []string) error) command {
	files := addConfigFlags(flags)
	cmd.run = func(ctx context.Context, args []string) error {
		a, err := files.newApp(term)
		if err != nil {
			return err
		}
		defer a.Close()
		return run(ctx, a, args)
	}
	return cmd
}
