package secrets

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/hcat"
	"github.com/hashicorp/hcat/dep"
	vaultapi "github.com/hashicorp/vault/api"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
)

// renderer renders the templates of one run. It fetches each key and secret once,
// so that a user's name and password come from the same version of a secret.
type renderer struct {
	resolver *Resolver
	ctx      context.Context
	use      *Use
	// earlier is set when polling for changes since that run.
	earlier *Use

	recalled map[string]any // by the request's name
	read     map[string]any // all that was fetched, likewise
	err      error          // of the first fetch that failed
}

func newRenderer(resolver *Resolver, providers []config.Provider) *renderer {
	use := &Use{resolver: resolver, templates: providers, begun: time.Now(), oneOffs: map[string]fetched{}}
	return &renderer{resolver: resolver, use: use, recalled: map[string]any{}, read: map[string]any{}}
}

// renderAll returns the providers with every template replaced by its result.
func (r *renderer) renderAll(ctx context.Context) ([]config.Provider, error) {
	ctx, cancel := context.WithTimeout(ctx, resolveTimeout)
	defer cancel()
	r.ctx = ctx
	r.resolver.redactor.Rotate("Consul's token", r.resolver.consul.Token())
	resolved, results := make([]config.Provider, len(r.use.templates)), map[string]string{}
	for i, p := range r.use.templates {
		var err error
		resolved[i], err = transform(p, func(name, text string) (string, error) {
			result, err := r.render(text)
			if err != nil {
				return "", failure.From(err, failure.SecretUnavailable).With("in %s of terraform_provider %q", name, p.ID())
			}
			r.resolver.redactor.Rotate(text, result)
			results[text] = result
			return result, nil
		})
		if err != nil {
			r.use.outcome = outcome{failed: true}
			return nil, err
		}
	}
	r.use.outcome = outcome{read: digest(r.read), results: digest(results)}
	return resolved, nil
}

func digest(value any) [sha256.Size]byte {
	encoded, _ := json.Marshal(value) // it came from JSON
	return sha256.Sum256(encoded)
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
	kind, path := parseID(d)
	named := strings.HasPrefix(kind, "vault.") || strings.HasPrefix(kind, "kv.") // other IDs are ambiguous: service and connect share one
	switch {
	case strings.HasPrefix(kind, "vault."):
		value, r.err = r.fromVault(d.ID(), path, kind == "vault.write", func(client *vaultapi.Client) (reply, error) { return writeOrList(r.ctx, client, d) })
	case named && r.earlier != nil:
		var answer reply
		answer, r.err = r.resolver.sharedReads.share(d.ID(), func() (reply, error) {
			value, err := r.fromConsul(d)
			return reply{value: value}, err
		})
		value = answer.value
	default:
		value, r.err = r.fromConsul(d)
	}
	if r.err != nil {
		return nil, false
	}
	maskFetched(r.resolver.redactor, d.ID(), value)
	r.read[d.ID()] = value
	if named {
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

// readSecret takes the place of hcat's read from Vault: see read.
func (r *renderer) readSecret(path string) (any, error) {
	name := "vault.read(" + path + ")"
	if value, found := r.recalled[name]; found || r.err != nil {
		return value, r.err
	}
	value, err := r.fromVault(name, path, false, func(client *vaultapi.Client) (reply, error) { return read(r.ctx, client, path) })
	if err != nil {
		r.err = err
		return nil, err
	}
	maskData(r.resolver.redactor, "vault "+path, value.(*vaultapi.Secret).Data)
	r.recalled[name], r.read[name] = value, value
	return value, nil
}

// fromVault makes a request, unless a lease answers it or a poll must not repeat it.
func (r *renderer) fromVault(name, path string, writes bool, ask func(*vaultapi.Client) (reply, error)) (any, error) {
	v := r.resolver.vault
	if v == nil {
		return nil, errNoVault(path)
	}
	client, err := v.login(r.ctx)
	if err != nil {
		return nil, err
	}
	r.use.client = client
	obtain := func() (reply, error) {
		answer, held, err := v.obtain(r.ctx, client, name, func() (reply, error) { return ask(client) })
		if held != nil {
			r.use.leases = append(r.use.leases, held)
		}
		if answer.token != "" {
			r.use.tokens = append(r.use.tokens, v.keepMadeToken(client, answer.token, answer.ttl))
		}
		return answer, err
	}

	var answer reply
	if r.earlier == nil {
		answer, err = obtain()
	} else {
		switch earlier, oneOff := r.earlier.oneOffs[name]; {
		case oneOff && r.earlier.client == client:
			return earlier.value, earlier.err
		case oneOff || writes:
			return nil, errNewRequest
		}
		answer, err = r.resolver.sharedReads.share(name, obtain)
	}
	if writes || err == nil && !answer.repeatable {
		r.use.oneOffs[name] = fetched{answer.value, err}
	}
	return answer.value, err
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
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	done := make(chan fetched, 1)
	go func() {
		defer func() { // hcat asserts the types of a reply's fields without checking them
			if cause := recover(); cause != nil {
				done <- fetched{err: fmt.Errorf("the reply has an unexpected form: %v", cause)}
			}
		}()
		value, _, err := d.Fetch(through)
		done <- fetched{value, err}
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
