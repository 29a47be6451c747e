package config

import "testing"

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
