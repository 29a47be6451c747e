package driver

import (
	"context"
	"errors"
	"path/filepath"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/answers"
	"github.com/lockstep-sync/lockstep/driver/internal/backend"
	"github.com/lockstep-sync/lockstep/driver/internal/backendkeys"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/internal/kv"
)

// This file says where a task's answers are kept, and under which key.

// answers returns the store of the task's answers.
func (w *Workspace) answers() answers.Store {
	d, settings := w.driver, w.dir.Backend()
	store := answers.Store{Dir: w.dir.AnswersDir(), Keys: answerKeys{w}}
	scope, folder := d.locator.Own, d.locator.LedgerBase(w.task, settings)+"/answers/"
	switch {
	case settings.Type == "local":
		if journal := w.ledger.Journal; journal == nil || journal.UnboundAnswers == "" {
			store.Dir = filepath.Join(filepath.Dir(w.dir.LocalStateFile()), ".answers")
		}
		return store
	case settings.Consul != nil:
		scope, folder = d.locator.States, backend.ConsulKey(settings.Consul, w.task.Name)+"/.answers/"
	}
	store.Shared = kv.InConsul(scope, folder).Fenced(w.lock.fenceIn(scope))
	return store
}

// answerKeys wraps an apply's key with OpenTofu's state encryption, where that is in use. Otherwise, for a backend
// that only Terraform can reach, it takes a key pair.
type answerKeys struct{ *Workspace }

func (k answerKeys) Wrap(ctx context.Context, secret []byte) ([]byte, error) {
	switch {
	case k.state.cipher.InUse():
		return k.state.cipher.Seal(ctx, statefile.WithKey(secret))
	case k.backend.Direct():
		return nil, nil
	}
	public, err := k.driver.keys.PublicKey(ctx, k.task.Name)
	if err != nil {
		k.output.Note(hclog.Warn, "the providers' answers are kept only on this host, since no key for them could be had: %v", k.redactor.String(err.Error()))
		return nil, answers.ErrStayOnHost
	}
	return backendkeys.Wrap(public, secret)
}

func (k answerKeys) Unwrap(ctx context.Context, envelope []byte) ([]byte, error) {
	return k.driver.keys.Unwrap(ctx, k.task.Name, envelope, k.state.cipher.Open)
}

// readingKeys is answerKeys for a task whose folder is not locked, and may not exist.
type readingKeys struct {
	driver *Driver
	task   config.Task
	dir    workdir.Dir
}

func (readingKeys) Wrap(context.Context, []byte) ([]byte, error) { return nil, errors.ErrUnsupported }

func (k readingKeys) Unwrap(ctx context.Context, envelope []byte) ([]byte, error) {
	return k.driver.keys.Unwrap(ctx, k.task.Name, envelope, func(ctx context.Context, envelope []byte) (statefile.State, error) {
		scratch, remove, err := k.dir.BareScratch()
		if err != nil {
			return statefile.State{}, err
		}
		defer remove()
		return scratch.Cipher(k.driver.locator.QuietTerraform(ctx, k.task, scratch, nil)).Open(ctx, envelope)
	})
}
