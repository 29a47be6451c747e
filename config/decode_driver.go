package config

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/hashicorp/go-version"
	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

func (c *Config) decodeDriver(top *block) {
	b := top.newBlock(`driver "terraform"`, top.where("driver"))
	top.eachLabelled("driver", []string{"terraform"}, func(_ string, part *block) {
		b.fields, part.fields = append(b.fields, part.fields...), nil
	})
	defer b.finish()

	d := &c.Driver
	d.PluginTLS, d.WarmProviderMemory = true, 1<<30
	b.text("binary", &d.Binary)
	if b.text("version", &d.Version) {
		if v, err := version.NewVersion(d.Version); err != nil {
			b.errorf(b.where("version"), "version is one exact version such as 1.5.7, not %q", d.Version)
		} else if v.LessThan(version.Must(version.NewVersion("0.13.0"))) {
			b.errorf(b.where("version"), "version %s is too old; Terraform 0.13 is the first that works", d.Version)
		}
	}
	b.text("path", &d.Path)
	d.Path = absolute(d.Path)
	b.boolean("log", &d.Log)
	b.boolean("persist_log", &d.PersistLog)
	b.boolean("plugin_tls", &d.PluginTLS)
	b.size("warm_provider_memory", &d.WarmProviderMemory)
	b.child("required_providers", d.decodeRequiredProviders)

	d.Backend.Type = "consul"
	args := b.newBlock("backend", b.where("backend"))
	b.eachLabelled("backend", slices.Sorted(maps.Keys(backendKinds)), func(kind string, part *block) {
		if kind != d.Backend.Type {
			d.Backend.Type, args.fields = kind, nil
		}
		args.fields, part.fields = append(args.fields, part.fields...), nil
	})
	if d.Backend.Type == "consul" {
		c.decodeConsulBackend(args)
	}
	written := args.clone()
	d.Backend.Args = c.arguments(args, d.Backend.Args)
	d.Backend.Server = serverOf(d.Backend)
	c.checkBackendPaths(written)
}

// decodeConsulBackend lays the backend block over the consul block.
func (c *Config) decodeConsulBackend(args *block) {
	backend := &ConsulBackend{Agent: c.Consul, Lock: true}
	backend.Path, backend.FormerPath = statePaths(c.Consul.KVPath)
	agent := &backend.Agent
	args.fields = slices.DeleteFunc(args.fields, func(f field) bool { return f.value.kind == stringNode && f.value.blank() })

	// These are read from a copy, since Terraform needs them as well.
	b := args.clone()
	b.text("address", &agent.Address)
	if b.text("path", &backend.Path) {
		backend.FormerPath = ""
	}
	b.text("datacenter", &backend.Datacenter)
	b.boolean("lock", &backend.Lock)
	if b.text("access_token", &agent.Token) {
		agent.TokenFile = ""
	}
	if auth, ok := b.scalar("http_auth"); ok {
		agent.Auth.Enabled = true
		agent.Auth.Username, agent.Auth.Password, _ = strings.Cut(auth, ":")
	}
	if scheme, ok := b.scalar("scheme"); ok {
		agent.TLS.Enabled = scheme == "https"
	}

	defaults := map[string]cty.Value{"address": cty.StringVal(agent.Address), "path": cty.StringVal(backend.Path), "gzip": cty.True}
	if agent.TLS.Enabled {
		defaults["scheme"] = cty.StringVal("https")
	}
	for name, file := range map[string]*string{"ca_file": &agent.TLS.CACert, "cert_file": &agent.TLS.Cert, "key_file": &agent.TLS.Key} {
		if b.text(name, file) {
			*file = absolute(*file)
			args.take(name)
		}
		if *file != "" {
			defaults[name] = cty.StringVal(*file)
		}
	}
	c.Driver.Backend.Consul, c.Driver.Backend.Args = backend, defaults
}

// statePaths returns the path under which CTS keeps states, and the one that the
// first release made of the same kv_path, if that differs.
func statePaths(kvPath string) (current, former string) {
	under := func(folder string) string {
		if strings.HasSuffix(folder, "/terraform") {
			return folder
		}
		return path.Join(folder, "terraform")
	}
	current = under(strings.TrimLeft(cmp.Or(kvPath, defaultKVPath), "/"))
	if former = under(strings.Trim(kvPath, "/")); former == current {
		return current, ""
	}
	return current, former
}

// arguments returns the rest of a block that is passed on to Terraform, laid
// over defaults, and notes the secrets in it.
func (c *Config) arguments(b *block, defaults map[string]cty.Value) map[string]cty.Value {
	rest := b.rest()
	c.noteSecrets(rest)
	for i, f := range rest.fields {
		b.checkIdentifier(f.at, f.name)
		if f.value.scalar() && slices.ContainsFunc(rest.fields[:i], func(earlier field) bool { return earlier.name == f.name }) {
			b.warnf(f.at, "%s is set twice; the last value is used", f.name)
		}
	}
	if defaults == nil {
		defaults = map[string]cty.Value{}
	}
	maps.Copy(defaults, rest.value().AsValueMap())
	return defaults
}

func (r *report) checkIdentifier(at hcl.Range, name string) {
	if !hclsyntax.ValidIdentifier(name) {
		r.errorf(at, "%q is not a name that Terraform takes: use letters, digits, '_' and '-', starting with a letter", name)
	}
}
