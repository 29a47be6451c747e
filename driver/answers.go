package driver

import (
	"context"
	"crypto/ecdh"
	"crypto/hpke"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"path/filepath"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/driver/internal/answers"
	"github.com/lockstep-sync/lockstep/driver/internal/backend"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/internal/kv"
)

// This file says where a task's answers are kept, and under which key.

// answers returns the task's place for them.
func (w *Workspace) answers() answers.Store {
	d, settings := w.driver, w.dir.Backend()
	store := answers.Store{Dir: w.dir.AnswersDir(), Keys: answerKeys{w}}
	scope, folder := d.own, d.ledgerBase(w.task, settings)+"/answers/"
	switch {
	case settings.Type == "local":
		if journal := w.ledger.Journal; journal == nil || journal.UnboundAnswers == "" {
			store.Dir = backend.NewLocal(backend.Options{Settings: settings, Workspace: w.task.Name, Dir: w.dir.Path()}).File
			store.Dir = filepath.Join(filepath.Dir(store.Dir), ".answers")
		}
		return store
	case settings.Consul != nil:
		scope, folder = d.states, backend.ConsulKey(settings.Consul, w.task.Name)+"/.answers/"
	}
	store.Shared = kv.InConsul(scope, folder)
	if w.lock.lease != nil && w.lock.lease.Scope == scope {
		store.Shared = kv.Fenced(store.Shared, w.lock.lease)
	}
	return store
}

// answerKeys wraps an apply's key with OpenTofu's state encryption, where that is in use. Otherwise, for a backend
// that only Terraform can reach, it takes a key pair. Consul has the public half, so no run waits
// for the backend, and only a recovery reads the private half from there.
type answerKeys struct{ *Workspace }

// sealedKey is the envelope that a key pair makes. It is a stored format.
type sealedKey struct {
	Version int    `json:"version"`
	Pair    string `json:"pair"`
	Sealed  []byte `json:"sealed"`
}

const pairPrefix = "answers-"

func pairID(public []byte) string { return fmt.Sprintf("%s%.8x", pairPrefix, sha256.Sum256(public)) }

// publicKeyPlace is shared by all tasks of a backend.
func (d *Driver) publicKeyPlace() (kv.Store, string) {
	return kv.InConsul(d.own, path.Join(d.cfg.Consul.OwnPath(), "states")+"/"), ".answers-key." + backend.Location(d.cfg.Driver.Backend.WithLedgerPerServer(), "")
}

func (k answerKeys) Wrap(ctx context.Context, secret []byte) ([]byte, error) {
	switch {
	case k.state.cipher.InUse():
		return k.state.cipher.Seal(ctx, statefile.WithKey(secret))
	case k.backend.Direct():
		return nil, nil
	}
	public, err := k.publicKey(ctx)
	if err != nil {
		k.output.note(hclog.Warn, "the providers' answers are kept only on this host, since no key for them could be had: %v", k.redactor.String(err.Error()))
		return nil, answers.ErrStayOnHost
	}
	sealed, err := hpke.Seal(public, hpke.HKDFSHA256(), hpke.AES256GCM(), nil, secret)
	if err != nil {
		return nil, err
	}
	return json.Marshal(sealedKey{Version: 1, Pair: pairID(public.Bytes()), Sealed: sealed})
}

// publicKey makes the pair if there is none. If two hosts do so at once, the backend has both.
func (k answerKeys) publicKey(ctx context.Context) (hpke.PublicKey, error) {
	k.driver.makingKey.Lock()
	defer k.driver.makingKey.Unlock()
	db, name := k.driver.publicKeyPlace()
	switch public, err := kv.Load[[]byte](ctx, db, name); {
	case err != nil:
		return nil, err
	case public != nil:
		return hpke.DHKEM(ecdh.X25519()).NewPublicKey(public)
	}
	pair, err := hpke.DHKEM(ecdh.X25519()).GenerateKey()
	if err != nil {
		return nil, err
	}
	private, err := pair.Bytes()
	if err == nil {
		err = k.driver.Keys().SaveKey(ctx, k.task.Name, pairID(pair.PublicKey().Bytes()), private)
	}
	if err == nil {
		err = db.Commit(ctx, kv.Pair{Key: name, Value: kv.Encode(pair.PublicKey().Bytes())})
	}
	return pair.PublicKey(), err
}

func (k answerKeys) Unwrap(ctx context.Context, envelope []byte) ([]byte, error) {
	return k.driver.unwrap(ctx, k.task.Name, envelope, k.state.cipher.Open)
}

// unwrap undoes answerKeys.Wrap. decrypt is for what OpenTofu has encrypted.
func (d *Driver) unwrap(ctx context.Context, task string, envelope []byte, decrypt func(context.Context, []byte) (statefile.State, error)) ([]byte, error) {
	var sealed sealedKey
	if json.Unmarshal(envelope, &sealed) != nil || sealed.Pair == "" {
		opened, err := decrypt(ctx, envelope)
		if err != nil {
			return nil, err
		}
		return opened.Key()
	}
	pair, err := d.privateKey(ctx, task, sealed.Pair)
	if err != nil {
		return nil, err
	}
	return hpke.Open(pair, hpke.HKDFSHA256(), hpke.AES256GCM(), nil, sealed.Sealed)
}

// privateKey asks the backend once for all tasks, since that takes seconds.
func (d *Driver) privateKey(ctx context.Context, task, id string) (hpke.PrivateKey, error) {
	d.loadingKey.Lock()
	defer d.loadingKey.Unlock()
	if d.privateKeys[id] == nil {
		private, err := d.Keys().LoadKey(ctx, task, id)
		if errors.Is(err, statefile.ErrNoKey) { // so that the next run makes another pair
			db, name := d.publicKeyPlace()
			err = errors.Join(err, db.Commit(ctx, kv.Delete(name)))
		}
		if err != nil {
			return nil, err
		}
		d.privateKeys[id] = private
	}
	return hpke.DHKEM(ecdh.X25519()).NewPrivateKey(d.privateKeys[id])
}
