package secrets

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	vaultapi "github.com/hashicorp/vault/api"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

const leasedSerial = `{{ (secret "pki/issue/device" "common_name=a").Data.serial_number }}`

// withAgent returns a resolver that reads its token from a file, and a way to write that file as an agent would.
func (s *site) withAgent(t *testing.T) (r *Resolver, sink func(content string)) {
	path := filepath.Join(t.TempDir(), "sink")
	r = s.resolver(t, func(cfg *config.Config) { cfg.Vault.Token, cfg.Vault.AgentTokenFile = "", path })
	return r, func(content string) { testenv.Must(t, os.WriteFile(path, []byte(content), 0o600)) }
}

func (s *site) newToken(t *testing.T) string {
	t.Helper()
	token, err := s.vault.Auth().Token().Create(&vaultapi.TokenCreateRequest{})
	testenv.Must(t, err)
	return token.Auth.ClientToken
}

func (s *site) testLeaseDiesWithItsToken(t *testing.T) {
	r, sink := s.withAgent(t)
	sink(s.newToken(t))
	first := mustResolve(t, r, leasedSerial)
	sink("") // as while the agent rewrites it
	again := mustResolve(t, r, leasedSerial)
	sink(s.newToken(t))
	if next := mustResolve(t, r, leasedSerial); again != first || next == first {
		t.Errorf("one token gave the certificates %s and %s, and the next %s", first, again, next)
	}
}

// testRenewals holds a real Vault to what the model in leases_test.go does. Its token has the default policy.
func (s *site) testRenewals(t *testing.T) {
	acls := testenv.StartConsul(t, testenv.WithACLs)
	management, _ := acls.Token(`acl = "write"`)
	testenv.Must(t, s.vault.Sys().Mount("consul", &vaultapi.MountInput{Type: "consul"}))
	s.write(t, "consul/config/access", map[string]any{"address": acls.Address, "token": management})
	s.write(t, "consul/roles/device", map[string]any{"consul_policies": "global-management", "ttl": "1m", "max_ttl": "10m"})
	testenv.Must(t, s.vault.Sys().PutPolicy("leaser", `path "consul/creds/*" { capabilities = ["read"] }`))
	token, err := s.vault.Auth().Token().Create(&vaultapi.TokenCreateRequest{Policies: []string{"leaser"}})
	testenv.Must(t, err)

	r := s.resolver(t, func(cfg *config.Config) { cfg.Vault.Token = token.Auth.ClientToken })
	_, use, err := r.Resolve(t.Context(), []config.Provider{{Name: "device", TaskEnv: map[string]string{"V": `{{ (secret "consul/creds/device").Data.token }}`}}})
	testenv.Must(t, err)
	defer use.Release()
	l := use.leases[0]
	testenv.Must(t, l.renew(t.Context(), time.Hour))
	testenv.Must(t, l.renew(t.Context(), time.Minute))
	shown, err := s.vault.Sys().Lookup(l.leaseID)
	testenv.Must(t, err)
	term, err := shown.TokenTTL()
	testenv.Must(t, err)
	if maximum := l.renewableUntil.Sub(l.made); maximum.Round(time.Minute) != 10*time.Minute || term.Round(time.Minute) != time.Minute {
		t.Errorf("its maximum is taken for %s, and it is left with %s", maximum, term)
	}
	testenv.Must(t, s.vault.Sys().Revoke(l.leaseID))
	if err := l.renew(t.Context(), time.Minute); err == nil || l.holdAgain() {
		t.Errorf("a revoked lease is still handed out, after %v", err)
	}
}

func (s *site) testWrappedTokenFile(t *testing.T) {
	wrapping, err := s.vault.CloneWithHeaders()
	testenv.Must(t, err)
	wrapping.SetToken(s.vault.Token())
	wrapping.SetWrappingLookupFunc(func(string, string) string { return "5m" })
	for path, data := range map[string]map[string]any{
		"auth/token/create": nil,                      // the agent wraps its login
		"sys/wrapping/wrap": {"token": s.newToken(t)}, // the sink wraps the token
	} {
		wrapped, err := wrapping.Logical().Write(path, data)
		testenv.Must(t, err)
		content, err := json.Marshal(wrapped.WrapInfo)
		testenv.Must(t, err)
		r, sink := s.withAgent(t)
		sink(string(content))
		for range 2 { // a wrapping token can be used only once
			if got := mustResolve(t, r, `{{ (secret "secret/device").Data.data.password }}`); got != "second-password" {
				t.Errorf("with the answer of %s, the password is %q", path, got)
			}
		}
	}
}

func (s *site) testLaggingStandby(t *testing.T) {
	r := s.resolver(t)
	var lag atomic.Int32 // in requests
	s.vaultProxy.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		behind := r.URL.Path == "/v1/old/device" && lag.Add(-1) >= 0
		if behind {
			w.WriteHeader(http.StatusPreconditionFailed)
		}
		return behind
	})
	for requests, want := range map[int32]failure.Code{2: "", 100: failure.VaultUnreachable} {
		lag.Store(requests)
		if _, err := resolve(t.Context(), r, `{{ (secret "old/device").Data.certificate }}`); failure.CodeOf(err) != want {
			t.Errorf("with a standby %d requests behind, the error is %v; want %q", requests, err, want)
		}
	}
}
