package secrets

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/go-hclog"
	vaultapi "github.com/hashicorp/vault/api"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/redact"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

// site is a Consul and a Vault, each behind a proxy.
type site struct {
	consul                  *testenv.Consul
	vault                   *vaultapi.Client
	consulProxy, vaultProxy *testenv.Proxy
}

func startSite(t *testing.T) *site {
	address := testenv.Address(testenv.Port(t))
	testenv.Start(t, exec.CommandContext(t.Context(), testenv.Program(t, "vault"),
		"server", "-dev", "-dev-no-store-token", "-dev-root-token-id=vault-root", "-dev-listen-address="+address, "-log-level=error"))
	s := &site{consul: testenv.StartConsul(t), vaultProxy: testenv.StartProxy(t, address)}
	s.consulProxy = testenv.StartProxy(t, s.consul.Address)
	var err error
	s.vault, err = vaultapi.NewClient(&vaultapi.Config{Address: "http://" + address})
	testenv.Must(t, err)
	s.vault.SetToken("vault-root")
	testenv.Eventually(t, func() error {
		_, err := s.vault.KVv2("secret").Put(t.Context(), "device", map[string]any{"password": "first-password"})
		return err
	})

	testenv.Must(t, s.vault.Sys().Mount("old", &vaultapi.MountInput{Type: "kv"}))
	testenv.Must(t, s.vault.Sys().Mount("pki", &vaultapi.MountInput{Type: "pki"}))
	s.write(t, "secret/data/device", map[string]any{"data": map[string]any{"password": "second-password", "spares": []string{"spare-password"}, "pin": 12345678}})
	s.write(t, "secret/metadata/expiring", map[string]any{"delete_version_after": "24h"})
	s.write(t, "secret/data/expiring", map[string]any{"data": map[string]any{"password": "still-alive"}})
	s.write(t, "old/device", map[string]any{"certificate": "from-kv1", "expiration": "next year"})
	s.write(t, "pki/root/generate/internal", map[string]any{"common_name": "root", "key_type": "ec", "ttl": "24h"})
	s.write(t, "pki/roles/device", map[string]any{"allow_any_name": true, "key_type": "ec", "ttl": "1h", "generate_lease": true})
	s.consul.Put("fw/host", "firewall-one")
	s.consul.Put("fw/empty", "")
	s.consul.Put("fw/deep/user", "admin-user")
	s.consul.Register(testenv.Instance{Service: "web", ID: "a", Port: 80, Meta: map[string]string{"pass": "meta-password"}})
	return s
}

func (s *site) write(t *testing.T, path string, data map[string]any) {
	t.Helper()
	_, err := s.vault.Logical().Write(path, data)
	testenv.Must(t, err)
}

// resolver also ends the proxies' faults when the test does.
func (s *site) resolver(t *testing.T, changes ...func(*config.Config)) *Resolver {
	t.Cleanup(s.consulProxy.Restore)
	t.Cleanup(s.vaultProxy.Restore)
	cfg := &config.Config{
		Consul: config.Consul{Address: s.consulProxy.Address},
		Vault:  config.Vault{Enabled: true, Address: "http://" + s.vaultProxy.Address, Token: "vault-root"},
	}
	for _, change := range changes {
		change(cfg)
	}
	client, err := consul.New(cfg.Consul)
	testenv.Must(t, err)
	r, err := New(cfg, client, redact.New(), hclog.NewNullLogger())
	testenv.Must(t, err)
	return r
}

// resolve renders templates as one run does, each in a provider of its own.
func resolve(ctx context.Context, r *Resolver, texts ...string) (string, error) {
	var providers []config.Provider
	for _, text := range texts {
		providers = append(providers, config.Provider{Name: "device", TaskEnv: map[string]string{"V": text}})
	}
	if err := Validate(providers); err != nil {
		return "", err
	}
	resolved, use, err := r.Resolve(ctx, providers)
	defer use.Release()
	var results []string
	for _, p := range resolved {
		results = append(results, p.TaskEnv["V"])
	}
	return strings.Join(results, " "), err
}

func mustResolve(t *testing.T, r *Resolver, texts ...string) string {
	t.Helper()
	result, err := resolve(t.Context(), r, texts...)
	testenv.Must(t, err)
	return result
}

