package engine

import (
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/lockstep-sync/lockstep/driver/internal/files"
)

// The moments at which an engine writes its state.
const (
	AfterEachResource = "resource"
	AtIntervals       = "interval" // when a resource completes 20 s or more after the last write
	AtTheEnd          = "end"
)

const (
	// PersistVariable sets how often the engine writes its state. Apply sets it.
	PersistVariable = "TF_STATE_PERSIST_INTERVAL"
	// persistAlways is a number of seconds that overflows into a negative
	// duration, so that the interval has always passed. That is not documented,
	// which is why each binary is probed.
	persistAlways   = "9223372037"
	persistShortest = "20" // OpenTofu panics below this

	// checkpointBudget is the most state that "auto" writes in one run.
	checkpointBudget = 32 << 20
	typicalResource  = 1 << 10
)

// Checkpoints returns the finest mode that the engine has: resource, interval or end.
func (e *Engine) Checkpoints(ctx context.Context) string {
	if e.writesPerResource(ctx) {
		return AfterEachResource
	}
	return e.Binary.documentedCheckpoints()
}

// documentedCheckpoints returns the finest mode that needs no probe.
func (b Binary) documentedCheckpoints() string {
	if b.AtLeast("1.5.0") {
		return AtIntervals
	}
	return AtTheEnd
}

// CheckpointMode chooses the mode for one run.
func (e *Engine) CheckpointMode(ctx context.Context, setting string, changes, stateSize int) string {
	// Each change writes the whole state, which grows as it goes.
	burden := changes * (stateSize + changes*typicalResource/2)
	if setting == AfterEachResource || setting == "auto" && (changes <= 1 || burden <= checkpointBudget) {
		return e.Checkpoints(ctx)
	}
	return e.Binary.documentedCheckpoints()
}

func checkpointEnv(mode string) string {
	if mode == AfterEachResource {
		return PersistVariable + "=" + persistAlways
	}
	return PersistVariable + "=" + persistShortest
}

func (e *Engine) writesPerResource(ctx context.Context) bool {
	e.probing.Lock()
	defer e.probing.Unlock()
	if e.perResource != nil {
		return *e.perResource
	}
	record := cachedRecord(e.options, e.Binary.Path)
	if record.Stamp == "" {
		record = engineRecord{Stamp: stamp(e.Binary.Path), Banner: e.Binary.Name + " v" + e.Binary.Version.String()}
		var err error
		if e.Binary.AtLeast("1.8.0") {
			record.PerResource, err = e.probe(ctx)
		}
		switch {
		case ctx.Err() != nil:
			return false
		case err != nil:
			e.options.Log.Warn("the probe for checkpoints failed, so state is written at intervals", "error", err)
		default:
			_ = files.WriteCache(e.options.recordFile(), record) // without it, the next start probes again
		}
	}
	e.perResource = &record.PerResource
	return record.PerResource
}

const probeModule = `
terraform {
  backend "http" {}
}
resource "terraform_data" "a" {}
resource "terraform_data" "b" { depends_on = [terraform_data.a] }
resource "terraform_data" "c" { depends_on = [terraform_data.b] }
`

// probe makes three resources against a backend on loopback, and counts the writes.
func (e *Engine) probe(ctx context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	dir, err := os.MkdirTemp("", "lockstep-probe-")
	if err != nil {
		return false, err
	}
	defer os.RemoveAll(dir)
	if err := files.Write(filepath.Join(dir, "main.tf"), []byte(probeModule)); err != nil {
		return false, err
	}

	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return false, err
	}
	var writes atomic.Int32
	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			w.WriteHeader(http.StatusNotFound)
			return
		}
		writes.Add(1)
	})}
	go func() { _ = server.Serve(listener) }()
	defer server.Close()

	// The operator's TF_ variables are meant for their modules, and could upset this one.
	tf := &Terraform{Engine: e, Dir: dir, Output: io.Discard, Log: e.options.Log.With("task", "probe"), Kill: ctx, Env: []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + os.Getenv("HOME"), "CHECKPOINT_DISABLE=1", "TF_HTTP_ADDRESS=http://" + listener.Addr().String(),
	}}
	if err := tf.Init(ctx, InitOptions{}); err != nil {
		return false, err
	}
	if _, err := tf.Apply(ctx, ApplyOptions{Checkpoint: AfterEachResource}); err != nil {
		return false, err
	}
	return writes.Load() >= 3, nil
}
