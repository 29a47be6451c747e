package driver

import (
	"context"

	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/internal/failure"
)

// readRestored takes the state that a restore would write to the backend, from the task's own folder.
func (p *Preview) readRestored(ctx context.Context, dir workdir.Dir) (err error) {
	for _, path := range []string{dir.ErroredFile(), dir.CopyFile()} {
		if p.current, err = p.scratch.Cipher(p.planner.terraform).Complete(ctx, workdir.ReadState(path)); err != nil || p.current.Exists() {
			return err
		}
	}
	return failure.New(failure.StateConflict, "this host has no copy of the state to restore")
}