func TestTemplates(t *testing.T) {
	t.Setenv("LOCKSTEP_TEST_SET", "from-the-env")
	s := startSite(t)
	t.Run("results", s.testResults)
	t.Run("failures", s.testFailures)
	t.Run("masking", s.testMasking)
	t.Run("one version for a run, and a fresh one for the next", s.testVersions)
	t.Run("leases", s.testLeases)
	t.Run("a lease dies with its token", s.testLeaseDiesWithItsToken)
	t.Run("renewals", s.testRenewals)
	t.Run("changes", s.testChanges)
	t.Run("an agent's wrapped token", s.testWrappedTokenFile)
	t.Run("a standby that has not caught up", s.testLaggingStandby)
	t.Run("namespaces", s.testNamespaces)
	t.Run("nothing is written after a failure", s.testNoWriteAfterFailure)
	t.Run("a stalled server does not outlast the run", s.testStall)
}

func (s *site) testResults(t *testing.T) {
	r := s.resolver(t)
	for text, want := range map[string]string{
		`{{ env "LOCKSTEP_TEST_SET" }}{{ env "LOCKSTEP_TEST_UNSET" }}`: "from-the-env",
		`{{ envOrDefault "LOCKSTEP_TEST_UNSET" "lan" }}`:               "lan",
		`pa{{ "{{" }}ss}}word`:                                         "pa{{ss}}word",

		`{{ key "fw/host" }} {{ key "/fw/host@dc1" }} {{ key "fw/host@" }}`: "firewall-one firewall-one firewall-one",
		`[{{ key "fw/empty" }}]`:                                             "[]",
		`{{ keyOrDefault "fw/host" "x" }}`:                                   "firewall-one",
		`{{ keyOrDefault "fw/empty" "x" }}{{ keyOrDefault "absent" "y" }}`:   "xy",
		`{{ keyExists "fw/empty" }} {{ keyExists "absent" }}`:                "true false",
		`{{ range safeLs "fw" }}{{ .Key }},{{ end }}{{ len (ls "absent") }}`: "empty,host,0",
		`{{ range tree "fw" }}{{ .Key }},{{ end }}`:                          "deep/user,empty,host,",

		`{{ range service "web" }}{{ .Address }}:{{ add .Port 1 }}{{ end }}`: "10.0.0.1:81",
		`{{ len (service "web") }} {{ len (connect "web") }}`:                "1 0",
		`{{ range services }}{{ .Name }},{{ end }}{{ datacenters }}`:         "consul,web,[dc1]",
		`{{ (node "node").Node.Address }} {{ len nodes }}`:                   "10.0.0.1 2",

		`{{ (secret "secret/device").Data.data.password }}`:                "second-password",
		`{{ (secret "secret/data/device?version=1").Data.data.password }}`: "first-password",
		`{{ (secret "secret/expiring").Data.data.password }}`:              "still-alive",
		`{{ (secret "old/device").Data.certificate }}`:                     "from-kv1",
		`{{ secrets "secret" }}`:                                           "[device expiring]",
		`{{ (secret "sys/tools/hash/sha2-256" "input=").Data.sum }}`:       "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855",
	} {
		if got, err := resolve(t.Context(), r, text); got != want || err != nil {
			t.Errorf("%s gives %q and %v; want %q", text, got, err, want)
		}
	}
}

