package config

import (
	"encoding/json"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/zclconf/go-cty/cty"
)

const secretWords = `token|passw|passphrase|secret|credential|private|(?:api|access|client|encryption)_?key|sshkey|signature|http_auth|conn_str`

var secretName = regexp.MustCompile(`(?i)` + secretWords)

// quotingTemplate matches a template that names where a secret is, and is none itself.
var quotingTemplate = regexp.MustCompile("(?s){{.*[\"`].*}}")

// noteSecrets treats as secret what is named like a credential, and what was
// kept out of the file with env() or file().
func (c *Config) noteSecrets(n *node) {
	n.walk("", func(name string, scalar *node) {
		if scalar.kind != boolNode && (scalar.call != "" || secretName.MatchString(name)) && !quotingTemplate.MatchString(scalar.text) {
			c.secrets = append(c.secrets, scalar.text)
		}
		c.secrets = append(c.secrets, urlSecrets(scalar.text)...)
	})
}

func (c *Config) noteTaskSecrets(task *block) { c.secrets = append(c.secrets, fetchedValues(task)...) }

// fetchedValues lists what a task's commands and variables get from env() or file(), which is taken for secret.
func fetchedValues(task *block) (values []string) {
	for _, f := range task.fields {
		if sameName(f.name, "after_apply") || sameName(f.name, "variables") || sameName(f.name, "guard") {
			f.value.walk("", func(name string, scalar *node) {
				if scalar.call != "" && scalar.text != "" && (name == "command" || !sameName(f.name, "guard")) {
					values = append(values, scalar.text)
				}
			})
		}
	}
	return values
}

// commandSecret matches a flag, a variable or a header that is named like a credential, and then its value.
var commandSecret = regexp.MustCompile(`(?i)(?:` + strings.ReplaceAll(secretWords, "_", "[_-]") + `|authorization)(?:or)?d?s?` +
	`(?:=|:\s*|\x00)(?:(?:bearer|basic|token) )?([^\s\x00"'&$/-][^\s\x00"'&]*)`)

// commandSecrets finds the credentials among a command's arguments, which it may well print.
func commandSecrets(command []string) (secrets []string) {
	var line strings.Builder
	for _, word := range command {
		line.WriteString(word)
		if strings.HasPrefix(word, "-") {
			line.WriteByte(0) // the next word may be its value
		} else {
			line.WriteByte(' ')
		}
		for part := range strings.FieldsSeq(word) { // of a shell's script
			secrets = append(secrets, urlSecrets(strings.Trim(part, `"'`))...)
		}
	}
	for _, match := range commandSecret.FindAllStringSubmatch(line.String(), -1) {
		secrets = append(secrets, match[1])
	}
	return secrets
}

// urlSecrets finds the credentials in a URL or a module's source.
func urlSecrets(text string) (secrets []string) {
	if _, rest, hasGetter := strings.Cut(text, "::"); hasGetter && strings.Contains(rest, "://") {
		text = rest
	}
	address, query, _ := strings.Cut(text, "?")
	if u, err := url.Parse(address); err == nil {
		if password, ok := u.User.Password(); ok {
			secrets = append(secrets, password)
		} else if strings.HasPrefix(u.Scheme, "http") {
			secrets = append(secrets, u.User.Username()) // a token
		}
	}
	for parameter := range strings.SplitSeq(query, "&") {
		if name, value, _ := strings.Cut(parameter, "="); secretName.MatchString(name) {
			decoded, _ := url.QueryUnescape(value)
			secrets = append(secrets, value, decoded)
		}
	}
	return slices.DeleteFunc(secrets, func(secret string) bool { return secret == "" })
}

// Secrets lists the values that must never be shown, except those of tasks
// and those that templates fetch.
func (c *Config) Secrets() []string {
	return append(slices.Clone(c.secrets), c.Consul.Token, c.Consul.Auth.Password, c.Vault.Token)
}

// Secrets lists the values that are said to be secret, those that are named like
// credentials in variables and commands, and the credentials in URLs.
func (t Task) Secrets() []string {
	secrets := slices.Concat(t.SecretValues, t.variableStrings(secretName.MatchString), commandSecrets(t.AfterApply), commandSecrets(t.GuardCommand))
	for _, text := range append(t.VariableStrings(), t.Module) {
		secrets = append(secrets, urlSecrets(text)...)
	}
	return secrets
}

// VariableStrings lists every string in the task's variables.
func (t Task) VariableStrings() []string { return t.variableStrings(func(string) bool { return true }) }

func (t Task) variableStrings(wanted func(name string) bool) (found []string) {
	for name, text := range t.WrittenVariables() {
		value, err := ParseValue(text)
		if err != nil {
			continue
		}
		if value.Type() == cty.Number && wanted(name) { // as a PIN is
			found = append(found, text)
		}
		for path, v := range cty.DeepValues(value) {
			named := wanted(name) || slices.ContainsFunc(path, func(step cty.PathStep) bool {
				attribute, ok := step.(cty.GetAttrStep)
				return ok && wanted(attribute.Name)
			})
			if named && v.Type() == cty.String && !v.IsNull() {
				found = append(append(found, v.AsString()), stringsInJSON(v.AsString())...)
			}
		}
	}
	return found
}

// stringsInJSON lists the strings in a JSON object or array, since a plan shows such a text taken apart.
func stringsInJSON(text string) (found []string) {
	var collect func(value any)
	collect = func(value any) {
		switch value := value.(type) {
		case string:
			found = append(found, value)
		case []any:
			for _, element := range value {
				collect(element)
			}
		case map[string]any:
			for _, element := range value {
				collect(element)
			}
		}
	}
	var document any
	if json.Unmarshal([]byte(text), &document) == nil {
		collect(document)
	}
	return found
}

// MayHoldSecret reports whether a task in the API's form has any part in which a secret
// could be: a variable, a command, or a module's source that is more than a path or a name.
// It judges by the setting, since neither a name nor a value shows that something is no secret.
func MayHoldSecret(task []byte) bool {
	root := newReport().parseJSON("", task)
	if root == nil || root.kind != objectNode {
		return true
	}
	return slices.ContainsFunc(root.fields, func(f field) (found bool) {
		f.value.walk("", func(name string, scalar *node) {
			switch {
			case sameName(f.name, "variables"), sameName(f.name, "secret_values"), sameName(f.name, "after_apply"),
				sameName(f.name, "guard") && sameName(name, "command"):
				found = true
			case sameName(f.name, "module"), sameName(f.name, "source"):
				found = found || strings.ContainsAny(scalar.text, ":@?")
			}
		})
		return found
	})
}
