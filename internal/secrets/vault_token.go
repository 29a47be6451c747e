package secrets

import (
	"cmp"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"time"

	vaultapi "github.com/hashicorp/vault/api"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

const (
	maxRenewRetryPause = 5 * time.Second        // the longest pause after a renewal that failed
	minRenewPause      = 500 * time.Millisecond // the shortest after any
	renewTimeout       = 10 * time.Second       // for one request
)

// login returns a client with the token, and another whenever that changes in its file.
func (v *vault) login(ctx context.Context) (*vaultapi.Client, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	presented, isWrapped, err := v.configuredToken()
	switch {
	case err != nil && v.presented == "":
		return nil, err
	case presented == "" || presented == v.presented: // a file is empty while it is rewritten
		return v.client, nil
	}

	v.redactor.Rotate("Vault's token", presented)
	client, err := withToken(v.client, presented)
	if err != nil {
		return nil, err
	}
	if isWrapped || v.cfg.UnwrapToken {
		wrapped, err := client.Logical().UnwrapWithContext(ctx, "")
		if err != nil {
			return nil, explain(err, "unwrapping the token")
		}
		// An agent wraps either its login's answer, or just the token.
		token, _ := wrapped.TokenID()
		if token == "" && wrapped != nil {
			token, _ = wrapped.Data["token"].(string)
		}
		if token == "" {
			return nil, failure.New(failure.SecretUnavailable, "the wrapped token holds no token")
		}
		v.redactor.Rotate("Vault's token", token)
		client.SetToken(token)
	}
	v.client, v.presented = client, presented
	return client, nil
}

func withToken(client *vaultapi.Client, token string) (*vaultapi.Client, error) {
	clone, err := client.CloneWithHeaders()
	if err != nil {
		return nil, err
	}
	clone.SetToken(token)
	return clone, nil
}

// configuredToken reads the agent's file, or else the configuration, or else what `vault login` has left.
func (v *vault) configuredToken() (token string, isWrapped bool, err error) {
	if v.cfg.AgentTokenFile == "" {
		home, _ := os.UserHomeDir()
		token, _ = config.ReadToken(filepath.Join(home, ".vault-token")) // an agent's proxy needs no token
		return cmp.Or(v.cfg.Token, token), false, nil
	}
	if token, err = config.ReadToken(v.cfg.AgentTokenFile); err != nil {
		return "", false, failure.New(failure.VaultUnreachable, "vault_agent_token_file holds no token yet").With("%v", err).
			Advise("Check that the Vault agent is running and has logged in.")
	}
	var wrapping struct{ Token string }
	if json.Unmarshal([]byte(token), &wrapping) == nil && wrapping.Token != "" {
		return wrapping.Token, true, nil
	}
	return token, false, nil
}

// keepOwner keeps alive the token that a lease in use would die with. An agent
// renews only its newest token, so renew_token being off for one does not count.
func (v *vault) keepOwner(ctx context.Context, owner *vaultapi.Client) {
	if v.cfg.RenewToken || v.cfg.AgentTokenFile != "" {
		v.keepToken(ctx, func(context.Context) (*vaultapi.Client, error) { return owner, nil })
	}
}

// keepMadeToken keeps alive a token that a template has made, and its parent, until stop is called.
func (v *vault) keepMadeToken(parent *vaultapi.Client, token string, ttl time.Duration) (stop func()) {
	ctx, stop := context.WithCancel(context.Background())
	go v.keepOwner(ctx, parent)
	go func() {
		if wait.Sleep(ctx, ttl/3) { // no sooner, since each request may cost it one of its uses
			v.keepToken(ctx, func(context.Context) (*vaultapi.Client, error) { return withToken(parent, token) })
		}
	}()
	return stop
}

// keepToken renews the token of the client that login gives, until ctx ends.
func (v *vault) keepToken(ctx context.Context, login func(context.Context) (*vaultapi.Client, error)) {
	pause := maxRenewRetryPause
	for failing := false; ; {
		ttl, err := renewToken(ctx, login)
		if err != nil && !failing && ctx.Err() == nil {
			v.log.Warn("Vault's token could not be renewed", "error", err)
		}
		failing = err != nil
		switch {
		case failing:
			pause = min(pause, maxRenewRetryPause)
		case ttl == 0:
			pause = time.Hour // by then, the agent's file may hold one that can be renewed
		default:
			pause = max(ttl/3, minRenewPause)
		}
		if !wait.Sleep(ctx, pause) {
			return
		}
	}
}

// renewToken returns the token's new TTL, or zero if it is not renewable.
func renewToken(ctx context.Context, login func(context.Context) (*vaultapi.Client, error)) (time.Duration, error) {
	client, err := login(ctx)
	if err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, renewTimeout)
	defer cancel()
	token, err := client.Auth().Token().LookupSelfWithContext(ctx)
	if err != nil {
		return 0, explain(err, "looking the token up")
	}
	if renewable, _ := token.TokenIsRenewable(); !renewable {
		return 0, nil
	}
	if token, err = client.Auth().Token().RenewSelfWithContext(ctx, 0); err != nil {
		return 0, explain(err, "renewing the token")
	}
	ttl, _ := token.TokenTTL()
	return max(ttl, time.Second), nil
}
