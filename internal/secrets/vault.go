package secrets

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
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
	client    *vaultapi.Client
	transport replaceable
	redactor  *redact.Redactor
	log       hclog.Logger

	mu        sync.Mutex
	presented string // the token as configured, which may be a wrapping one

	leasedReads  leases[*vaultapi.Secret]
	leasedWrites leases[*dep.Secret]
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
	if transport, ok := settings.HttpClient.Transport.(*http.Transport); ok {
		t := cfg.Transport
		transport.DialContext = (&net.Dialer{Timeout: t.DialTimeout, KeepAlive: t.DialKeepAlive}).DialContext
		transport.DisableKeepAlives, transport.IdleConnTimeout, transport.TLSHandshakeTimeout = t.DisableKeepAlives, t.IdleConnTimeout, t.TLSHandshakeTimeout
		transport.MaxIdleConns, transport.MaxIdleConnsPerHost = t.MaxIdleConns, t.MaxIdleConnsPerHost
	}
	if t := cfg.TLS; t.Enabled {
		err := settings.ConfigureTLS(&vaultapi.TLSConfig{
			CACert: t.CACert, CAPath: t.CAPath, ClientCert: t.Cert, ClientKey: t.Key, TLSServerName: t.ServerName, Insecure: !t.Verify,
		})
		if err != nil {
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
func (v *vault) read(ctx context.Context, name string) (*vaultapi.Secret, error) {
	if err := v.login(ctx); err != nil {
		return nil, err
	}
	if secret, found := v.leasedReads.get(name); found {
		return secret, nil
	}

	path, query, _ := strings.Cut(strings.Trim(name, "/"), "?")
	parameters, _ := url.ParseQuery(query) // such as version=2; Vault judges them
	secret, err := v.client.Logical().ReadWithDataWithContext(ctx, v.dataPath(ctx, path), parameters)
	if err != nil {
		return nil, explain(err, "reading "+path)
	}
	if secret == nil || secret.Data == nil || secret.Data["metadata"] != nil && secret.Data["data"] == nil {
		return nil, failure.New(failure.SecretUnavailable, "Vault has no secret at %q", path)
	}
	if secret.LeaseID != "" {
		v.leasedReads.put(name, secret, secret.LeaseDuration)
	}
	return secret, nil
}

// fetch makes one of hcat's requests: a write or a listing.
func (v *vault) fetch(ctx context.Context, d dep.Dependency) (any, error) {
	if err := v.login(ctx); err != nil {
		return nil, err
	}
	if secret, found := v.leasedWrites.get(d.ID()); found {
		return secret, nil
	}
	value, err := fetch(ctx, d, clients{vault: v.client})
	if err != nil {
		kind, path := parseID(d)
		if kind == "vault.list" {
			return nil, explain(err, "listing "+path)
		}
		return nil, explain(err, "writing to "+path)
	}
	if secret, _ := value.(*dep.Secret); secret != nil && secret.LeaseID != "" {
		v.leasedWrites.put(d.ID(), secret, secret.LeaseDuration)
	}
	return value, nil
}

// dataPath adds the "data/" that version 2 of the KV engine needs, if it is missing.
func (v *vault) dataPath(ctx context.Context, path string) string {
	mount, err := v.client.Logical().ReadWithContext(ctx, "sys/internal/ui/mounts/"+path)
	if err != nil || mount == nil {
		return path // the read itself reports what is wrong
	}
	options, _ := mount.Data["options"].(map[string]any)
	root, _ := mount.Data["path"].(string)
	rest, inMount := strings.CutPrefix(path, root)
	if options["version"] != "2" || !inMount || strings.HasPrefix(rest, "data/") || strings.HasPrefix(rest, "metadata/") {
		return path
	}
	return root + "data/" + rest
}

func explain(err error, doing string) error {
	text := strings.Join(strings.Fields(fmt.Sprint(err)), " ")
	answer, answered := errors.AsType[*vaultapi.ResponseError](err)
	if answered && answer.StatusCode < http.StatusInternalServerError && answer.StatusCode != http.StatusTooManyRequests && answer.StatusCode != http.StatusPreconditionFailed {
		return failure.New(failure.SecretUnavailable, "Vault refused, while %s", doing).With("%s", text)
	}
	return failure.New(failure.VaultUnreachable, "Vault is not available, while %s", doing).With("%s", text)
}
