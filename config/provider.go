package config

import (
	"cmp"
	"slices"
	"strings"

	"github.com/zclconf/go-cty/cty"
)

// Provider is one terraform_provider block. Strings in Args and TaskEnv may be
// templates.
type Provider struct {
	Name       string
	Alias      string
	AutoCommit bool
	TaskEnv    map[string]string
	Place      string           // file:line, for messages
	Required   RequiredProvider // filled in by ProvidersOf
	Limits     []ProviderLimit  // filled in by ProvidersOf
	// Args leaves out alias, task_env and auto_commit. A map or a nested block
	// is an object, and a list or a repeated block is a tuple: only the
	// provider's schema can tell which was meant.
	Args map[string]cty.Value
}

// RequiredProvider is one entry of Terraform's required_providers.
type RequiredProvider struct {
	Source  string
	Version string
}

// ID is how a task refers to the provider: "name" or "name.alias".
func (p Provider) ID() string {
	if p.Alias == "" {
		return p.Name
	}
	return p.Name + "." + p.Alias
}

// Configures reports whether the block is for the provider at an address, such
// as registry.terraform.io/hashicorp/aws. It needs what ProvidersOf fills in.
func (p Provider) Configures(address string) bool {
	source := strings.ToLower(p.Required.Source)
	if !strings.Contains(source, "/") {
		source = "hashicorp/" + cmp.Or(source, p.Name)
	}
	return strings.HasSuffix("/"+address, "/"+source)
}

// ProvidersOf returns the providers that a task uses. One with no block of its
// own has no arguments.
func (c *Config) ProvidersOf(t Task) []Provider {
	var providers []Provider
	for _, id := range t.Providers {
		p := Provider{Name: id}
		if block, found := c.providerBlock(id); found {
			p = block
		}
		p.Place, p.Required, p.Limits = "", c.Driver.RequiredProviders[p.Name], c.limitsOf(p)
		providers = append(providers, p)
	}
	return providers
}

// providerBlock finds the block that a task refers to. A bare name whose blocks
// all have an alias means the first of them, as in CTS.
func (c *Config) providerBlock(id string) (Provider, bool) {
	i := slices.IndexFunc(c.Providers, func(p Provider) bool { return p.ID() == id })
	if i < 0 {
		i = slices.IndexFunc(c.Providers, func(p Provider) bool { return p.Name == id })
	}
	if i < 0 {
		return Provider{}, false
	}
	return c.Providers[i], true
}

func (c *Config) decodeProviders(b *block) {
	b.eachLabelled("terraform_provider", nil, func(name string, b *block) {
		p := Provider{Name: name, Place: location(b.at)}
		b.checkIdentifier(b.at, name)
		b.text("alias", &p.Alias)
		b.boolean("auto_commit", &p.AutoCommit)
		b.dictionary("task_env", &p.TaskEnv)
		for _, f := range b.take("task_env") {
			c.noteSecrets(f.value)
		}
		for variable := range p.TaskEnv {
			if variable == "" || strings.ContainsAny(variable, "=\x00") {
				b.errorf(b.where("task_env"), "%q can't be the name of an environment variable", variable)
			}
		}
		p.Args = c.arguments(b, nil)
		if slices.ContainsFunc(c.Providers, func(other Provider) bool { return other.ID() == p.ID() }) {
			b.errorf(b.at, "there is already a terraform_provider %q; give one of them an alias", p.ID())
		}
		c.Providers = append(c.Providers, p)
	})
}

func (d *Driver) decodeRequiredProviders(b *block) {
	d.RequiredProviders = map[string]RequiredProvider{}
	for _, f := range b.rest().fields {
		required := RequiredProvider{Version: f.value.text}
		if !f.value.scalar() {
			entry := b.newBlock("required_providers."+f.name, f.at, f.value)
			entry.text("source", &required.Source)
			entry.text("version", &required.Version)
			entry.finish()
		}
		b.checkIdentifier(f.at, f.name)
		d.RequiredProviders[f.name] = required
	}
}

func (c *Config) checkProviders(b *block, t Task) {
	var known []string
	for _, p := range c.Providers {
		known = append(known, p.ID())
	}
	used, env := map[string]bool{}, map[string]string{}
	for _, id := range t.Providers {
		name, _, aliased := strings.Cut(id, ".")
		_, required := c.Driver.RequiredProviders[name]
		block, found := c.providerBlock(id)
		switch {
		case used[id] || found && used[block.ID()]:
			b.errorf(b.where("providers"), "the task names the provider %q twice", id)
		case t.requiresVariable(name):
			b.errorf(b.where("providers"), "%q is the name of both a provider and a variable, and the root module needs it for the provider", name)
		case found:
			c.warnOfOtherBlock(b, id, block)
		case aliased:
			b.errorf(b.where("providers"), "there is no terraform_provider %q%s", id, suggest(id, known))
		case !required:
			// CTS allows this: the provider is then configured by its environment.
			b.warnf(b.where("providers"), "there is no terraform_provider %q, so the provider gets no arguments%s", id, suggest(id, known))
			fallthrough
		default:
			b.checkIdentifier(b.where("providers"), name)
		}
		used[id], used[block.ID()] = true, true
		for variable, value := range block.TaskEnv {
			if other, set := env[name+"."+variable]; set && other != value {
				b.errorf(b.where("providers"), "two %q providers set %s in task_env, and a task has one environment; use an argument", name, variable)
			}
			env[name+"."+variable] = value
		}
	}
}

// warnOfOtherBlock warns where a bare name could mean more than one block.
func (c *Config) warnOfOtherBlock(b *block, id string, chosen Provider) {
	first := c.Providers[slices.IndexFunc(c.Providers, func(p Provider) bool { return p.Name == chosen.Name })]
	switch {
	case chosen.ID() != id:
		b.warnf(b.where("providers"), "%q means the terraform_provider %q, the first of that name; write that to be sure", id, chosen.ID())
	case chosen.Alias == "" && first.Alias != "":
		b.warnf(b.where("providers"), "%q means the terraform_provider with no alias, where CTS would take the first, %q", id, first.ID())
	}
}
