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
	tf := &Terraform{Engine: e, Dir: dir, Output: io.Discard, Log: e.options.Log.With("task", "probe"), Kill: ctx.Done(), Env: []string{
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