func (s *site) testFailures(t *testing.T) {
	r := s.resolver(t)
	noVault := s.resolver(t, func(cfg *config.Config) { cfg.Vault.Enabled = false })
	refused := s.resolver(t, func(cfg *config.Config) { cfg.Vault.Token = "a-revoked-token" })
	down := s.resolver(t, func(cfg *config.Config) {
		cfg.Consul.Address = testenv.Address(testenv.Port(t))
		cfg.Vault.Address = "http://" + cfg.Consul.Address
	})
	s.consulProxy.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		forbidden := strings.Contains(r.URL.Path, "forbidden")
		if forbidden {
			w.WriteHeader(http.StatusForbidden)
		}
		return forbidden
	})
	for _, test := range []struct {
		resolver *Resolver
		text     string
		code     failure.Code
		says     string
	}{
		{r, `{{ key "absent" }}`, failure.SecretUnavailable, `Consul has no key "absent"`},
		{r, `{{ key "" }}`, failure.InputInvalid, "empty path"},
		{r, `{{ keyOrDefault "/" "x" }}`, failure.InputInvalid, "empty path"},
		{r, `{{ key "fw/host@nowhere" }}`, failure.ConsulUnreachable, "No path to datacenter"},
		{r, `{{ safeTree "absent" }}`, failure.SecretUnavailable, `no keys under "absent"`},
		{r, `{{ keyOrDefault "forbidden@dc1" "x" }}`, failure.ACLDenied, `key "forbidden" { policy = "read" }`},
		{r, `{{ ls "forbidden" }}`, failure.ACLDenied, `key_prefix "forbidden" { policy = "list" }`},
		{r, `{{ (index (service "forbidden") 0).Port }}`, failure.ACLDenied, "service_prefix"},
		{r, `{{ secret "secret/absent" }}`, failure.SecretUnavailable, "no secret at"},
		{r, `{{ (secret "secret/device").Data.data.typo }}`, failure.SecretUnavailable, "typo"},
		{r, `{{ secret "pki/issue/absent" "common_name=a" }}`, failure.SecretUnavailable, "writing to pki/issue/absent"},
		{noVault, `{{ secret "secret/device" }}`, failure.SecretUnavailable, "not configured"},
		{noVault, `{{ secrets "secret" }}`, failure.SecretUnavailable, "not configured"},
		{refused, `{{ secret "secret/device" }}`, failure.SecretUnavailable, "Vault refused"},
		{refused, `{{ secrets "secret" }}`, failure.SecretUnavailable, "Vault refused, while listing secret"},
		{down, `{{ key "fw/host" }}`, failure.ConsulUnreachable, "reading key fw/host"},
		{down, `{{ if keyExists "fw/host" }}x{{ end }}`, failure.ConsulUnreachable, "reading key fw/host"},
		{down, `{{ secret "secret/device" }}`, failure.VaultUnreachable, "not available"},
		{down, `{{ secret "pki/issue/device" "common_name=a" }}`, failure.VaultUnreachable, "not available"},
	} {
		_, err := resolve(t.Context(), test.resolver, test.text)
		got := failure.From(err, "")
		if got == nil {
			t.Errorf("%s did not fail", test.text)
			continue
		}
		said := fmt.Sprint(got.Message, got.Evidence)
		if got.Code != test.code || !strings.Contains(said, test.says) || !strings.Contains(said, `in V of terraform_provider "device"`) {
			t.Errorf("%s fails with %s: %s; want %s: %s", test.text, got.Code, said, test.code, test.says)
		}
	}
}

func (s *site) testMasking(t *testing.T) {
	for fetch, value := range map[string]string{
		`env "LOCKSTEP_TEST_SET"`: "from-the-env",
		`key "fw/host"`:           "firewall-one",
		`tree "fw"`:               "admin-user",
		`service "web"`:           "meta-password",
		`node "node"`:             "meta-password",
		`secret "secret/device"`:  "second-password spare-password 12345678",
		`secret "sys/tools/hash/sha2-256" "input="`: "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855",
	} {
		r := s.resolver(t)
		mustResolve(t, r, "{{ $unused := "+fetch+" }}")
		if shown := r.redactor.String(value); strings.TrimSpace(strings.ReplaceAll(shown, redact.Mask, "")) != "" {
			t.Errorf("after %s, a log would show %q", fetch, shown)
		}
	}
	r := s.resolver(t)
	token := strings.TrimPrefix(mustResolve(t, r, `Bearer {{ (secret "auth/token/create" "ttl=1h").Auth.ClientToken }}`), "Bearer ")
	if shown := r.redactor.String(token); shown != redact.Mask {
		t.Errorf("a log would show the new token as %q", shown)
	}
}

// countingReplies answers each request for a path with the next number.
func countingReplies(proxy *testenv.Proxy, path string, reply func(n int32) string) {
	var requests atomic.Int32
	proxy.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path != path {
			return false
		}
		w.Header().Set("X-Consul-LastContact", "0")
		fmt.Fprint(w, reply(requests.Add(1)))
		return true
	})
}

