package secrets

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/hcat/dep"
	vaultapi "github.com/hashicorp/vault/api"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/redact"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

// renewAgain is the pause after a renewal that failed.
const renewAgain = 5 * time.Second

type vault struct {
	cfg      config.Vault
	client   *vaultapi.Client
	redactor *redact.Redactor
	log      hclog.Logger

	mu        sync.Mutex
	presented string // the token as configured, which may be a wrapping one

	leasedReads  leases[*vaultapi.Secret]
	leasedWrites leases[*dep.Secret]
}

func newVault(cfg config.Vault, redactor *redact.Redactor, log hclog.Logger) (*vault, error) {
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
	settings.MaxRetries = 0 // the controller retries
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
	client, err := vaultapi.NewClient(settings)
	if err != nil {
		return nil, err
	}
	if cfg.Namespace != "" {
		client.SetNamespace(cfg.Namespace)
	}
	return &vault{cfg: cfg, client: client, redactor: redactor, log: log}, nil
}

// login gives the client its token, again whenever the agent's file changes.
func (v *vault) login(ctx context.Context) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	presented := v.cfg.Token
	if v.cfg.AgentTokenFile != "" {
		content, err := os.ReadFile(v.cfg.AgentTokenFile)
		presented = strings.TrimSpace(string(content))
		if presented == "" && v.presented != "" {
			return nil // it is being rewritten
		}
		if presented == "" {
			return failure.New(failure.VaultUnreachable, "vault_agent_token_file holds no token yet").With("%v", err).
				Advise("Check that the Vault agent is running and has logged in.")
		}
	}
	if presented == v.presented {
		return nil
	}

	token := presented
	v.redactor.Rotate("Vault's token", token)
	if v.cfg.UnwrapToken {
		v.client.SetToken(presented)
		wrapped, err := v.client.Logical().UnwrapWithContext(ctx, "")
		if err != nil {
			return explain(err, "unwrapping the token")
		}
		if wrapped == nil || wrapped.Auth == nil {
			return failure.New(failure.SecretUnavailable, "the wrapped token holds no token")
		}
		token = wrapped.Auth.ClientToken
		v.redactor.Rotate("Vault's token", token)
	}
	v.client.SetToken(token)
	v.presented = presented
	return nil
}

func (v *vault) keepRenewing(ctx context.Context) {
	for failing := false; ; {
		pause, err := v.renew(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			v.log.Warn("Vault's token could not be renewed", "error", err)
		}
		failing = err != nil
		if !wait.Sleep(ctx, pause) {
			return
		}
	}
}

// renew returns how long to wait until the next renewal.
func (v *vault) renew(ctx context.Context) (time.Duration, error) {
	if err := v.login(ctx); err != nil {
		return renewAgain, err
	}
	token, err := v.client.Auth().Token().LookupSelfWithContext(ctx)
	if err != nil {
		return renewAgain, explain(err, "looking the token up")
	}
	if renewable, _ := token.TokenIsRenewable(); !renewable {
		return time.Hour, nil // by then, the agent's file may hold one that is
	}
	if token, err = v.client.Auth().Token().RenewSelfWithContext(ctx, 0); err != nil {
		return renewAgain, explain(err, "renewing the token")
	}
	ttl, _ := token.TokenTTL()
	return max(ttl/3, 500*time.Millisecond), nil
}

// read is ours, where writing and listing are hcat's. hcat's read takes a KV 2
// secret that is due for deletion for one that has been deleted, and panics on
// one that has a "certificate" and, as text, an "expiration".
func (v *vault) read(ctx context.Context, name string) (*vaultapi.Secret, error) {
	if secret, found := v.leasedReads.get(name); found {
		return secret, nil
	}
	if err := v.login(ctx); err != nil {
		return nil, err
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
	if secret, found := v.leasedWrites.get(d.ID()); found {
		return secret, nil
	}
	if err := v.login(ctx); err != nil {
		return nil, err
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
	if answered && answer.StatusCode < http.StatusInternalServerError && answer.StatusCode != http.StatusTooManyRequests {
		return failure.New(failure.SecretUnavailable, "Vault refused, while %s", doing).With("%s", text)
	}
	return failure.New(failure.VaultUnreachable, "Vault is not available, while %s", doing).With("%s", text)
}
