package secrets

import (
	"cmp"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

// renewAgain is the pause after a renewal that failed.
const renewAgain = 5 * time.Second

// login gives the client its token, again whenever that changes in its file.
func (v *vault) login(ctx context.Context) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	presented, isWrapped, err := v.configuredToken()
	switch {
	case err != nil && v.presented == "":
		return err
	case presented == "" || presented == v.presented: // a file is empty while it is rewritten
		return nil
	}

	token := presented
	v.redactor.Rotate("Vault's token", token)
	if isWrapped || v.cfg.UnwrapToken {
		v.client.SetToken(presented)
		wrapped, err := v.client.Logical().UnwrapWithContext(ctx, "")
		if err != nil {
			return explain(err, "unwrapping the token")
		}
		// An agent wraps either its login's answer, or just the token.
		if token, _ = wrapped.TokenID(); token == "" && wrapped != nil {
			token, _ = wrapped.Data["token"].(string)
		}
		if token == "" {
			return failure.New(failure.SecretUnavailable, "the wrapped token holds no token")
		}
		v.redactor.Rotate("Vault's token", token)
	}
	v.client.SetToken(token)
	v.presented = presented
	v.dropLeases(func(string) bool { return true }) // they die with the token that they were made for
	return nil
}

// configuredToken reads the agent's file, or else the configuration, or else what `vault login` has left.
func (v *vault) configuredToken() (token string, isWrapped bool, err error) {
	if v.cfg.AgentTokenFile == "" {
		home, _ := os.UserHomeDir()
		content, _ := os.ReadFile(filepath.Join(home, ".vault-token")) // an agent's proxy needs no token
		return cmp.Or(v.cfg.Token, strings.TrimSpace(string(content))), false, nil
	}
	content, err := os.ReadFile(v.cfg.AgentTokenFile)
	var wrapping struct{ Token string }
	if json.Unmarshal(content, &wrapping) == nil && wrapping.Token != "" {
		return wrapping.Token, true, nil
	}
	if token = strings.TrimSpace(string(content)); token == "" {
		return "", false, failure.New(failure.VaultUnreachable, "vault_agent_token_file holds no token yet").With("%v", err).
			Advise("Check that the Vault agent is running and has logged in.")
	}
	return token, false, nil
}

func (v *vault) dropLeases(doomed func(name string) bool) (made []time.Time) {
	return append(v.leasedReads.drop(doomed), v.leasedWrites.drop(doomed)...)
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
