package driver

import (
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/lockstep-sync/lockstep/config"
)

// The moments at which an engine writes its state.
const (
	afterEachResource = "resource"
	atIntervals       = "interval" // when a resource completes 20 s or more after the last write
	atTheEnd          = "end"
)

const (
	persistVariable = "TF_STATE_PERSIST_INTERVAL"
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
func (d *Driver) Checkpoints(ctx context.Context) string {
	if d.writesPerResource(ctx) {
		return afterEachResource
	}
	return d.engine.documentedCheckpoints()
}

// documentedCheckpoints returns the finest mode that needs no probe.
func (e Engine) documentedCheckpoints() string {
	if e.atLeast("1.5.0") {
		return atIntervals
	}
	return atTheEnd
}

// checkpointMode chooses the mode for one run.
func (d *Driver) checkpointMode(ctx context.Context, setting string, changes, stateSize int) string {
	// Each change writes the whole state, which grows as it goes.
	burden := changes * (stateSize + changes*typicalResource/2)
	if setting == afterEachResource || setting == "auto" && (changes <= 1 || burden <= checkpointBudget) {
		return d.Checkpoints(ctx)
	}
	return d.engine.documentedCheckpoints()
}

func checkpointEnv(mode string) string {
	if mode == afterEachResource {
		return persistVariable + "=" + persistAlways
	}
	return persistVariable + "=" + persistShortest
}

func (d *Driver) writesPerResource(ctx context.Context) bool {
	d.probing.Lock()
	defer d.probing.Unlock()
	if d.perResource != nil {
		return *d.perResource
	}
	record := d.recall(d.engine.Path)
	if record.Stamp == "" {
		record = engineRecord{Stamp: stamp(d.engine.Path), Banner: d.engine.Name + " v" + d.engine.Version.String()}
		var err error
		if d.engine.atLeast("1.8.0") {
			record.PerResource, err = d.probe(ctx)
		}
		switch {
		case ctx.Err() != nil:
			return false
		case err != nil:
			d.log.Warn("the probe for checkpoints failed, so state is written at intervals", "error", err)
		default:
			_ = writeCache(d.shared("engine.json"), record) // without it, the next start probes again
		}
	}
	d.perResource = &record.PerResource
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
func (d *Driver) probe(ctx context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	dir, err := os.MkdirTemp("", "lockstep-probe-")
	if err != nil {
		return false, err
	}
	defer os.RemoveAll(dir)
	if err := writeFile(filepath.Join(dir, "main.tf"), []byte(probeModule)); err != nil {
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
	f := &folder{Driver: d, task: config.Task{Name: "probe"}, dir: dir, output: io.Discard, kill: ctx.Done(), env: []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + os.Getenv("HOME"), "CHECKPOINT_DISABLE=1",
		"TF_HTTP_ADDRESS=http://" + listener.Addr().String(), checkpointEnv(afterEachResource),
	}}
	for _, args := range [][]string{{"init"}, {"apply", "-auto-approve"}} {
		if _, err := f.run(ctx, nil, append(args, "-input=false", "-no-color")...); err != nil {
			return false, err
		}
	}
	return writes.Load() >= 3, nil
}
