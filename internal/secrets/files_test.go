package secrets

import (
	"crypto/tls"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/redact"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

func TestTokensAndCertificatesWorkHoweverTheirFilesWereSaved(t *testing.T) {
	certificate := testenv.NewCertificate(t, t.TempDir(), "site")
	// It stands in for both Consul and Vault, and answers with the token that it was sent.
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v1/status/leader" {
			_ = json.NewEncoder(w).Encode(r.Header.Get("X-Consul-Token"))
		} else {
			_ = json.NewEncoder(w).Encode(map[string]any{"data": map[string]string{"token": r.Header.Get("X-Vault-Token")}})
		}
	}))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{certificate.Pair}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: certificate.Pool}
	server.StartTLS()
	defer server.Close()

	for form := range testenv.SavedForms("") {
		t.Run(form, func(t *testing.T) {
			cert, token := testenv.SaveAs(t, form, certificate.CertPEM), testenv.SaveAs(t, form, "the-token\n")
			secure := config.ClientTLS{Enabled: true, Verify: true, CACert: cert, Cert: cert, Key: testenv.SaveAs(t, form, certificate.KeyPEM)}
			client, err := consul.New(config.Consul{Address: server.URL, TokenFile: token, TLS: secure})
			testenv.Must(t, err)
			sent, err := client.Status().Leader()
			testenv.Must(t, err)
			testenv.Equal(t, "Consul's token", sent, "the-token")

			cfg := &config.Config{Vault: config.Vault{Enabled: true, Address: server.URL, AgentTokenFile: token, TLS: secure}}
			r, err := New(cfg, client, redact.New(), hclog.NewNullLogger())
			testenv.Must(t, err)
			testenv.Equal(t, "Vault's token", mustResolve(t, r, `{{ (secret "echo").Data.token }}`), "the-token")
		})
	}
}
