package driver

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/google/uuid"
	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/terraform-exec/tfexec"
	"github.com/zclconf/go-cty/cty"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
)

const stateLimit = 30 * time.Second

// stateKey is where the Consul backend keeps a task's state.
func stateKey(backend *config.ConsulBackend, task string) string {
	if task == "default" {
		return backend.Path
	}
	return backend.Path + "-env:" + task
}

// locationArguments are those of any backend that say where a state is, and
// not how to get at it.
var locationArguments = []string{
	"path", "datacenter", "workspace_dir", "bucket", "key", "prefix", "workspace_key_prefix",
	"storage_account_name", "container_name", "secret_suffix", "namespace", "schema_name", "object_name",
}

// location identifies a task's state, the same on every host that shares it.
func (d *Driver) location(task config.Task) string {
	backend := d.cfg.Driver.Backend
	sum := sha256.New()
	fmt.Fprintln(sum, backend.Type)
	for _, name := range locationArguments {
		fmt.Fprintf(sum, "%q\n", argument(backend, name, ""))
	}
	if backend.Type == "local" {
		host, _ := os.Hostname()
		fmt.Fprintln(sum, host, task.WorkingDir)
	}
	return fmt.Sprintf("%x", sum.Sum(nil)[:6])
}

func argument(backend config.Backend, name, fallback string) string {
	if value, set := backend.Args[name]; set && value.Type() == cty.String && !value.IsNull() {
		return value.AsString()
	}
	return fallback
}

func (f *folder) inFolder(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return f.path(path)
}

func (f *folder) localWorkspace() string {
	return filepath.Join(f.inFolder(argument(f.backend, "workspace_dir", "terraform.tfstate.d")), f.task.Name)
}

func (f *folder) localStateFile() string {
	if f.task.Name == "default" {
		return f.inFolder(argument(f.backend, "path", "terraform.tfstate"))
	}
	return filepath.Join(f.localWorkspace(), "terraform.tfstate")
}

// readsDirectly reports whether the state can be read with no Terraform process.
func (f *folder) readsDirectly() bool { return f.backend.Consul != nil || f.backend.Type == "local" }

// readState returns what the backend holds. Unless it is read directly, the
// folder must have been initialised.
func (f *folder) readState(ctx context.Context) (stateFile, error) {
	var raw []byte
	var err error
	switch {
	case f.backend.Consul != nil:
		raw, err = f.readConsulState(ctx)
	case f.backend.Type == "local":
		if raw, err = os.ReadFile(f.localStateFile()); errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
	default:
		raw, err = f.pull(ctx)
	}
	if err != nil {
		return stateFile{}, err
	}
	s, err := parseState(raw)
	if err != nil {
		return stateFile{}, failure.New(failure.StateConflict, "what the backend holds is not a Terraform state").With("%v", err).
			Advise("Move it out of the way. Lockstep then offers to restore its own copy.")
	}
	return s, nil
}

func (f *folder) pull(ctx context.Context) ([]byte, error) {
	raw, err := call(ctx, f, func(ctx context.Context, tf *tfexec.Terraform) (string, error) { return tf.StatePull(ctx) })
	return []byte(raw), err
}

func (f *folder) readConsulState(ctx context.Context) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, stateLimit)
	defer cancel()
	get := func(key string) ([]byte, error) {
		pair, _, err := f.states.Client.KV().Get(key, f.states.Query(ctx))
		if err != nil {
			return nil, consul.Explain(err, "reading the state", consul.WriteRule(key))
		}
		if pair == nil {
			return nil, nil
		}
		return pair.Value, nil
	}
	raw, err := get(stateKey(f.backend.Consul, f.task.Name))

	// A state beyond Consul's limit for a value is a list of other keys.
	var pointer struct {
		Hash   string `json:"current-hash"`
		Chunks []string
	}
	if err != nil || !bytes.Contains(raw, []byte(`"current-hash"`)) || json.Unmarshal(raw, &pointer) != nil || pointer.Hash == "" {
		return raw, err
	}
	raw = nil
	for _, key := range pointer.Chunks {
		chunk, err := get(key)
		if err != nil {
			return nil, err
		}
		raw = append(raw, chunk...)
	}
	return raw, nil
}

// seed gives the Consul backend an empty state. That makes the workspace exist,
// and an interrupted first apply can otherwise fail to save what it made.
func (l *Locked) seed(ctx context.Context) (stateFile, error) {
	raw := fmt.Appendf(nil, `{"version":4,"terraform_version":"0.13.0","serial":0,"lineage":%q,"outputs":{},"resources":[]}`, uuid.NewString())
	var packed bytes.Buffer
	zip := gzip.NewWriter(&packed)
	_, _ = zip.Write(raw) // a buffer can't fail
	_ = zip.Close()

	key := stateKey(l.backend.Consul, l.task.Name)
	if _, err := l.stateTxn(ctx, &api.KVTxnOp{Verb: api.KVCAS, Key: key, Value: packed.Bytes()}); err != nil {
		return stateFile{}, consul.Explain(err, "creating the state", consul.WriteRule(key))
	}
	return parseState(raw)
}

// stateTxn acts on the Consul that holds the states, fenced if the lock is there.
func (l *Locked) stateTxn(ctx context.Context, ops ...*api.KVTxnOp) ([]*api.KVPair, error) {
	if l.lock != nil && l.lock.Scope == l.states {
		return l.lock.Fenced(ctx, ops...)
	}
	return l.states.Txn(ctx, ops...)
}

// confirmState checks that the state is where the lock is. Behind one address
// for two clusters, Terraform may have written it to the other.
func (l *Locked) confirmState(ctx context.Context, before stateFile, changed bool) error {
	if l.backend.Consul == nil {
		return nil
	}
	key := stateKey(l.backend.Consul, l.task.Name)
	results, err := l.stateTxn(ctx, &api.KVTxnOp{Verb: api.KVGet, Key: key})
	if err == nil && len(results) == 1 && changed {
		if written, zipErr := unzip(results[0].Value); zipErr == nil && before.exists() && bytes.Equal(written, before.raw) {
			err = errors.New("resources changed, and the state beside the lock did not")
		}
	}
	if err == nil {
		return nil
	}
	if split := l.states.Client.CheckSplit(ctx); split != nil {
		return failure.From(split, failure.ConsulSplitCluster).With("after the apply: %v", err)
	}
	return consul.Explain(err, "confirming that the state was saved", consul.WriteRule(key))
}
