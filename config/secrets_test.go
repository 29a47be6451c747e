package config

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func TestTheCredentialsInACommandAreSecret(t *testing.T) {
	for _, test := range []struct{ command, want []string }{
		{[]string{"commit", "--token=abc", "--password", "def", "-api-key", "ghi"}, []string{"abc", "def", "ghi"}},
		{[]string{"curl", "-H", "Authorization: Bearer abc", "-H", "X-Api-Key: def"}, []string{"abc", "def"}},
		{[]string{"sh", "-c", "TOKEN=abc curl 'https://ops:def@fw.test/commit?signature=ghi'"}, []string{"abc", "def", "ghi"}},
		{[]string{"rotate-secret", "firewall", "--token-file", "edge.token", "--secret", "/run/edge", "--private", "--all", "TOKEN=$OTHER"}, nil},
	} {
		for _, task := range []Task{{AfterApply: test.command}, {Policy: Policy{GuardCommand: test.command}}} {
			same(t, strings.Join(test.command, " "), slices.Compact(slices.Sorted(slices.Values(task.Secrets()))), test.want)
		}
	}
}

func TestThePasswordInAVariablesURLIsSecret(t *testing.T) {
	same(t, "secrets", Task{Variables: map[string]string{"db": `{ url = "postgres://app:abc@db.test/app" }`}}.Secrets(), []string{"abc"})
}

func TestTheStringsInASecretThatIsJSONAreSecret(t *testing.T) {
	const document = `{"user": "abc", "keys": ["def"], "port": 1}`
	task := Task{Variables: map[string]string{"credentials": strconv.Quote(document), "policy": strconv.Quote(`["ghi"]`)}}
	same(t, "secrets", slices.Sorted(slices.Values(task.Secrets())), []string{"abc", "def", document})
}

func TestWhatATaskFileFetchesStaysSecretInTheDaemon(t *testing.T) {
	t.Setenv("SITE_PSK", "from-the-environment")
	t.Setenv("SITE_HOOK", "an-argument")
	path := filepath.Join(t.TempDir(), "task.hcl")
	if err := os.WriteFile(path, []byte(`task {
  name      = "vpn"
  module    = "./tunnel"
  variables = { psk = env("SITE_PSK"), zone = "public" }
  after_apply { command = ["commit", env("SITE_HOOK")] }
  condition "services" { names = ["web"] }
}`), 0o600); err != nil {
		t.Fatal(err)
	}
	_, body, err := ReadTaskFile(path)
	if err != nil {
		t.Fatal(err)
	}
	task, err := (&Config{Defaults: defaultPolicy()}).DecodeTask(body)
	if err != nil {
		t.Fatal(err)
	}
	same(t, "secrets", task.Secrets(), []string{"from-the-environment", "an-argument"})
}

func TestWhichTasksMayHoldASecret(t *testing.T) {
	for task, want := range map[string]bool{
		`{"name": "a", "module": "./pool", "condition": {"services": {"names": ["web"]}}}`: false,

		`{"module": "acme/pool/panos", "variables": {}, "guard": {"max_destroy": 1, "command": []}}`: false,

		`{"variables": {"pin": 1234}}`:                     true,
		`{"variables": [{"psk": {"a": ["b"]}}]}`:           true,
		`{"after_apply": {"command": ["curl", "-u", ""]}}`: true,
		`{"after-apply": [{"command": ["commit"]}]}`:       true,
		`{"guard": {"command": ["opa", "eval"]}}`:          true,
		`{"module": "https://example.test/KEY/pool.zip"}`:  true,
		`{"source": "example.test/pool.git?sshkey=abc"}`:   true,
		`not JSON`: true,
	} {
		same(t, task, MayHoldSecret([]byte(task)), want)
	}
}
