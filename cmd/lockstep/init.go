package main

import (
	"context"
	"embed"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/posener/complete"
)

//go:embed starter
var starter embed.FS

func initCommand(term *terminal, _ *flag.FlagSet) command {
	return command{
		synopsis: "Write a starter configuration and module",
		help:     "Writes lockstep.hcl and module/main.tf into a folder, by default the current one. It overwrites nothing.",
		args:     "[DIR]",
		complete: complete.PredictDirs("*"),
		run: func(_ context.Context, args []string) error {
			dir := append(args, ".")[0]
			for _, name := range []string{"lockstep.hcl", "module"} {
				if _, err := os.Lstat(filepath.Join(dir, name)); err == nil {
					return fmt.Errorf("%s already exists; nothing was written", filepath.Join(dir, name))
				}
			}
			files, err := fs.Sub(starter, "starter")
			if err != nil {
				return err
			}
			if err := os.CopyFS(dir, files); err != nil {
				return err
			}
			term.printf("Wrote lockstep.hcl and module/main.tf in %s. From there, run:\n\n  lockstep start -config-file lockstep.hcl -once\n", dir)
			return nil
		},
	}
}
