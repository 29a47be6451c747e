package secrets

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/hcat/dep"
	vaultapi "github.com/hashicorp/vault/api"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/redact"
)

type vault struct {
	cfg       config.Vault
	transport replaceable
	redactor  *redact.Redactor
	log       hclog.Logger
	leases    leases

	mu        sync.Mutex
	client    *vaultapi.Client // a new token gets a new one, since a lease goes on with its own
	presented string           // the token as configured, which may be a wrapping one
}

func newVault(cfg config.Vault, redactor *redact.Redactor, log hclog.Logger) (*vault, error) {
	settings, err := vaultSettings(cfg)
	if err != nil {
		return nil, err
	}
	v := &vault{cfg: cfg, redactor: redactor, log: log}
	v.transport.Store(settings.HttpClient)
	settings.HttpClient = &http.Client{Transport: &v.transport, CheckRedirect: settings.HttpClient.CheckRedirect}
	if v.client, err = vaultapi.NewClient(settings); err != nil {
		return nil, err
	}
	if cfg.Namespace != "" {
		v.client.SetNamespace(cfg.Namespace)
	}
	return v, nil
}

// replaceable is the transport of an HTTP client that a reload may replace.
type replaceable struct{ atomic.Pointer[http.Client] }

func (r *replaceable) RoundTrip(req *http.Request) (*http.Response, error) {
	return r.Load().Transport.RoundTrip(req)
}

func vaultSettings(cfg config.Vault) (*vaultapi.Config, error) {
	settings := vaultapi.DefaultConfig()
	if settings.Error != nil {
		return nil, settings.Error
	}
	if cfg.Address != "" {
		settings.Address = cfg.Address
	}
	if !strings.Contains(settings.Address, "://") {
		settings.Address = "https://" + settings.Address
	}
	// 412 says that a standby has not caught up yet. All else is for the controller to retry.
	settings.MaxRetries, settings.MinRetryWait, settings.MaxRetryWait = 4, 100*time.Millisecond, 500*time.Millisecond
	settings.CheckRetry = func(_ context.Context, resp *http.Response, _ error) (bool, error) {
		return resp != nil && resp.StatusCode == http.StatusPreconditionFailed, nil
	}
	transport := settings.HttpClient.Transport.(*http.Transport) // DefaultConfig asserts that too
	cfg.Transport.Tune(transport)
	if t := cfg.TLS; t.Enabled {
		if err := settings.ConfigureTLS(&vaultapi.TLSConfig{TLSServerName: t.ServerName, Insecure: !t.Verify}); err != nil {
			return nil, err
		}
		if err := t.LoadInto(transport.TLSClientConfig); err != nil {
			return nil, err
		}
	}
	if socket, found := strings.CutPrefix(settings.Address, "unix://"); found {
		settings.Address = "http://localhost"
		settings.HttpClient.Transport = &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		}}
	}
	return settings, nil
}

// read is ours, where writing and listing are hcat's. hcat's read takes a KV 2
// secret that is due for deletion for one that has been deleted, and panics on
// one that has a "certificate" and, as text, an "expiration".
func read(ctx context.Context, client *vaultapi.Client, name string) (reply, error) {
	path, query, _ := strings.Cut(strings.Trim(name, "/"), "?")
	parameters, _ := url.ParseQuery(query) // such as version=2; Vault judges them
	mount := findMount(ctx, client, path)
	secret, err := client.Logical().ReadWithDataWithContext(ctx, mount.dataPath(path), parameters)
	if err != nil {
		return reply{}, explain(err, "reading "+path)
	}
	if secret == nil || secret.Data == nil || secret.Data["metadata"] != nil && secret.Data["data"] == nil {
		return reply{}, failure.New(failure.SecretUnavailable, "Vault has no secret at %q", path)
	}
	return reply{
		value: secret, repeatable: secret.LeaseID == "" && mount.onlyStores(path),
		leaseID: secret.LeaseID, ttl: seconds(secret.LeaseDuration), renewable: secret.Renewable,
	}, nil
}

// writeOrList makes one of hcat's requests.
func writeOrList(ctx context.Context, client *vaultapi.Client, d dep.Dependency) (reply, error) {
	value, err := fetch(ctx, d, clients{vault: client})
	kind, path := parseID(d)
	secret, _ := value.(*dep.Secret)
	switch {
	case err != nil && kind == "vault.list":
		return reply{}, explain(err, "listing "+path)
	case err != nil:
		return reply{}, explain(err, "writing to "+path)
	case secret == nil:
		return reply{value: value, repeatable: kind == "vault.list"}, nil
	case secret.Auth != nil && secret.Auth.Renewable:
		return reply{value: value, token: secret.Auth.ClientToken, ttl: seconds(secret.Auth.LeaseDuration)}, nil
	}
	return reply{value: value, leaseID: secret.LeaseID, ttl: seconds(secret.LeaseDuration), renewable: secret.Renewable}, nil
}

func seconds(n int) time.Duration { return time.Duration(n) * time.Second }

// mount is the secrets engine that serves a path. The zero value is one that is not known.
type mount struct{ root, engine, version string }

func findMount(ctx context.Context, client *vaultapi.Client, path string) (m mount) {
	found, err := client.Logical().ReadWithContext(ctx, "sys/internal/ui/mounts/"+path)
	if err != nil || found == nil {
		return m // the read itself reports what is wrong
	}
	options, _ := found.Data["options"].(map[string]any)
	m.root, _ = found.Data["path"].(string)
	m.engine, _ = found.Data["type"].(string)
	m.version, _ = options["version"].(string)
	return m
}

// dataPath adds the "data/" that version 2 of the KV engine needs, if it is missing.
func (m mount) dataPath(path string) string {
	rest, inMount := strings.CutPrefix(path, m.root)
	if m.version != "2" || !inMount || strings.HasPrefix(rest, "data/") || strings.HasPrefix(rest, "metadata/") {
		return path
	}
	return m.root + "data/" + rest
}

// onlyStores reports whether a read makes nothing. Some engines make a token for each, with no lease to show it.
func (m mount) onlyStores(path string) bool {
	return slices.Contains([]string{"kv", "generic", "cubbyhole"}, m.engine) || strings.Contains(path, "/static-cred")
}

func explain(err error, doing string) error {
	text := strings.Join(strings.Fields(fmt.Sprint(err)), " ")
	answer, answered := errors.AsType[*vaultapi.ResponseError](err)
	if answered && answer.StatusCode < http.StatusInternalServerError && answer.StatusCode != http.StatusTooManyRequests && answer.StatusCode != http.StatusPreconditionFailed {
		return failure.New(failure.SecretUnavailable, "Vault refused, while %s", doing).With("%s", text)
	}
	return failure.New(failure.VaultUnreachable, "Vault is not available, while %s", doing).With("%s", text)
}
