// Package secrets fills in the templates in providers' arguments, from the
// environment, Consul and Vault. They are hcat templates, read afresh for each
// run, so a rotated secret needs no restart.
package secrets

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"text/template"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/zclconf/go-cty/cty"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/redact"
)

const resolveTimeout = 30 * time.Second

// Resolver evaluates templates. It is safe for concurrent use.
type Resolver struct {
	consul      *consul.Client
	namespace   string
	vault       *vault // nil where Vault is not configured
	redactor    *redact.Redactor
	sharedReads sharedReads
}

// New returns a Resolver. It sends nothing until it is used.
func New(cfg *config.Config, client *consul.Client, redactor *redact.Redactor, log hclog.Logger) (*Resolver, error) {
	r := &Resolver{consul: client, namespace: cfg.Consul.KVNamespace, redactor: redactor}
	if cfg.Vault.Enabled {
		var err error
		if r.vault, err = newVault(cfg.Vault, redactor, log); err != nil {
			return nil, fmt.Errorf("vault: %w", err)
		}
	}
	return r, nil
}

// Run keeps Vault's token alive until ctx ends.
func (r *Resolver) Run(ctx context.Context) {
	if r.vault != nil && r.vault.cfg.RenewToken {
		r.vault.keepToken(ctx, r.vault.login)
	}
}

// ReloadTLS reads Vault's TLS files again. New requests use them once use is called.
func (r *Resolver) ReloadTLS() (use func(), err error) {
	if r.vault == nil {
		return func() {}, nil
	}
	settings, err := vaultSettings(r.vault.cfg)
	if err != nil {
		return nil, fmt.Errorf("vault: %w", err)
	}
	return func() { r.vault.transport.Swap(settings.HttpClient).CloseIdleConnections() }, nil
}

// Validate reports every template that can't be parsed, or that calls an unknown function.
func Validate(providers []config.Provider) error {
	var problems []error
	for _, p := range providers {
		for _, text := range Templates(p) {
			if _, err := template.New("value").Funcs(knownFunctions()).Parse(text); err != nil {
				problems = append(problems, fmt.Errorf("%s: terraform_provider %q: %w", p.Place, p.Name, err))
			}
		}
	}
	return errors.Join(problems...)
}

// Resolve returns the providers with every template replaced by its result.
// What a template yields is masked from then on, and so are the values that it fetched.
//
// Leases are renewed until the Use is released. After an error, the Use serves only to await a change.
func (r *Resolver) Resolve(ctx context.Context, providers []config.Provider) ([]config.Provider, *Use, error) {
	renderer := newRenderer(r, providers)
	resolved, err := renderer.renderAll(ctx)
	if err != nil {
		renderer.use.Release()
		renderer.use.leases = nil
		return nil, renderer.use, r.redactor.Error(failure.From(err, failure.SecretUnavailable))
	}
	return resolved, renderer.use, nil
}

var (
	action = regexp.MustCompile(`(?s){{(.*?)}}`)
	word   = regexp.MustCompile(`[.$]?\w+`)
	// knownFunctions is the names of the functions.
	knownFunctions = sync.OnceValue(func() template.FuncMap { return new(renderer).functions() })
)

// isTemplate tells a template from text such as the password pa{{ss}}word: one
// of its actions has a string or names a function.
func isTemplate(text string) bool {
	return slices.ContainsFunc(action.FindAllString(text, -1), func(action string) bool {
		return strings.ContainsAny(action, "\"`") ||
			slices.ContainsFunc(word.FindAllString(action, -1), func(name string) bool { return knownFunctions()[name] != nil })
	})
}

// Templates lists the templates in the arguments and the task_env of some providers.
func Templates(providers ...config.Provider) (texts []string) {
	for _, p := range providers {
		_, _ = transform(p, func(_, text string) (string, error) {
			texts = append(texts, text)
			return text, nil
		})
	}
	return texts
}

// transform returns a copy of p in which each template has been through replace.
func transform(p config.Provider, replace func(name, text string) (string, error)) (config.Provider, error) {
	p.Args, p.TaskEnv = maps.Clone(p.Args), maps.Clone(p.TaskEnv)
	var err error
	for name, text := range p.TaskEnv {
		if isTemplate(text) {
			if p.TaskEnv[name], err = replace(name, text); err != nil {
				return p, err
			}
		}
	}
	for name, value := range p.Args {
		p.Args[name], err = cty.Transform(value, func(_ cty.Path, v cty.Value) (cty.Value, error) {
			if v.IsNull() || v.Type() != cty.String || !isTemplate(v.AsString()) {
				return v, nil
			}
			text, err := replace(name, v.AsString())
			return cty.StringVal(text), err
		})
		if err != nil {
			return p, err
		}
	}
	return p, nil
}
