package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	consulapi "github.com/hashicorp/consul/api"
	vaultapi "github.com/hashicorp/vault/api"

	"github.com/lockstep-sync/lockstep/e2e/device"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/testenv"
)

// startVault starts a dev server with KV 2 at secret/, KV 1 at old/, and a policy "reader" for both.
func (s *site) startVault() *vaultapi.Client {
	address := testenv.Address(testenv.Port(s.t))
	s.spawn(s.command(testenv.Program(s.t, "vault"), "server", "-dev", "-dev-no-store-token", "-dev-root-token-id=vault-root", "-dev-listen-address="+address, "-log-level=error"))
	vault, err := vaultapi.NewClient(&vaultapi.Config{Address: "http://" + address})
	must(s.t, err)
	vault.SetToken("vault-root")
	eventually(s.t, func() error { return s.setSecret(vault, "first-from-vault") })
	must(s.t, vault.Sys().Mount("old", &vaultapi.MountInput{Type: "kv"}))
	must(s.t, vault.KVv1("old").Put(s.t.Context(), "device", map[string]any{"zone": "zone-from-kv1"}))
	must(s.t, vault.Sys().PutPolicy("reader", `path "secret/*" { capabilities = ["read"] } path "old/*" { capabilities = ["read"] }`))
	return vault
}

func (s *site) setSecret(vault *vaultapi.Client, password string) error {
	_, err := vault.KVv2("secret").Put(s.t.Context(), "device", map[string]any{"password": password})
	return err
}

func (s *site) configureWithSecrets(settings ...string) {
	s.configure(append(settings, fmt.Sprintf(`terraform_provider "device" {
  alias  = "secret"
  url    = %q
  secret = "{{- with secret \"secret/device\" -}} {{ .Data.data.password }} {{- end }}"
  zones  = [
    "{{ with secret \"old/device\" }}{{ .Data.zone }}{{ end }}",
    "{{ with secret \"secret/data/device\" }}{{ .Data.data.password | toUpper }}{{ end }}",
    "{{ keyOrDefault \"absent\" \"the-fallback\" }}",
    "{{ if keyExists \"creds/key\" }}port-{{ (index (service \"web\") 0).Port }}{{ end }}",
  ]
  labels { key = "{{ key \"creds/key\" }}" }
  task_env { DEVICE_ENV = "{{ env \"FROM_ENV\" }}" }
}`, s.device.URL), task("web", "./pool", `providers = ["device.secret"]`, `condition "services" { names = ["web"] }`))...)
	s.env = []string{"FROM_ENV=value-from-env"}
	s.consul.Put("creds/key", "value-from-consul")
}

func (s *site) providerSaw() string {
	calls := s.device.Calls("configure")
	return calls[len(calls)-1].Value
}

func TestSecretsReachTheProviderAndNothingElse(t *testing.T) {
	s := newSite(t)
	vault := s.startVault()
	token, err := vault.Auth().Token().Create(&vaultapi.TokenCreateRequest{Policies: []string{"reader"}, TTL: "15s"})
	must(t, err)
	expiry := time.Now().Add(16 * time.Second)
	s.configureWithSecrets(fmt.Sprintf(`vault { address = %q, token = %q }`, vault.Address(), token.Auth.ClientToken),
		`log_level = "trace"`, `log_format = "json"`, `driver "terraform" { log = true, persist_log = true }`)
	d := s.inStep("a")
	equal(t, "arguments", s.providerSaw(),
		`{"secret":"first-from-vault","zones":["zone-from-kv1","FIRST-FROM-VAULT","the-fallback","port-80"],"labels":{"key":"value-from-consul"},"env":"value-from-env"}`)

	time.Sleep(time.Until(expiry)) // only a renewal keeps the token alive past this
	must(t, s.setSecret(vault, `second"from-vault`))
	s.device.Inject(func(r device.Request) device.Fault {
		if r.Op == "create" {
			return device.Fault{Error: `401 Unauthorized: second"from-vault value-from-consul value-from-env`}
		}
		return device.Fault{}
	})
	s.consul.Add("web", "b")
	d.awaitError("web", failure.ProviderAuth)
	contains(t, s.providerSaw(), `second\"from-vault`)

	shown := d.ask(200, "GET", "/v1/tasks/web/runs", "") + d.ask(200, "GET", "/v1/tasks", "") + s.run(0, "task", "logs", "web") +
		d.Output() + s.read("sync-tasks/web/terraform.log") + s.read("sync-tasks/web/main.tf") + s.read("sync-tasks/.lockstep/store.db")
	lacks(t, shown, "from-vault", "value-from-consul", "value-from-env", token.Auth.ClientToken)
	contains(t, s.read("sync-tasks/web/terraform.log"), "401 Unauthorized: (redacted)")
	contains(t, d.Output(), `"@module":"terraform"`)
	must(t, filepath.WalkDir(s.path("sync-tasks"), func(path string, entry fs.DirEntry, _ error) error {
		content, _ := os.ReadFile(path) // a folder has none
		if info, err := entry.Info(); err == nil && strings.Contains(string(content), "from-vault") && info.Mode().Perm() != 0o600 {
			t.Errorf("%s holds a secret, with mode %v", path, info.Mode())
		}
		return nil
	}))
}

