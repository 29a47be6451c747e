package secrets

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/hcat"
	"github.com/hashicorp/hcat/dep"
	vaultapi "github.com/hashicorp/vault/api"

	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
)

// renderer renders the templates of one run. It fetches each key and secret once,
// so that a user's name and password come from the same version of a secret.
type renderer struct {
	resolver *Resolver
	ctx      context.Context

	recalled map[string]any              // by the dependency's ID
	secrets  map[string]*vaultapi.Secret // by path
	begun    time.Time
	err      error // of the first fetch that failed
}

func newRenderer(ctx context.Context, resolver *Resolver) *renderer {
	return &renderer{resolver: resolver, ctx: ctx, begun: time.Now(), recalled: map[string]any{}, secrets: map[string]*vaultapi.Secret{}}
}

func (r *renderer) render(text string) (string, error) {
	template := hcat.NewTemplate(hcat.TemplateInput{Contents: text, FuncMapMerge: r.functions(), ErrMissingKey: true})
	result, err := template.Execute(r.recall)
	if r.err != nil {
		return "", r.err // the cause of err, if there is one
	}
	return string(result), err
}

// recall is an hcat.Recaller that fetches there and then, where hcat's own would
// start a watch. A Recaller can't return an error, and the template goes on with
// an empty value. So recall keeps the error for render, and sends nothing more.
func (r *renderer) recall(d dep.Dependency) (value any, found bool) {
	if r.err != nil {
		return nil, false
	}
	if value, found := r.recalled[d.ID()]; found {
		return value, true
	}
	kind, _ := parseID(d)
	inVault, isKey := strings.HasPrefix(kind, "vault."), strings.HasPrefix(kind, "kv.")
	if inVault {
		value, r.err = r.fromVault(d)
	} else {
		value, r.err = r.fromConsul(d)
	}
	if r.err != nil {
		return nil, false
	}
	maskFetched(r.resolver.redactor, d.ID(), value)
	if inVault || isKey { // other IDs are ambiguous: service and connect share one
		r.recalled[d.ID()] = value
	}
	return value, true
}

func (r *renderer) fromConsul(d dep.Dependency) (any, error) {
	var options hcat.QueryOptions
	kind, subject := parseID(d)
	path, _, _ := strings.Cut(subject, "@")
	doing, rule := "reading "+d.ID(), consul.Rule("service_prefix", "", "read")+" and "+consul.Rule("node_prefix", "", "read")
	switch kind {
	case "kv.get":
		options.Namespace = r.resolver.namespace
		doing, rule = "reading key "+path, consul.Rule("key", path, "read")
	case "kv.list":
		options.Namespace = r.resolver.namespace
		doing, rule = "reading the keys under "+path, consul.Rule("key_prefix", path, "list")
	}
	if setter, ok := d.(hcat.QueryOptionsSetter); ok {
		setter.SetOptions(options.SetContext(r.ctx))
	}
	value, err := fetch(r.ctx, d, clients{consul: r.resolver.consul.Client})
	if err != nil {
		return nil, consul.Explain(err, doing, rule)
	}
	if text, ok := value.(dep.KvValue); ok {
		return string(text), nil // hcat's keyOrDefault panics on the type that its own query returns
	}
	return value, nil
}

func (r *renderer) fromVault(d dep.Dependency) (any, error) {
	if r.resolver.vault == nil {
		_, path := parseID(d)
		return nil, errNoVault(path)
	}
	return r.resolver.vault.fetch(r.ctx, d)
}

// readSecret takes the place of hcat's read from Vault: see vault.read.
func (r *renderer) readSecret(path string) (*vaultapi.Secret, error) {
	switch {
	case r.err != nil:
		return nil, r.err
	case r.resolver.vault == nil:
		return nil, errNoVault(path)
	case r.secrets[path] != nil:
		return r.secrets[path], nil
	}
	secret, err := r.resolver.vault.read(r.ctx, path)
	if err != nil {
		return nil, err
	}
	maskData(r.resolver.redactor, "vault "+path, secret.Data)
	r.secrets[path] = secret
	return secret, nil
}

// dropLeases forgets the leased secrets that this renderer has used, and reports whether any was older than it.
func (r *renderer) dropLeases() bool {
	if r.resolver.vault == nil {
		return false
	}
	made := r.resolver.vault.dropLeases(func(name string) bool { return r.secrets[name] != nil || r.recalled[name] != nil })
	return slices.ContainsFunc(made, r.begun.After)
}

func errNoVault(path string) error {
	return failure.New(failure.SecretUnavailable, "a template reads %q from Vault, and Vault is not configured", path).
		Advise("Set address in the vault block, or VAULT_ADDR.")
}

// parseID takes a dependency's ID apart, since hcat shows nothing else of it.
// IDs look like "kv.get(path@datacenter)" and "vault.write(path -> hash)".
func parseID(d dep.Dependency) (kind, subject string) {
	kind, subject, _ = strings.Cut(strings.TrimSuffix(d.ID(), ")"), "(")
	if kind == "vault.write" {
		subject, _, _ = strings.Cut(subject, " -> ")
	}
	return kind, subject
}

// fetch makes a dependency's request, and waits no longer than ctx lasts. hcat
// passes no context to Vault, nor with some requests to Consul; such a request
// is left to end by itself.
func fetch(ctx context.Context, d dep.Dependency, through clients) (any, error) {
	type outcome struct {
		value any
		err   error
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	done := make(chan outcome, 1)
	go func() {
		defer func() { // hcat asserts the types of a reply's fields without checking them
			if cause := recover(); cause != nil {
				done <- outcome{err: fmt.Errorf("the reply has an unexpected form: %v", cause)}
			}
		}()
		value, _, err := d.Fetch(through)
		done <- outcome{value, err}
	}()
	select {
	case o := <-done:
		return o.value, o.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// clients gives hcat our own clients. Its ClientSet skips TLS verification.
type clients struct {
	consul *api.Client
	vault  *vaultapi.Client
}

func (c clients) Consul() *api.Client     { return c.consul }
func (c clients) Vault() *vaultapi.Client { return c.vault }
