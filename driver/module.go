package driver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/files"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/templates"
)

// CheckModule returns an error if a task's module certainly does not exist. A
// source that can't be reached just now gets the benefit of the doubt.
func (d *Driver) CheckModule(ctx context.Context, task config.Task) error {
	if folder := task.LocalModule(); folder != "" {
		if info, err := os.Stat(folder); err != nil || !info.IsDir() {
			return fmt.Errorf("the module %s does not exist: there is no folder %s", task.Module, folder)
		}
		return nil
	}
	scratch, remove, err := workdir.Of(d.cfg, task, d.engine.Binary).Scratch()
	if err != nil {
		return nil //nolint:nilerr // a run reports what is wrong with the disk
	}
	defer remove()
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	tf := d.quietTerraform(ctx, task, scratch, nil)
	if err = files.Write(scratch.Path("main.tf"), templates.ModuleCall(task.Name, task.ModuleSource(), task.Version)); err == nil {
		err = tf.Get(ctx, scratch.Path())
	}
	if failure.CodeOf(err) == failure.ModuleInvalid {
		return errors.New(d.redactor.String(fmt.Sprintf("the module %s can't be had: %v", task.Module, err)))
	}
	return nil
}