func (s *site) testVersions(t *testing.T) {
	r := s.resolver(t)
	countingReplies(s.vaultProxy, "/v1/old/rotating", func(n int32) string { return fmt.Sprintf(`{"data": {"n": %d}}`, n) })
	countingReplies(s.consulProxy, "/v1/kv/rotating", func(n int32) string {
		return fmt.Sprintf(`[{"Value": %q}]`, base64.StdEncoding.EncodeToString(fmt.Append(nil, n)))
	})
	const secret, key = `{{ (secret "old/rotating").Data.n }}`, `{{ key "rotating" }}`
	for _, want := range []string{"1 1 1 1", "2 2 2 2"} {
		if got := mustResolve(t, r, secret, key, secret, key); got != want {
			t.Errorf("a run saw the versions %s; want %s", got, want)
		}
	}

	const random = `{{ (secret "sys/tools/random" "bytes=16").Data.random_bytes }}`
	first := strings.Fields(mustResolve(t, r, random, random))
	if next := mustResolve(t, r, random); first[0] != first[1] || next == first[0] {
		t.Errorf("writes gave %s in one run, and %s in the next", first, next)
	}
}

func (s *site) testLeases(t *testing.T) {
	r := s.resolver(t)
	countingReplies(s.vaultProxy, "/v1/database/creds/device", func(n int32) string {
		seconds := map[int32]int{1: 0, 2: 3600}[n] // the first lease is over at once
		return fmt.Sprintf(`{"lease_id": "lease", "lease_duration": %d, "data": {"n": %d}}`, seconds, n)
	})
	for _, want := range []string{"1", "2", "2"} {
		if got := mustResolve(t, r, `{{ (secret "database/creds/device").Data.n }}`); got != want {
			t.Errorf("a run used the credentials %s; want %s", got, want)
		}
	}

	serial := func(name string) string {
		return mustResolve(t, r, `{{ (secret "pki/issue/device" "common_name=`+name+`").Data.serial_number }}`)
	}
	if first, again, other := serial("a"), serial("a"), serial("b"); first != again || first == other {
		t.Errorf("the certificates for a, a and b are %s, %s and %s", first, again, other)
	}
}

func (s *site) testNamespaces(t *testing.T) {
	r := s.resolver(t, func(cfg *config.Config) { cfg.Consul.KVNamespace, cfg.Vault.Namespace = "keys", "team" })
	var asked testenv.Buffer
	record := func(_ http.ResponseWriter, r *http.Request) bool {
		parameters := r.URL.Query()
		if !strings.Contains(r.URL.Path, "/mounts/") {
			fmt.Fprintf(&asked, "%s=%s%s ", r.URL.Path, parameters.Get("ns"), r.Header.Get("X-Vault-Namespace"))
		}
		parameters.Del("ns") // these servers have no namespaces
		r.URL.RawQuery = parameters.Encode()
		r.Header.Del("X-Vault-Namespace")
		return false
	}
	s.consulProxy.Intercept(record)
	s.vaultProxy.Intercept(record)
	mustResolve(t, r, `{{ key "fw/host" }}{{ ls "fw" }}{{ service "web" }}{{ secret "old/device" }}{{ secrets "old" }}`)
	const want = "/v1/kv/fw/host=keys /v1/kv/fw=keys /v1/health/service/web= /v1/old/device=team /v1/old=team "
	if got := strings.ReplaceAll(asked.String(), "/=", "="); got != want {
		t.Errorf("it asked for %s; want %s", got, want)
	}
}

func (s *site) testNoWriteAfterFailure(t *testing.T) {
	r := s.resolver(t)
	s.consulProxy.Cut()
	_, err := resolve(t.Context(), r, `{{ secret "old/written" (printf "host=%s" (keyOrDefault "fw/host" "wrong")) }}`)
	written, readErr := s.vault.Logical().Read("old/written")
	testenv.Must(t, readErr)
	if failure.CodeOf(err) != failure.ConsulUnreachable || written != nil {
		t.Errorf("the error is %v, and Vault holds %v", err, written)
	}
}

func (s *site) testStall(t *testing.T) {
	r := s.resolver(t)
	for _, text := range []string{`{{ key "fw/host" }}`, `{{ datacenters }}`, `{{ secrets "secret" }}`} {
		ctx, cancel := context.WithCancel(t.Context())
		stall := func(http.ResponseWriter, *http.Request) bool {
			cancel()
			<-t.Context().Done()
			return true
		}
		s.consulProxy.Intercept(stall)
		s.vaultProxy.Intercept(stall)
		if _, err := resolve(ctx, r, text); err == nil {
			t.Errorf("%s did not fail", text)
		}
	}
}
