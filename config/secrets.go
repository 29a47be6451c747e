package config

import (
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/zclconf/go-cty/cty"
)

const secretWords = `token|passw|passphrase|secret|credential|private|(?:api|access|client|encryption)_?key|http_auth|conn_str`

var secretName = regexp.MustCompile(`(?i)` + secretWords)

// noteSecrets takes for secret what is named like a credential, and what was
// kept out of the file with env() or file().
func (c *Config) noteSecrets(n *node) {
	n.walk("", func(name string, scalar *node) {
		if scalar.kind != boolNode && (scalar.called || secretName.MatchString(name)) && !strings.Contains(scalar.text, "{{") {
			c.secrets = append(c.secrets, scalar.text)
		}
		c.secrets = append(c.secrets, urlPassword(scalar.text)...)
	})
}

func urlPassword(text string) []string {
	if u, err := url.Parse(strings.TrimPrefix(text, "git::")); err == nil {
		if password, ok := u.User.Password(); ok {
			return []string{password}
		}
	}
	return nil
}

// Secrets lists the values that must never be shown, but for those of tasks
// and those that templates fetch.
func (c *Config) Secrets() []string {
	return append(slices.Clone(c.secrets), c.Consul.Token, c.Consul.Auth.Password, c.Vault.Token)
}

// Secrets lists the strings in variables that are named like credentials, and
// a password in the module's source.
func (t Task) Secrets() []string {
	secrets := urlPassword(t.Module)
	for name, text := range t.Variables {
		value, err := ParseValue(text)
		if err != nil {
			continue
		}
		for path, v := range cty.DeepValues(value) {
			named := secretName.MatchString(name) || slices.ContainsFunc(path, func(step cty.PathStep) bool {
				attribute, ok := step.(cty.GetAttrStep)
				return ok && secretName.MatchString(attribute.Name)
			})
			if named && v.Type() == cty.String && !v.IsNull() {
				secrets = append(secrets, v.AsString())
			}
		}
	}
	return secrets
}