func TestVaultTokensThatAreWrappedOrInAFile(t *testing.T) {
	s := newSite(t)
	vault := s.startVault()
	newToken := func() *vaultapi.Secret {
		token, err := vault.Auth().Token().Create(&vaultapi.TokenCreateRequest{Policies: []string{"reader"}})
		must(t, err)
		return token
	}
	first, second := newToken().Auth.ClientToken, newToken().Auth.ClientToken
	s.write("sink", first+"\n")
	s.configureWithSecrets(fmt.Sprintf(`vault { address = %q, vault_agent_token_file = "sink" }`, vault.Address()))
	d := s.inStep("a")
	must(t, vault.Auth().Token().RevokeTree(first))
	contains(t, s.run(11, "task", "run", "web"), "secret_unavailable")
	s.write("sink", second)
	s.run(0, "task", "run", "web")
	d.stop()

	vault.SetWrappingLookupFunc(func(string, string) string { return "5m" })
	s.configureWithSecrets(fmt.Sprintf(`vault { address = %q, token = %q, unwrap_token = true }`, vault.Address(), newToken().WrapInfo.Token))
	s.once(0)

	s.configure(`terraform_provider "x" { a = "{{ file \"password\" }}" }`)
	contains(t, s.run(15, "validate", "-config-dir=conf"), "2-test.hcl:1", `function "file" not defined`)
}

func TestAChangedSecretReachesAFailingTaskAndAPersonsCommand(t *testing.T) {
	s := newSite(t)
	s.consul.Add("web", "a")
	s.consul.Put("creds/password", "wrong-password")
	s.device.Inject(func(r device.Request) (fault device.Fault) {
		if r.Op == "configure" && strings.Contains(r.Value, "wrong-password") {
			fault.Error = "401 Unauthorized"
		}
		return fault
	})
	s.configure(fmt.Sprintf(`terraform_provider "device" {
  alias  = "secret"
  url    = %q
  secret = "{{ key \"creds/password\" }}"
}`, s.device.URL), task("web", "./pool", `providers = ["device.secret"]`, `condition "services" { names = ["web"] }`, `retry { max = "1h" }`))
	d := s.start()
	d.awaitError("web", failure.ProviderAuth)
	s.consul.Put("creds/password", "right-password")
	s.awaitMembers("a")
	d.stop()

	// The command has the secret as it is now, and the data of the last run.
	s.consul.Put("creds/password", "later-password")
	s.consul.Add("web", "b")
	s.run(0, "terraform", "-config-dir=conf", "web", "plan", "-detailed-exitcode")
	contains(t, s.providerSaw(), "later-password")
}

func TestConsulsTokenFileIsReadAgain(t *testing.T) {
	s := newSite(t, testenv.WithACLs)
	first, _ := s.consul.Token(ownRules + webRule + nodeRule)
	second, _ := s.consul.Token(ownRules + webRule + nodeRule)
	s.write("token", first)
	s.configure(pool("web"), `consul { token_file = "token" }`)
	d := s.inStep("a")

	self, _, err := s.consul.ACL().TokenReadSelf(&consulapi.QueryOptions{Token: first})
	must(t, err)
	_, err = s.consul.ACL().TokenDelete(self.AccessorID, nil)
	must(t, err)
	s.consul.Add("web", "b")
	d.awaitError("web", failure.ACLDenied)
	eventually(t, func() error {
		_, body := d.call("GET", "/v1/health", "")
		return holds(strings.Contains(body, "acl_denied"), "health is %s", body)
	})
	s.write("token", second)
	s.awaitMembers("a", "b")
}

func TestAfterApplyIsRetriedAloneAndOutlivesACrash(t *testing.T) {
	s := newSite(t)
	s.write("hook", "#!/bin/sh\ncat >> ../../calls\ntest -e ../../ready || { echo not ready; exit 1; }\necho \"$1\" > ../../argument\n")
	s.consul.Add("web", "a")
	s.configure(pool("web", `after_apply { command = ["./hook", "$HOME; two words"] }`))
	d := s.start()
	contains(t, d.awaitError("web", failure.AfterApplyFailed).Error, "not ready")
	applies := len(s.device.Calls("configure"))
	eventually(t, func() error { return holds(strings.Count(s.read("calls"), "\n") >= 4, "too few calls") })
	equal(t, "Terraform ran again", len(s.device.Calls("configure")), applies)

	s.killTree(d.Process)
	s.write("calls", "")
	s.write("ready", "")
	s.start().awaitRuns("web", 2)
	contains(t, s.read("calls"), `"task":"web"`, `"counts":{"add":1,`)
	equal(t, "argument", s.read("argument"), "$HOME; two words\n")
}
