package backend

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/zclconf/go-cty/cty"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/statefile"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/lease"
	"github.com/lockstep-sync/lockstep/internal/redact"
	"github.com/lockstep-sync/lockstep/internal/testenv"
	"github.com/lockstep-sync/lockstep/templates"
)

var must = testenv.Must

func scopeOf(t *testing.T, server *testenv.Consul) lease.Scope {
	client, err := consul.New(config.Consul{Address: server.Address})
	must(t, err)
	t.Cleanup(client.Close)
	return lease.Scope{Client: client}
}

func findEngine(t *testing.T, program string) *engine.Engine {
	found, err := engine.Find(t.Context(), engine.Options{
		Settings: config.Driver{Binary: testenv.Program(t, program)}, Dir: t.TempDir(), Log: hclog.NewNullLogger(), Redactor: redact.New(),
	})
	must(t, err)
	return found
}

func withOneResource(t *testing.T, found *engine.Engine, settings config.Backend) *engine.Terraform {
	tf := &engine.Terraform{Engine: found, Dir: t.TempDir(), Output: io.Discard, Log: hclog.NewNullLogger()}
	tf.Env = []string{"HOME=" + tf.Dir, "CHECKPOINT_DISABLE=1"}
	module := append(templates.Backend(settings), "\nresource \"terraform_data\" \"one\" {}\n"...)
	must(t, os.WriteFile(filepath.Join(tf.Dir, "main.tf"), module, 0o600))
	return tf
}

// TestContract holds each kind of backend against what a real engine stores there.
func TestContract(t *testing.T) {
	server := testenv.StartConsul(t)
	found := findEngine(t, "tofu")
	inConsul := func(path string) map[string]cty.Value {
		return map[string]cty.Value{"address": cty.StringVal(server.Address), "path": cty.StringVal(path), "gzip": cty.True}
	}
	for _, workspace := range []string{"web", DefaultWorkspace} {
		for kind, settings := range map[string]config.Backend{
			"consul": {Type: "consul", Args: inConsul("direct"), Consul: &config.ConsulBackend{Path: "direct"}},
			"local":  {Type: "local", Args: map[string]cty.Value{"workspace_dir": cty.StringVal("states"), "path": cty.StringVal("own.tfstate")}},
			// Without its Consul settings this is a backend like s3, but needs no further server.
			"other": {Type: "consul", Args: inConsul("other")},
		} {
			t.Run(kind+"/"+workspace, func(t *testing.T) {
				tf := withOneResource(t, found, settings)
				contract(t, New(Options{Settings: settings, Workspace: workspace, Dir: tf.Dir, Consul: scopeOf(t, server), Terraform: tf}), tf, workspace)
			})
		}
	}
}

func contract(t *testing.T, b Backend, tf *engine.Terraform, workspace string) {
	ctx := t.Context()
	read := func(objects int) statefile.State {
		t.Helper()
		s, err := b.Read(ctx)
		must(t, err)
		if len(s.Objects) != objects {
			t.Fatalf("the state holds %d objects, want %d", len(s.Objects), objects)
		}
		return s
	}
	expectWorkspace := func(want bool) {
		t.Helper()
		got, err := b.HasWorkspace(ctx)
		must(t, err)
		if got != want && (want || workspace != DefaultWorkspace) { // the default one may always exist
			t.Fatalf("HasWorkspace is %v", got)
		}
	}

	if b.Direct() && read(0).Exists() {
		t.Fatal("there is a state before anything made one")
	}
	must(t, tf.Init(ctx, engine.InitOptions{BackendConfig: b.InitSettings()}))
	expectWorkspace(false)
	must(t, EnsureWorkspace(ctx, b))
	expectWorkspace(true)
	must(t, tf.SelectWorkspace(ctx, workspace)) // so the engine knows the workspace too
	before := read(0)

	_, err := tf.Apply(ctx, engine.ApplyOptions{})
	must(t, err)
	must(t, b.ConfirmSaved(ctx, before, true))
	_ = b.CreateWorkspace(ctx) // it may refuse, and must do no harm
	if after := read(1); after.Objects["terraform_data.one"].ID() == "" || after.Serial <= before.Serial {
		t.Fatalf("after serial %d: %s", before.Serial, after.Raw)
	}

	_, err = tf.Plan(ctx, "plan", engine.PlanOptions{Destroy: true})
	must(t, err)
	_, err = tf.Apply(ctx, engine.ApplyOptions{PlanFile: "plan"})
	must(t, err)
	must(t, b.DeleteWorkspace(ctx))
	expectWorkspace(false)
}

func TestAnEmptiedKeyInConsulIsNoState(t *testing.T) {
	server := testenv.StartConsul(t)
	b := New(Options{Settings: config.Backend{Consul: &config.ConsulBackend{Path: "tf"}}, Workspace: "web", Consul: scopeOf(t, server)})
	server.Put("tf-env:web", "")
	must(t, EnsureWorkspace(t.Context(), b))
	s, err := b.Read(t.Context())
	must(t, err)
	if !s.Exists() {
		t.Fatal("no state was made in its place")
	}
}

func TestConsulJoinsChunksAndAcceptsAStateThatDidNotChange(t *testing.T) {
	server := testenv.StartConsul(t)
	b := New(Options{Settings: config.Backend{Consul: &config.ConsulBackend{Path: "tf"}}, Workspace: "web", Consul: scopeOf(t, server)})
	server.Put("tf-env:web", `{"current-hash": "h", "chunks": ["tf-env:web/0", "tf-env:web/1"]}`)
	server.Put("tf-env:web/0", `{"lineage": "L",`)
	server.Put("tf-env:web/1", `"serial": 3}`)
	s, err := b.Read(t.Context())
	must(t, err)
	if got := fmt.Sprint(s.Lineage, s.Serial); got != "L3" {
		t.Errorf("read %s", got)
	}

	server.Put("tf-env:web", string(s.Raw))
	must(t, b.ConfirmSaved(t.Context(), s, false))
	must(t, b.ConfirmSaved(t.Context(), s, true))

	server.Put("tf-env:web", "not JSON")
	if _, err := b.Read(t.Context()); failure.CodeOf(err) != failure.StateConflict {
		t.Errorf("reading what is no state: %v", err)
	}
}
