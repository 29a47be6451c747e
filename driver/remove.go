package driver

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/terraform-exec/tfexec"

	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/templates"
)

// Remove deletes the state, the ledger and the folder of a task whose
// infrastructure Apply has just destroyed.
func (l *Locked) Remove(ctx context.Context) error {
	return l.under(ctx, nil, func(ctx context.Context) error {
		if n := len(l.current.objects); n > 0 {
			return failure.New(failure.ApplyFailed, "the state still holds %d resources, so it is kept", n)
		}
		if err := l.removeState(ctx); err != nil {
			return err
		}
		if err := l.ledgers.Delete(ctx); err != nil {
			return err
		}
		if filepath.Dir(l.dir) == l.cfg.WorkingDir {
			return os.RemoveAll(l.dir)
		}
		// A folder that the operator chose may hold files of theirs.
		var err error
		for _, name := range append(templates.FileNames(), privateDir, ".terraform", ".terraform.lock.hcl", logFile, logFile+".1") {
			err = errors.Join(err, os.RemoveAll(l.path(name)))
		}
		_, _ = os.Remove(l.path("terraform.tfstate.d")), os.Remove(l.dir) // if they are empty
		return err
	})
}

func (l *Locked) removeState(ctx context.Context) error {
	switch {
	case l.backend.Consul != nil:
		key := stateKey(l.backend.Consul, l.task.Name)
		if _, err := l.stateTxn(ctx, &api.KVTxnOp{Verb: api.KVDelete, Key: key}); err != nil {
			return consul.Explain(err, "deleting the state", consul.WriteRule(key))
		}
		return nil
	case l.task.Name == "default":
		return nil // Terraform can't delete that workspace
	case l.backend.Type == "local":
		return os.RemoveAll(l.localWorkspace())
	}
	return l.do(ctx, func(ctx context.Context, tf *tfexec.Terraform) error {
		if err := tf.WorkspaceSelect(ctx, "default"); err != nil {
			return err
		}
		return errors.Join(l.forgetInit(), tf.WorkspaceDelete(ctx, l.task.Name))
	})
}
